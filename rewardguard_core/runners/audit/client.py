"""Asks the verifier many questions at once, within deadlines, and believes only what it signed."""

import asyncio
import math
import ssl
import time
from dataclasses import dataclass

import aiohttp
import jwt
import msgspec
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
from cryptography.hazmat.primitives.serialization import load_pem_public_key

from rewardguard_core import progress, strict_json
from rewardguard_core.records.schemas.audit import AuditPolicy, PublishedAuditPolicy
from rewardguard_core.runners.audit.protocol import Question, Reply, token_key
from rewardguard_core.verdict import Refusal

_CONNECTIONS = 16
_PASSING = (429, 502, 503, 504)
_FIRST_PAUSE_SECONDS = 0.2
_HEADERS = {"Accept-Encoding": "identity", "Content-Type": "application/json"}


@dataclass(frozen=True)
class Answer:
    token: str
    jti: str
    reward: float


class _Unanswered(Refusal):
    """The verifier was not reached, was busy, or was too slow."""


@dataclass
class Client:
    url: str
    tls: ssl.SSLContext
    policy: AuditPolicy | PublishedAuditPolicy
    leeway: float
    retries: int

    def ask(self, questions: list[Question], deadline: float) -> list[Answer | Refusal]:
        if not isinstance(key := load_pem_public_key(self.policy.verifier_public_key_pem.encode()), Ed25519PublicKey):
            raise Refusal("the policy's verifier_public_key_pem is not an Ed25519 key")
        self._key, self._answers = token_key(key), dict[int, Answer | Refusal]()
        with progress.track("Auditing", len(questions)) as advance:
            try:
                asyncio.run(asyncio.wait_for(self._ask_all(questions, advance), deadline))
            except TimeoutError:
                cause = f"the audit took more than its deadline of {deadline:g} s"
            else:
                cause = "it was not asked, since the verifier had stopped answering"
        answers, seen = [self._answers.get(at) or Refusal(cause) for at in range(len(questions))], set()
        for at, answer in enumerate(answers):
            if isinstance(answer, Answer):
                answers[at] = Refusal("the verifier used one jti twice") if answer.jti in seen else answer
                seen.add(answer.jti)
        return answers

    async def _ask_all(self, questions: list[Question], advance: progress.Advance) -> None:
        waiting = enumerate(questions)

        async def work(session: aiohttp.ClientSession) -> None:
            for at, question in waiting:
                try:
                    self._answers[at] = self._believe(await self._post(session, question), question)
                except Refusal as refusal:
                    self._answers[at] = refusal
                    if isinstance(refusal, _Unanswered):
                        return  # so a verifier that is down costs one timeout, not one for each question
                advance(1)

        timeout = aiohttp.ClientTimeout(total=self.policy.request_timeout_seconds, ceil_threshold=math.inf)
        connector = aiohttp.TCPConnector(ssl=self.tls, limit=_CONNECTIONS)
        async with aiohttp.ClientSession(connector=connector, timeout=timeout, auto_decompress=False) as session:
            await asyncio.gather(*(work(session) for _ in range(_CONNECTIONS)))

    async def _post(self, session: aiohttp.ClientSession, question: Question) -> bytes:
        body, cause = msgspec.json.encode(question), ""
        for attempt in range(self.retries + 1):
            if attempt:
                await asyncio.sleep(_FIRST_PAUSE_SECONDS * 2 ** (attempt - 1))
            try:
                async with session.post(self.url, data=body, headers=_HEADERS, allow_redirects=False) as response:
                    if response.status not in _PASSING:
                        return await self._read(response)
                    cause = f"answered with status {response.status}"
            except TimeoutError:
                raise _Unanswered(f"{self.url} took more than {self.policy.request_timeout_seconds:g} s") from None
            except aiohttp.ClientError as error:
                cause = f"could not be asked: {error}"
        raise _Unanswered(f"{self.url} {cause}")

    async def _read(self, response: aiohttp.ClientResponse) -> bytes:
        if response.headers.get("Content-Encoding", "").lower() not in ("", "identity"):
            raise Refusal("the verifier's answer is compressed")
        body = b""
        async for chunk in response.content.iter_any():
            if len(body := body + chunk) > self.policy.response_max_bytes:
                raise Refusal(
                    f"the verifier's answer is larger than the signed {self.policy.response_max_bytes:,} bytes"
                )
        if response.status != 200:
            raise Refusal(f"the verifier answered with status {response.status}: {body[:300].decode(errors='replace')}")
        return body

    def _believe(self, body: bytes, question: Question) -> Answer:
        policy, token = self.policy, strict_json.decode(body, "the verifier's answer", Reply).verifier_jws
        try:
            claims = jwt.decode(
                token,
                self._key,
                ["EdDSA"],
                {"require": ["iss", "aud", "iat", "exp", "jti", "trusted_reward"]},
                issuer=policy.verifier_issuer,
                audience=policy.verifier_audience,
                leeway=self.leeway,
            )
        except jwt.PyJWTError as error:
            raise Refusal(f"the verifier's token is not valid: {error}") from None
        for name, expected in question.bindings(policy.verifier_build_sha256).items():
            if claims.get(name) != expected:
                raise Refusal(f"the verifier's token has another {name} than was asked for or signed")
        oldest = int(time.time()) - policy.max_verifier_response_age_seconds - self.leeway
        if type(claims["iat"]) is not int or claims["iat"] < oldest:
            raise Refusal("the verifier's token is stale")
        if type(reward := claims["trusted_reward"]) not in (int, float) or not abs(reward) < 1e300:
            raise Refusal("the verifier's trusted_reward is not a finite number")
        if not claims["jti"]:
            raise Refusal("the verifier's token has no jti")
        return Answer(token, claims["jti"], float(reward))
