"""What the contract and shaping wrappers share: a signed policy, a trail of receipts, and the learner's readback."""

import math
from typing import Any, NoReturn

import gymnasium as gym
import msgspec
import numpy as np

from rewardguard_core.capture.chain import chain_for
from rewardguard_core.capture.layers import tell
from rewardguard_core.capture.trail import Trail, Where
from rewardguard_core.records.contracts import reward_path
from rewardguard_core.records.inputs import Inputs, Signed
from rewardguard_core.records.inventory import load_inventory, load_pinned
from rewardguard_core.records.kinds import ADMISSIONS, LEARNERS, TrailFiles
from rewardguard_core.records.schemas.receipts import Admission, Learner
from rewardguard_core.workspace import Folder, Workspace

REALS = frozenset({int, float, *(np.dtype(code).type for code in np.typecodes["AllInteger"] + np.typecodes["Float"])})
FLAGS = frozenset({bool, np.bool_})


class RewardError(RuntimeError):
    """The transition broke the signed policy. It is withheld from the learner, and its episode is over."""


def real(value: Any, name: str) -> float:
    if type(value) not in REALS or not math.isfinite(value):
        raise RewardError(f"{name} is {value!r:.60}, not a finite number")
    return float(value)


def endings(terminated: Any, truncated: Any) -> tuple[bool, bool]:
    if type(terminated) not in FLAGS or type(truncated) not in FLAGS:
        raise RewardError(f"terminated and truncated are {terminated!r:.30} and {truncated!r:.30}, not booleans")
    return bool(terminated), bool(truncated)


def load_signed[T](workspace: Folder, reward: str, file: str, role: str, kind: type[T]) -> tuple[Inputs, Signed[T]]:
    inputs = Inputs(Workspace.at(workspace))
    inventory, path = load_inventory(inputs).value, reward_path(inputs.workspace, reward, file)
    inputs.require(path, "the owner writes it, and signs it with `rewardguard sign`")
    return inputs, load_pinned(inputs, inventory, path, role, kind)


class Receipted(gym.Wrapper[Any, Any, Any, Any]):
    def __init__(
        self, env: Any, files: TrailFiles, reward: str, policy: Signed[Any], run: str | None, workspace: Folder
    ) -> None:
        if not isinstance(env, gym.Env):
            raise TypeError(f"{type(env).__name__} is not a Gymnasium environment; wrap each environment inside it")
        gym.Wrapper.__init__(self, env)
        self.reward_name, self.signed = reward, policy
        self.trail = Trail(files, reward, policy.sha256)
        where = (str(Workspace.at(workspace).root), run) if run else next(iter(tell(env, "stored_in")), None)
        if where:
            self.store_receipts(where)

    def stored_in(self) -> Where | None:
        return self.trail.where

    def store_receipts(self, where: Where) -> str | None:
        """Like the other calls that reach into a worker, this returns its complaint: raising would kill the worker."""
        if self.trail.where not in (None, where):
            return f"the environment already stores its receipts in another run: {self.trail.where}"
        if self.trail.where is None:
            chain_for(*where)  # a missing key should stop the job now
            self.trail.playing = False  # receipts begin with an episode
            self.trail.where = where
        return next(iter(tell(self.env, "store_receipts", where)), None)

    def note_learner(self, learner: Learner) -> str | None:
        self.trail.note(LEARNERS, msgspec.structs.replace(learner, lane=self.trail.lane))
        return self.objection_to(learner.gamma) or next(iter(tell(self.env, "note_learner", learner)), None)

    def objection_to(self, gamma: float) -> str | None:
        raise NotImplementedError

    def note_admission(self, admission: Admission, behind: int) -> None:
        """The learner's buffer holds this lane's newest steps, but for the last `behind`."""
        first = self.trail.lane_steps - behind - admission.steps
        self.trail.note(ADMISSIONS, msgspec.structs.replace(admission, lane=self.trail.lane, first=first))

    def _needs_reset(self) -> NoReturn:
        raise gym.error.ResetNeeded("the episode is over, or has not begun: call reset() before step()")

    def _withhold(self, error: Exception) -> None:
        self.trail.withhold(f"{type(error).__name__}: {error}"[:500], breach=isinstance(error, RewardError))

    def close(self) -> None:
        self.trail.close()
        super().close()
