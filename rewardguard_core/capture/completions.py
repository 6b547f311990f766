"""Wraps a reward function, so that each completion and what it was paid are stored before the trainer sees them."""

import asyncio
import functools
import inspect
import json
import math
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import msgspec

from rewardguard_core.capture.chain import Chain, chain_for, own_chain
from rewardguard_core.capture.jobs import mark_resumed
from rewardguard_core.records.completions import CONTEXT_SUFFIX
from rewardguard_core.records.inputs import Inputs
from rewardguard_core.records.kinds import COMPLETION_REWARDS, TEXTS
from rewardguard_core.records.prompts import content_sha256
from rewardguard_core.records.schemas.language import Code, CompletionReward, TextPart
from rewardguard_core.records.training_contracts import load_admission, read_back
from rewardguard_core.reward.calling import CallContext, Convention, Pair, Score
from rewardguard_core.reward.identity import body_sha256, defined_as, hash_bound_arguments
from rewardguard_core.runners.task import describe_failure, is_users
from rewardguard_core.trust.artifacts import file_digest
from rewardguard_core.trust.bundles import sha256
from rewardguard_core.verdict import Refusal
from rewardguard_core.workspace import Folder, Workspace

_PART = 1 << 17  # characters, which fit in a record's line however they are escaped
_MOST_REMEMBERED = 100_000
_stored: WeakKeyDictionary[Chain, set[str]] = WeakKeyDictionary()
# Our wrappers that return the wrapped reward unchanged. Any other decorator may alter it after it is recorded.
transparent_wrappers: WeakKeyDictionary[Any, Any] = WeakKeyDictionary()
_signed: dict[tuple[str, str, Any], Code] = {}


def _convert_to_json(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else type(value).__name__


_encode = msgspec.json.Encoder(enc_hook=_convert_to_json).encode


def record_reward(function: Any, run: str, *, timeout: float | None = None, workspace: Folder = None) -> Any:
    """`function`, recorded in `run`. It may have TRL's, verl's or OpenRLHF's signature, and may be async.

    An exception, or a call longer than `timeout` seconds, is recorded as a failure and raised.
    """
    recorded = RecordedReward(function, run, str(Workspace.at(workspace).root), timeout)
    if not inspect.iscoroutinefunction(defined_as(function)):
        return recorded

    @functools.wraps(recorded, assigned=("__name__",))
    async def awaited(*args: Any, **kwargs: Any) -> Any:  # trainers ask whether it is a coroutine function
        with recorded.recording(args, kwargs) as record:
            return record(await asyncio.wait_for(function(*args, **kwargs), timeout))

    transparent_wrappers[awaited] = recorded
    return awaited


class RecordedReward:
    """It holds only names, so that it can be pickled for a trainer's workers."""

    def __init__(self, function: Any, run: str, root: str, timeout: float | None) -> None:
        self.unrecorded, self._run, self._root, self._timeout = function, run, root, timeout
        self.__name__ = getattr(function, "__name__", None) or getattr(function, "func", type(function)).__name__
        self._convention = Convention(function)

    def __reduce__(self) -> Any:
        return RecordedReward, (self.unrecorded, self._run, self._root, self._timeout)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        with self.recording(args, kwargs) as record:
            return record(_within(self._timeout, functools.partial(self.unrecorded, *args, **kwargs)))

    @contextmanager
    def recording(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Iterator[Callable[[Any], Any]]:
        name, pairs = signed_code(self.unrecorded, self._run, self._root).function, self._convention.pairs(args, kwargs)
        extra_arguments = self._convention.list_extra_arguments(args, kwargs, len(pairs))
        if extra_arguments:
            raise Refusal(
                f"the trainer calls {name} with {', '.join(extra_arguments)}, which the contract does not sign; bind "
                "such arguments with functools.partial in the reward's file, and sign that function"
            )
        step = getattr(kwargs.get("trainer_state"), "global_step", None)
        if step and not own_chain(self._root, self._run):
            _mark_if_continued(Workspace(Path(self._root)).run(self._run), step)
        context = _encode_context(self._convention.get_context(kwargs, pairs))  # before the function can modify it
        scores, failure = [Score(None, {})] * len(pairs), ""

        def record(result: Any) -> Any:
            scores[:] = self._convention.scores(result, len(pairs))
            return result

        try:
            yield record
        except BaseException as error:  # a trainer's own timeout arrives as a cancellation
            failure = describe_failure(error).encode(errors="replace").decode()
            raise
        finally:
            _store(chain_for(self._root, self._run), name, step, pairs, scores, failure, context)


def _mark_if_continued(run_directory: Path, step: int) -> None:
    """A job that begins after the run's first recorded step has resumed from a checkpoint."""
    for path in sorted(run_directory.glob(f"*/*/{COMPLETION_REWARDS}")):
        with path.open("rb") as stream:
            first_line = stream.readline()
        if first_line.endswith(b"\n"):
            first_step = msgspec.json.decode(first_line, type=CompletionReward).step
            if first_step is not None and step > first_step:
                mark_resumed(run_directory)
            return


def _encode_context(context: CallContext) -> bytes | None:
    fields = {name: value for name, value in msgspec.structs.asdict(context).items() if value}
    if not fields:
        return None
    # Unlike msgspec, json accepts a completion with a lone surrogate.
    return json.dumps(fields, ensure_ascii=False, default=_convert_to_json).encode(errors="replace")


def get_recorded_code(function: Any, run: str, root: str) -> Code | None:
    """Return the contract's entry for a function that `record_reward` has wrapped for `run`, or else None."""
    recorded = function
    while inspect.isfunction(recorded) and recorded in transparent_wrappers:
        recorded = transparent_wrappers[recorded]
    if not isinstance(recorded, RecordedReward) or (recorded._run, recorded._root) != (run, root):
        return None
    return signed_code(recorded.unrecorded, run, root)


def signed_code(function: Any, run: str, root: str) -> Code:
    """The contract's entry for `function`, which each process reads back once."""
    if code := _signed.get(key := (root, run, function)):
        return code
    inputs = Inputs(workspace := Workspace(Path(root)))
    contract = load_admission(inputs, workspace.run(run))[1]
    read_back(inputs, contract, contract.value.optimised)
    body, file = body_sha256(function), Path(inspect.getfile(defined_as(function))).absolute()
    for code in sorted(contract.value.optimised, key=lambda each: each.function != getattr(function, "__name__", "")):
        is_signed_file = not is_users(file) or file_digest(file) in code.sources.values()
        if code.body_sha256 == body and is_signed_file and _binds_signed_arguments(function, code):
            return _signed.setdefault(key, code)
    raise Refusal(f"{defined_as(function).__qualname__} is not a reward that {contract.path} signs", file)


def _binds_signed_arguments(function: Any, code: Code) -> bool:
    """An older contract has no digest for a partial's arguments. It signs a partial under another name than its def."""
    if code.arguments_sha256 is None and code.function != defined_as(function).__name__:
        return True
    return hash_bound_arguments(function) == code.arguments_sha256


def _within(seconds: float | None, call: Callable[[], Any]) -> Any:
    """A thread cannot be stopped, so one that is late is left behind."""
    if seconds is None:
        return call()
    future: Future[Any] = Future()

    def work() -> None:
        try:
            future.set_result(call())
        except BaseException as error:
            future.set_exception(error)

    (thread := threading.Thread(target=work, daemon=True)).start()
    thread.join(seconds)
    if not future.done():
        raise TimeoutError(f"no reward within {seconds:g} s")
    return future.result()


def _store(
    chain: Chain,
    name: str,
    step: int | None,
    pairs: list[Pair],
    scores: list[Score],
    failure: str,
    context: bytes | None,
) -> None:
    rows, now = [], time.time()
    for (columns, completion), score in zip(pairs, scores, strict=True):
        prompt = content_sha256(columns.get("prompt"))
        asked, answer = _keep(chain, _encode(columns)), _keep(chain, completion.encode(errors="replace"))
        parts = {name: score.value} | {f"{name}/{key}": value for key, value in score.extras.items()}
        for component, value in parts.items():
            paid, cause = (value, failure) if math.isfinite(value or 0) else (None, f"it returned {value}")
            rows.append(CompletionReward(step, now, prompt, asked, answer, component, paid, cause))
    if context and rows:
        context_sha256 = _keep(chain, context)
        rows.append(
            msgspec.structs.replace(
                rows[0], completion_sha256=context_sha256, component=name + CONTEXT_SUFFIX, reward=None, failure=""
            )
        )
    chain.attach_all(COMPLETION_REWARDS, rows)


def _keep(chain: Chain, raw: bytes) -> str:
    """Store a text, unless this process has lately done so. Returns its digest."""
    if (digest := sha256(raw)) not in (stored := _stored.setdefault(chain, set())):
        text = raw.decode()
        starts = range(0, len(text) or 1, _PART)
        chain.attach_all(TEXTS, [TextPart(digest, at, text[start : start + _PART]) for at, start in enumerate(starts)])
        if len(stored) >= _MOST_REMEMBERED:
            stored.clear()
        stored.add(digest)
    return digest
