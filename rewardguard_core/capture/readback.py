"""Reads a learner's discount back into the run, where replay holds it against the signed one."""

from typing import Any

from rewardguard_core.capture.layers import tell
from rewardguard_core.capture.receipted import RewardError, real
from rewardguard_core.records.schemas.receipts import Learner
from rewardguard_core.trust.bundles import sha256


def read_back(env: Any, learner: Any, *, bootstraps_truncation: bool = True) -> None:
    """Record `learner.gamma` for each environment in `env`, and raise unless the signed reward allows it.

    `bootstraps_truncation` says that the learner values the state at which a time limit cut an episode.
    """
    plain = {
        name: value
        for name, value in getattr(learner, "__dict__", {}).items()
        if type(value) in (int, float, str, bool)
    }
    settings = sorted((name, value) for name, value in plain.items() if not name.startswith(("_", "num_", "start_")))
    seed = plain["seed"] if type(plain.get("seed")) is int else None
    gamma = real(learner.gamma, "the learner's gamma")
    noted = Learner(0, type(learner).__name__, gamma, bootstraps_truncation, seed, sha256(repr(settings).encode()))
    if objection := next(filter(None, tell(env, "note_learner", noted)), None):
        raise RewardError(objection)
