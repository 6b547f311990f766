"""Turns a step into what an audit needs: its digests, and a payload from which the reward can be computed again."""

import copy
import math
from collections.abc import Callable
from hashlib import sha256
from typing import Any, NamedTuple

from msgspec.structs import replace

from rewardguard_core.capture.trail import raw_bytes
from rewardguard_core.capture.window import Transition
from rewardguard_core.records.payloads import MAX_PAYLOAD_BYTES
from rewardguard_core.runners.messages import encode
from rewardguard_core.runners.outcome import SHAPING_KEY, Step

PayloadOf = Callable[[Any, Step], Any]  # from the observation before a step, and the step


class Seen(NamedTuple):
    observation: Any
    sha256: str


def seen(observation: Any) -> Seen:
    """A copy, since an environment may write its next observation into the same array."""
    kept = observation if type(observation) is int else copy.deepcopy(observation)
    return Seen(kept, sha256(raw_bytes(observation)).hexdigest())


def transition(payload_of: PayloadOf, before: Seen, step: Step, after: Seen) -> Transition:
    """The function is not shown what was paid: a verifier that could read it would only need to echo it."""
    info = {name: value for name, value in step.info.items() if name != SHAPING_KEY}
    payload = encode(payload_of(before.observation, replace(step, reward=math.nan, info=info)))
    if len(payload) > MAX_PAYLOAD_BYTES:
        raise ValueError(f"a payload is over {MAX_PAYLOAD_BYTES >> 10} KiB; keep only what the reward needs")
    return Transition(before.sha256, sha256(raw_bytes(step.action)).hexdigest(), after.sha256, payload)
