"""For Stable-Baselines3: a callback that reads the learner back and submits it, and the way to load what it submits."""

import pickle
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from stable_baselines3.common.callbacks import BaseCallback

from rewardguard_core.capture.layers import tell
from rewardguard_core.capture.readback import read_back
from rewardguard_core.capture.submission import submit_candidate
from rewardguard_core.records.columns import Array
from rewardguard_core.records.receipts import admission_digest
from rewardguard_core.records.schemas.receipts import Admission
from rewardguard_core.verdict import Refusal

_MODEL, _STATISTICS = "model.zip", "vecnormalize.pkl"
_REPLAY_BATCH = 1024  # an off-policy rollout can be a single step


class RewardGuardCallback(BaseCallback):  # type: ignore[misc]
    """Checks gamma before the first step, reads back what the buffer admitted, and submits the model as `name`."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self.name = name

    def _on_training_start(self) -> None:
        env, self._replay = self.training_env, getattr(self.model, "replay_buffer", None)
        if len(places := set(tell(env, "stored_in"))) != 1 or not (where := places.pop()):
            raise Refusal("record each environment, all in one run: lambda: record(make_env(), RUN)")
        self._where, self._normaliser = where, self.model.get_vec_normalize_env()
        self._receipted = env.has_attr("note_admission")
        read_back(env, self.model, bootstraps_truncation=getattr(self._replay, "handle_timeout_termination", True))
        self._seen: list[tuple[Array, Array, Array, list[int]]] = []  # raw, as handed over, done, cut by a time limit
        self._position = self._replay.pos if self._replay else 0

    def _on_step(self) -> bool:
        if self._receipted:
            # Between steps, every step before this one is in the buffer.
            if self._replay and len(self._seen) >= min(_REPLAY_BATCH, self._replay.buffer_size // 2):
                self._read_replay_buffer(behind=1)
            step = self.locals
            given, dones = step["rewards"].copy(), step["dones"]
            cut = [at for at, info in enumerate(step["infos"]) if info.get("TimeLimit.truncated")]
            self._seen.append((self._normaliser.old_reward if self._normaliser else given, given, dones, cut))
        return True

    def _on_rollout_end(self) -> None:
        if self._receipted and not self._replay:
            buffer, (raw, given, dones, cut) = self.model.rollout_buffer, self._take(len(self._seen))
            # At a time limit the learner adds the next state's value to the reward.
            altered = (buffer.rewards != given) & ~cut
            altered[:-1] |= buffer.episode_starts[1:] != dones[:-1]
            self._admit(raw, dones & ~cut, np.where(cut, given, buffer.rewards), altered, behind=0)

    def _read_replay_buffer(self, behind: int) -> None:
        buffer: Any = self._replay
        stored = (buffer.pos - self._position) % buffer.buffer_size
        behind += len(self._seen) - stored  # a callback may have stopped training before the last step was stored
        if stored:
            rows, self._position = (self._position + np.arange(stored)) % buffer.buffer_size, buffer.pos
            raw, _, dones, cut = self._take(stored)
            altered = (buffer.rewards[rows] != raw) | (buffer.dones[rows] != dones)
            self._admit(raw, dones & ~cut, buffer.rewards[rows], altered, behind)

    def _take(self, count: int) -> tuple[Array, Array, Array, Array]:
        raw, given, dones, cuts = zip(*self._seen[:count], strict=True)
        self._seen.clear()
        cut = np.zeros((count, self.training_env.num_envs), bool)
        for row, lanes in enumerate(cuts):
            if lanes:
                cut[row, lanes] = True
        return np.array(raw, np.float32), np.array(given, np.float32), np.array(dones, bool), cut

    def _admit(self, raw: Array, terminal: Array, held: Array, altered: Array, behind: int) -> None:
        for lane in range(raw.shape[1]):
            digest = admission_digest(raw[:, lane], terminal[:, lane])
            raw_sum, held_sum = (float(values[:, lane].sum(dtype=np.float64)) for values in (raw, held))
            admission = Admission(0, 0, len(raw), digest, raw_sum, held_sum, int(altered[:, lane].sum()))
            self.training_env.env_method("note_admission", admission, behind, indices=lane)

    def _on_training_end(self) -> None:
        if self._receipted and self._replay:
            self._read_replay_buffer(behind=0)
        with tempfile.TemporaryDirectory() as folder:
            self.model.save(Path(folder) / _MODEL)
            if self._normaliser:
                self._normaliser.save(Path(folder) / _STATISTICS)
            workspace, run = self._where
            submit_candidate(folder, self.name, run, step=None, in_place=False, workspace=workspace)


def policy_loader(algorithm: Any) -> Callable[[Path], Callable[[Any], Any]]:
    """For the task file: `load_policy = policy_loader(PPO)`. Observations are normalised as they were in training."""

    def load_policy(folder: Path) -> Callable[[Any], Any]:
        model, statistics = algorithm.load(folder / _MODEL, device="cpu"), folder / _STATISTICS
        normalise = pickle.loads(statistics.read_bytes()).normalize_obs if statistics.exists() else lambda seen: seen
        return lambda observation: model.predict(normalise(observation), deterministic=True)[0]

    return load_policy
