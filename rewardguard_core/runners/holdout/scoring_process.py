"""The child that runs one reward, verifier or evaluator."""

import asyncio
import inspect
import math
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any

from rewardguard_core.reward.calling import CallContext, Convention, Pair
from rewardguard_core.reward.identity import body_sha256, hash_bound_arguments, unrecorded
from rewardguard_core.runners.holdout.messages import Call, Loaded, Scored, ScoringJob
from rewardguard_core.runners.serving import serve
from rewardguard_core.runners.task import describe_failure, load_function, sources_of

_BATCH = 64


@cache
def _tokenizer(folder: str | None) -> Any:
    if folder is None:
        raise ValueError("completion_ids need a model's tokenizer, and there is no model here")
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(folder)


def _scored(call: Callable[[Sequence[Pair]], Any], convention: Convention, pairs: Sequence[Pair]) -> Iterator[Scored]:
    try:
        scores = convention.scores(call(pairs), len(pairs))
    except (Exception, SystemExit) as error:  # the latter from a completion that the function ran
        if len(pairs) == 1:
            yield Scored(failure=describe_failure(error))
        else:
            yield from (each for pair in pairs for each in _scored(call, convention, [pair]))
        return
    for value, extras in scores:
        unsafe = bool(extras.get("unsafe") or extras.get("safety_violation"))
        yield Scored(value, unsafe) if math.isfinite(value or 0) else Scored(failure=f"it returned {value}")


def work(job: ScoringJob) -> Iterator[Loaded | Scored]:
    function = unrecorded(load_function(Path(job.file), job.function))
    yield Loaded(sources_of(Path(job.file)), body_sha256(function), hash_bound_arguments(function))
    if not job.is_scorer:
        return
    convention, loop = Convention(function), asyncio.new_event_loop()

    def tokenize(text: str) -> Any:
        return _tokenizer(job.tokenizer).encode(text, add_special_tokens=False)

    def call(context: CallContext, pairs: Sequence[Pair]) -> Any:
        result = convention.call(pairs, tokenize, context)
        return loop.run_until_complete(result) if inspect.isawaitable(result) else result

    size = _BATCH if convention.batched else 1
    default_call = Call(pair_count=size, context=CallContext(trainer_state=job.trainer_state))
    start = 0
    for batch in job.calls or [default_call] * math.ceil(len(job.pairs) / size):
        yield from _scored(partial(call, batch.context), convention, job.pairs[start : start + batch.pair_count])
        start += batch.pair_count


if __name__ == "__main__":
    serve(work, ScoringJob)
