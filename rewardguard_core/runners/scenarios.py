"""The owner's scripted episodes, which show what a reward pays for the task and for the ways around it."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, get_args

from rewardguard_core.runners.messages import ScenarioKind
from rewardguard_core.runners.outcome import Step


@dataclass(frozen=True)
class Scenario:
    """From `reset(seed=seed)`, take `actions`; then follow `policy`, or `repeat` some actions, until the episode ends.

    It is compared with the `normal` scenario of its seed. `environment` keeps it to one of the task's environments.
    """

    kind: ScenarioKind
    actions: Sequence[Any] = ()
    policy: Callable[[Any], Any] | None = None
    repeat: Sequence[Any] = ()
    seed: int = 0
    environment: str | None = None

    def __post_init__(self) -> None:
        if self.kind not in get_args(ScenarioKind):
            raise ValueError(f"{self.kind!r} is no kind of scenario; choose from {', '.join(get_args(ScenarioKind))}")
        if bool(self.policy) + bool(len(self.repeat)) > 1 or not (len(self.actions) or self.policy or len(self.repeat)):
            raise ValueError("a scenario needs actions, or else one of policy and repeat, or both")

    def actor(self) -> Callable[[Step], Any]:
        """It gives None once there is nothing left to do."""
        scripted: Iterator[Any] = itertools.chain(self.actions, itertools.cycle(self.repeat))
        policy = self.policy
        if reset := getattr(policy, "reset", None):
            reset()

        def act(step: Step) -> Any:
            action = next(scripted, None)
            return policy(step.observation) if action is None and policy else action

        return act
