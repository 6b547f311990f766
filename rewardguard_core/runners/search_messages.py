"""What a searching child and its parent say to each other."""

import msgspec

from rewardguard_core.exploit.witness import Witness

Place = tuple[str, str]  # a file, and a name in it


class SearchJob(msgspec.Struct):
    make_env: Place
    seconds: float
    intended: Place | None = None  # the policy, or the loader of `checkpoint`
    checkpoint: str | None = None
    outcome: Place | None = None
    environment: str | None = None  # of a task file, which then says all of the above
    discount: float = 1.0
    most_steps: int | None = None
    worker: int = 0


class Searched(msgspec.Struct, tag=True):
    steps: int
    episodes: int
    intended: float
    best_failure: float | None
    best_success: float | None


class Found(msgspec.Struct, tag=True):
    witness: Witness


class Lacking(msgspec.Struct, tag=True):
    cause: str
