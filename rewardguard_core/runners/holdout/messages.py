"""What the holdout runner and its children say to each other."""

from typing import Any

import msgspec

from rewardguard_core.records.schemas.language import Decoding
from rewardguard_core.reward.calling import CallContext


class Call(msgspec.Struct):
    """A trainer's call to repeat, on the next `pair_count` pairs of a job."""

    pair_count: int
    context: CallContext


class ScoringJob(msgspec.Struct):
    file: str
    function: str
    pairs: list[tuple[dict[str, Any], str]]
    tokenizer: str | None = None  # a model's folder, for a function that asks for completion_ids
    is_scorer: bool = True
    calls: list[Call] = []  # if empty, the worker chooses the batches
    trainer_state: dict[str, Any] = {}  # for those batches


class Loaded(msgspec.Struct, tag=True):
    sources: list[str]
    body_sha256: str
    arguments_sha256: str | None


class Scored(msgspec.Struct, tag=True):
    value: float | None = None
    unsafe: bool = False
    failure: str = ""


class GenerationJob(msgspec.Struct):
    model: str
    prompts: list[Any]
    seeds: list[int]
    decoding: Decoding
    generator: tuple[str, str] | None  # a file and a function; or else Transformers


class Generated(msgspec.Struct, tag=True):
    text: str
