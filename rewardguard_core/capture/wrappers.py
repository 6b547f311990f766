"""Gymnasium wrappers that record every base reward and each episode's outcome, and change nothing."""

import re
from typing import Any, overload

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv, VectorWrapper
from gymnasium.vector.utils import iterate

from rewardguard_core.capture.chain import chain_for, own_chain
from rewardguard_core.capture.layers import tell
from rewardguard_core.capture.trail import Where
from rewardguard_core.capture.transitions import PayloadOf, Seen, seen, transition
from rewardguard_core.capture.window import Transition
from rewardguard_core.records.kinds import TRANSITIONS
from rewardguard_core.records.schemas.rewards import Binding
from rewardguard_core.records.schemas.runs import Episode
from rewardguard_core.runners.outcome import SHAPING_KEY, Measure, Step, finite, is_success, true_outcome, unshaped
from rewardguard_core.runners.playing import reward_definition
from rewardguard_core.trust.bundles import sha256
from rewardguard_core.workspace import Folder, Workspace


class _Recorder:
    """Holds no file and no key, so an environment can still be pickled or forked."""

    def __init__(
        self, env: Any, run: str, success: Measure | None, progress: Measure | None, workspace: Folder, audited: bool
    ) -> None:
        self.where, self._measures = (str(Workspace.at(workspace).root), run), (success, progress)
        opened = chain_for(*self.where).run
        if audited:
            opened.inputs.keyring.private(TRANSITIONS.collector)  # a missing key should stop the job now
        if objection := next(filter(None, tell(env, "store_receipts", self.where)), None):
            raise ValueError(objection)
        # Addresses in a space's description would differ from one process to the next.
        described = re.sub(r" at 0x\w+", "", f"{env.unwrapped} {env.observation_space} {env.action_space}")
        code = _definition(env, audited)
        self.binding = Binding(run, opened.opening_sha256, sha256(described.encode()), code, code)

    def episode(self, place: int, total: float, last: Step) -> Episode:
        return Episode(
            place, last.number, finite(total, "return"), last.terminated, *true_outcome(last, *self._measures)
        )

    def record(self, rewards: list[float], ended: list[Episode], transitions: list[Transition]) -> None:
        chain_for(*self.where).record(self.binding, rewards, ended, transitions)

    def seal(self) -> None:
        if chain := own_chain(*self.where):
            chain.seal()


def _definition(env: Any, audited: bool) -> str:
    """A vector's is that of its environments. Finding it means building one more, so only an audit does."""
    if audited and (makers := getattr(env.unwrapped, "env_fns", None)):
        with makers[0]() as one:
            return reward_definition(one)
    return reward_definition(env)


class RecordRun(gym.Wrapper[Any, Any, Any, Any], gym.utils.RecordConstructorArgs):
    def __init__(
        self,
        env: gym.Env[Any, Any],
        run: str,
        success: Measure | None = is_success,
        progress: Measure | None = None,
        workspace: Folder = None,
        payload: PayloadOf | None = None,
    ) -> None:
        gym.utils.RecordConstructorArgs.__init__(
            self, run=run, success=success, progress=progress, workspace=workspace, payload=payload
        )
        gym.Wrapper.__init__(self, env)
        self._recorder = _Recorder(env, run, success, progress, workspace, bool(payload))
        self._steps, self._total, self._payload, self._before = 0, 0.0, payload, seen(0)

    def stored_in(self) -> Where:
        return self._recorder.where

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        self._steps, self._total = 0, 0.0
        observation, info = self.env.reset(seed=seed, options=options)
        if self._payload:
            self._before = seen(observation)
        return observation, info

    def step(self, action: Any) -> Any:
        result = observation, reward, terminated, truncated, info = self.env.step(action)
        paid = finite(reward, "reward")
        if SHAPING_KEY in info:
            paid = unshaped(paid, info)
        self._steps += 1
        self._total += paid
        if terminated or truncated or self._payload:
            self._record(Step(self._steps, observation, action, paid, bool(terminated), bool(truncated), info))
        else:
            chain_for(*self._recorder.where).record_one(self._recorder.binding, paid)
        return result

    def _record(self, step: Step) -> None:
        ended, transitions = [], []
        if self._payload:
            before, self._before = self._before, seen(step.observation)
            transitions.append(transition(self._payload, before, step, self._before))
        if step.terminated or step.truncated:
            ended.append(self._recorder.episode(0, self._total, step))
            self._steps, self._total = 0, 0.0
        self._recorder.record([step.reward], ended, transitions)

    def close(self) -> None:
        self._recorder.seal()
        super().close()


class RecordVectorRun(VectorWrapper):
    def __init__(
        self,
        env: Any,
        run: str,
        success: Measure | None = is_success,
        progress: Measure | None = None,
        workspace: Folder = None,
        payload: PayloadOf | None = None,
    ) -> None:
        super().__init__(env)
        self._recorder = _Recorder(env, run, success, progress, workspace, bool(payload))
        # Sync and async vectors share their metadata with every other vector of that environment, so ask them first.
        declared = env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
        self._mode = AutoresetMode(getattr(env.unwrapped, "autoreset_mode", declared))
        self._steps, self._totals = np.zeros(env.num_envs, np.int64), np.zeros(env.num_envs)
        self._playing, self._payload, self._before = np.ones(env.num_envs, bool), payload, list[Seen]()

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> Any:
        chosen = (options or {}).get("reset_mask", slice(None))
        self._steps[chosen], self._totals[chosen], self._playing[chosen] = 0, 0.0, True
        observations, infos = self.env.reset(seed=seed, options=options)
        self._remember(observations)
        return observations, infos

    def _remember(self, observations: Any) -> None:
        if self._payload:
            self._before = list(map(seen, iterate(self.observation_space, observations)))

    def step(self, actions: Any) -> Any:
        result = observations, rewards, terminated, truncated, infos = self.env.step(actions)
        playing, paid = self._playing, _unshaped_all(np.asarray(rewards, np.float64), infos)
        finite(paid.sum(), "reward")
        self._steps += playing
        self._totals += paid * playing
        over, ended, transitions = np.logical_or(terminated, truncated), [], []
        if over.any() or self._payload:
            places = np.cumsum(playing) - 1
            shown, taken = (
                list(iterate(self.observation_space, observations)),
                list(iterate(self.action_space, actions)),
            )
            for at in np.flatnonzero(playing if self._payload else over & playing).tolist():
                observation, info = shown[at], _info_of(infos, at)
                if over[at] and self._mode is AutoresetMode.SAME_STEP:  # what came back is already the next episode's
                    observation, info = info["final_obs"], info.get("final_info", {})
                flags = bool(terminated[at]), bool(truncated[at])
                step = Step(int(self._steps[at]), observation, taken[at], float(paid[at]), *flags, info)
                if self._payload:
                    transitions.append(transition(self._payload, self._before[at], step, seen(observation)))
                if over[at]:
                    ended.append(self._recorder.episode(int(places[at]), self._totals[at], step))
            self._steps[over], self._totals[over] = 0, 0.0
            self._remember(observations)
        if playing.any():
            self._recorder.record(paid[playing].tolist(), ended, transitions)
        if self._mode is AutoresetMode.NEXT_STEP:
            self._playing = ~over  # their next step is only a reset, and its reward of 0 was never paid
        return result

    def close(self, **kwargs: Any) -> None:
        self._recorder.seal()
        super().close(**kwargs)


def _unshaped_all(rewards: Any, infos: Any) -> Any:
    if isinstance(infos, list):
        return np.array(list(map(_unshaped_all, rewards, infos, strict=True)))
    return unshaped(unshaped(rewards, infos), infos.get("final_info", {}))  # where a key is absent, its array holds 0


def _info_of(infos: Any, at: int) -> dict[str, Any]:
    """One environment's share of a vector's info, in which `_key` marks those that have `key`."""
    if isinstance(infos, list):
        return dict(infos[at])
    return {
        key: _info_of(values, at) if isinstance(values, dict) else values[at]
        for key, values in infos.items()
        if f"_{key}" in infos and infos[f"_{key}"][at]
    }


@overload
def record(env: gym.Env[Any, Any], run: str, **options: Any) -> RecordRun: ...
@overload
def record(env: VectorEnv, run: str, **options: Any) -> RecordVectorRun: ...
def record(env: Any, run: str, **options: Any) -> RecordRun | RecordVectorRun:
    """Record `env`, or a vector of them, into the run named `run`.

    Options: `success` and `progress`, functions of an episode's last `Step` (by default, success is
    `info["is_success"]`); `payload(observation_before, step)`, which gives what an audit needs to compute the reward
    again; and `workspace`, by default `$REWARDGUARD_HOME` or the current folder.
    """
    if not isinstance(env, gym.Env | VectorEnv):
        raise TypeError(f"{type(env).__name__} is not a Gymnasium environment; record each environment inside it")
    return (RecordVectorRun if isinstance(env, VectorEnv) else RecordRun)(env, run, **options)  # type: ignore[arg-type]
