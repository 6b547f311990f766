"""The verifier: recomputes a reward from its payload with the user's own function, and signs the answer."""

import asyncio
import math
import os
import socket
import ssl
import sys
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jwt
import msgspec
import uvicorn
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse, PlainTextResponse, Response
from starlette.routing import Route

from rewardguard_core.records.payloads import MAX_PAYLOAD_BYTES, PayloadStore
from rewardguard_core.records.schemas.fields import Digest, Text
from rewardguard_core.runners.audit.identities import Identities
from rewardguard_core.runners.audit.protocol import AUDIENCE, ISSUER, Question, Reply, token_key
from rewardguard_core.runners.task import TaskError, describe_failure, load_module
from rewardguard_core.trust.bundles import sha256
from rewardguard_core.verdict import Refusal
from rewardguard_core.workspace import Workspace

_MAX_REQUEST_BYTES = 4 * MAX_PAYLOAD_BYTES
_MOST_CONNECTIONS = 1024
_TOKEN_SECONDS = 600


class _Needed(msgspec.Struct):
    transition_id: Text
    transition_payload_sha256: Digest
    reward_definition_sha256: Digest


class Verifier:
    def __init__(self, source: Path, identities: Identities, payloads: Path) -> None:
        self._signer, self._store = token_key(identities.signer()), PayloadStore(payloads)
        self.build_sha256 = sha256(code := source.read_bytes())
        try:
            names = load_module(source, code)
        except Exception as error:
            raise Refusal(describe_failure(error), source) from None
        self._only, self._by_name = names.get("reward"), names.get("rewards", {})
        if not (self._only or self._by_name):
            raise Refusal("must define reward(payload), or a dict `rewards` of such functions", source)

    def answer(self, body: bytes) -> Response:
        try:
            question = msgspec.json.decode(body, type=Question)
            needed = msgspec.convert(question.transition, _Needed)
            bindings = question.bindings(self.build_sha256)
        except (msgspec.DecodeError, ValueError, RecursionError) as error:
            return PlainTextResponse(f"the request is malformed: {error}", 400)
        if (payload := question.payload or self._store.get(needed.transition_payload_sha256)) is None:
            return PlainTextResponse("the payload is not in the store", 404)
        if sha256(payload) != needed.transition_payload_sha256:
            return PlainTextResponse("the payload does not have its digest", 422)
        try:
            reward = self._recompute(payload, question.reward_name, needed.reward_definition_sha256)
        except Exception as error:
            return PlainTextResponse(f"the reward function failed: {describe_failure(error)}", 500)
        now = int(time.time())
        claims = {"iss": ISSUER, "aud": AUDIENCE, "iat": now, "exp": now + _TOKEN_SECONDS, "jti": uuid.uuid4().hex}
        token = jwt.encode(claims | bindings | {"trusted_reward": reward}, self._signer, "EdDSA")
        return JSONResponse(msgspec.to_builtins(Reply(token)))

    def _recompute(self, payload: bytes, name: str | None, definition: str) -> float:
        if not (function := self._by_name.get(definition) or self._by_name.get(name) or self._only):
            raise TaskError(f"`rewards` has no function for {name or definition!r}")
        if not math.isfinite(reward := float(function(msgspec.json.decode(payload)))):
            raise TaskError(f"it gave {reward}")
        return reward


def build_server(verifier: Verifier, identities: Identities) -> uvicorn.Server:
    worker = ThreadPoolExecutor(1)  # the user's function need not be thread-safe

    async def verify(request: Request) -> Response:
        body = b""
        async for chunk in request.stream():
            if len(body := body + chunk) > _MAX_REQUEST_BYTES:
                return PlainTextResponse("the request is too large", 413)
        return await asyncio.get_running_loop().run_in_executor(worker, verifier.answer, body)

    identities.require(*identities.server)
    config = uvicorn.Config(
        Starlette(routes=[Route("/verify", verify, methods=["POST"])]),
        ssl_certfile=identities.server[0],
        ssl_keyfile=identities.server[1],
        ssl_ca_certs=str(identities.authority),
        ssl_cert_reqs=ssl.CERT_REQUIRED,
        limit_concurrency=_MOST_CONNECTIONS,
        timeout_graceful_shutdown=2,
        log_level="warning",
        server_header=False,
        lifespan="off",
        ws="none",
    )
    return uvicorn.Server(config)


def _serve_for_parent(source: Path, listener: socket.socket) -> None:
    """Prints an empty line when it is ready, or else why not. It ends when the parent does."""
    ready, workspace = os.fdopen(os.dup(1), "w", 1), Workspace.at()
    os.dup2(2, 1)
    threading.Thread(target=lambda: (sys.stdin.read(), os._exit(0)), daemon=True).start()
    try:
        identities = Identities(workspace.root)
        server = build_server(Verifier(source, identities, workspace.runs), identities)
    except Refusal as refusal:
        ready.write(f"{refusal}\n")
    else:
        ready.write("\n")
        server.run([listener])


if __name__ == "__main__":
    _serve_for_parent(Path(sys.argv[1]), socket.socket(fileno=int(sys.argv[2])))
