"""A wrapper for potential-based reward shaping under the signed policy (AID-H-012.001-G002)."""

from typing import Any

import gymnasium as gym

from rewardguard_core.capture.contract import EnforceContract
from rewardguard_core.capture.receipted import Receipted, RewardError, endings, load_signed, real
from rewardguard_core.records.contracts import read_potential
from rewardguard_core.records.kinds import SHAPING_POLICY, SHAPING_TRAIL
from rewardguard_core.records.schemas.contracts import ShapingPolicy
from rewardguard_core.records.schemas.receipts import ShapingReceiptRow
from rewardguard_core.reward import shaping
from rewardguard_core.runners.outcome import SHAPING_KEY
from rewardguard_core.runners.playing import layers_of
from rewardguard_core.runners.potential import Potential
from rewardguard_core.workspace import DEFAULT_REWARD, Folder


class ShapeReward(Receipted, gym.utils.RecordConstructorArgs):
    """Add the shaping of `policy/rewards/<reward>/shaping.json`; by default, of the contract inside.

    `info["pbrs_receipt"]` keeps the base and shaping rewards apart. Receipts go where the contract's do.
    """

    def __init__(
        self, env: gym.Env[Any, Any], reward: str | None = None, *, run: str | None = None, workspace: Folder = None
    ) -> None:
        gym.utils.RecordConstructorArgs.__init__(self, reward=reward, run=run, workspace=workspace)
        self._contract = next((layer for layer in layers_of(env) if isinstance(layer, EnforceContract)), None)
        reward = reward or (self._contract.reward_name if self._contract else DEFAULT_REWARD)
        if self._contract and self._contract.reward_name != reward:
            raise ValueError(f"the shaping of {reward!r} cannot go around the contract of another reward")
        inputs, signed = load_signed(workspace, reward, SHAPING_POLICY, "shaping-policy", ShapingPolicy)
        shaping.require_reachable_bound(signed.value, signed.path)
        self._policy, source = signed.value, read_potential(inputs, signed)
        self._potential = Potential(self._policy.goal_state, source.value if source else None)
        Receipted.__init__(self, env, SHAPING_TRAIL, reward, signed, run, workspace)
        self.potential_now = 0.0  # of the present state, even if that is terminal

    def objection_to(self, gamma: float) -> str | None:
        return shaping.objection_to_discount(self._policy, gamma)

    def _look(self, observation: Any, info: dict[str, Any]) -> list[float]:
        try:
            state = self._potential.state(observation, info)
        except ValueError as error:
            raise RewardError(str(error)) from None
        self.potential_now = real(self._potential.of(state), "the potential")
        if not shaping.in_range(self._policy, self.potential_now):
            raise RewardError(f"the potential is {self.potential_now!r}, outside the signed potential_range")
        numbers: list[float] = state.tolist()
        return numbers

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        self.trail.playing = False  # should the first state be refused
        observation, info = self.env.reset(seed=seed, options=options)
        base_episode = self._contract.trail.episode if self._contract else None
        self.trail.begin(seed, observation, self._look(observation, info), base_episode)
        return observation, info

    def step(self, action: Any) -> Any:
        trail, policy, before = self.trail, self._policy, self.potential_now
        if not trail.playing:
            self._needs_reset()
        try:
            observation, reward, terminated, truncated, info = self.env.step(action)
            base, (terminated, truncated) = real(reward, "the base reward"), endings(terminated, truncated)
            state = self._look(observation, info)
            after = 0.0 if shaping.is_terminal(policy, terminated, truncated) else self.potential_now
            bonus = shaping.shaping_reward(policy.gamma, before, after)
            if abs(bonus) > policy.max_abs_shaping_reward:
                raise RewardError(f"the shaping reward is {bonus:g}, beyond max_abs_shaping_reward")
            total, parts = base + bonus, (base, bonus, before, after)
            if trail.where:
                trail.add(ShapingReceiptRow, action, observation, total, terminated, truncated, *parts, state)
        except Exception as error:
            self._withhold(error)
            raise
        trail.playing = not (terminated or truncated)
        shown = {"base_reward": base, "shaping_reward": bonus, "potential_before": before, "potential_after": after}
        return observation, total, terminated, truncated, {**info, SHAPING_KEY: shown}


shape = ShapeReward
