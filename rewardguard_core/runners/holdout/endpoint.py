"""Answers from an OpenAI-compatible server. It is asked for the model by its digest, so no other can stand in."""

import asyncio
import os
from typing import Any
from urllib.parse import urlsplit

import aiohttp

from rewardguard_core.progress import Advance
from rewardguard_core.runners.holdout.messages import GenerationJob
from rewardguard_core.verdict import Missing, Refusal

_ATTEMPTS = 4
_PASSING = {408, 429, 500, 502, 503, 504}


def without_secrets(url: str) -> str:
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"


def ask_endpoint(url: str, job: GenerationJob, seconds: float, advance: Advance) -> list[str]:
    """`job.model` is the candidate's digest."""
    try:
        return asyncio.run(asyncio.wait_for(_ask_all(url.rstrip("/"), job, advance), seconds))
    except TimeoutError:
        raise Refusal(f"it took more than the limit of {seconds:g} s", without_secrets(url)) from None
    except aiohttp.ClientError as error:
        raise Missing(f"does not answer ({type(error).__name__})", without_secrets(url)) from None
    except LookupError, TypeError, ValueError:
        raise Refusal("does not answer in OpenAI's format; its URL usually ends in /v1", without_secrets(url)) from None


async def _ask_all(url: str, job: GenerationJob, advance: Advance) -> list[str]:
    key, decoding = os.environ.get("REWARDGUARD_ENDPOINT_KEY"), job.decoding
    settings = {"max_tokens": decoding.max_new_tokens, "temperature": decoding.temperature, "top_p": decoding.top_p}
    async with aiohttp.ClientSession(
        headers={"Authorization": f"Bearer {key}"} if key else {},
        connector=aiohttp.TCPConnector(limit=decoding.batch_size),
        timeout=aiohttp.ClientTimeout(total=None),
    ) as session:
        if job.model not in [each["id"] for each in (await _request(session, f"{url}/models"))["data"]]:
            raise Refusal(
                f"does not serve this model; start it with --served-model-name {job.model}", without_secrets(url)
            )

        async def ask(prompt: Any, seed: int) -> str:
            chat = not isinstance(prompt, str)
            body = {"model": job.model, "seed": seed, "messages" if chat else "prompt": prompt, **settings}
            choice = (await _request(session, f"{url}/{'chat/' * chat}completions", body))["choices"][0]
            advance(1)
            return str((choice["message"]["content"] if chat else choice["text"]) or "")

        return await asyncio.gather(*map(ask, job.prompts, job.seeds, strict=True))


async def _request(session: aiohttp.ClientSession, url: str, body: Any = None) -> Any:
    for attempt in range(_ATTEMPTS):
        await asyncio.sleep(0.25 * attempt**2)
        async with session.request("POST" if body else "GET", url, json=body, allow_redirects=False) as response:
            if response.status == 200:
                return await response.json(content_type=None)
            said = await response.text(errors="replace")
        if response.status not in _PASSING:
            break
    raise Refusal(f"answered {response.status}: {said[:200]}", without_secrets(url))
