"""A wrapper that pays exactly the signed reward contract (AID-H-012.001-G001)."""

from collections.abc import Callable, Collection, Mapping
from typing import Any

import gymnasium as gym

from rewardguard_core.capture.receipted import FLAGS, REALS, Receipted, RewardError, endings, load_signed
from rewardguard_core.records.kinds import CONTRACT_TRAIL, REWARD_CONTRACT
from rewardguard_core.records.schemas.contracts import RewardContract
from rewardguard_core.records.schemas.receipts import RewardReceiptRow
from rewardguard_core.reward.contract import Tariff, objection_to_discount, require_no_paying_exit
from rewardguard_core.reward.drafting import EACH_STEP, OWN_REWARD
from rewardguard_core.runners.outcome import Step
from rewardguard_core.workspace import DEFAULT_REWARD, Folder

_SEQUENCES = frozenset({list, tuple})


class EnforceContract(Receipted, gym.utils.RecordConstructorArgs):
    """Replace the environment's reward with that of `policy/rewards/<reward>/contract.json`.

    `metrics` gives exactly the contract's metrics for a `Step`; by default they are read from `info`. `events` gives
    the red lines crossed; by default, `info["events"]`. Receipts go to `run`, or to that of a `record` outside.
    """

    def __init__(
        self,
        env: gym.Env[Any, Any],
        reward: str = DEFAULT_REWARD,
        *,
        metrics: Callable[[Step], Mapping[str, Any]] | None = None,
        events: Callable[[Step], Collection[str]] | None = None,
        run: str | None = None,
        workspace: Folder = None,
    ) -> None:
        gym.utils.RecordConstructorArgs.__init__(
            self, reward=reward, metrics=metrics, events=events, run=run, workspace=workspace
        )
        if isinstance(env, gym.Env) and env.has_wrapper_attr("stored_in"):
            raise ValueError("enforce() replaces the reward, so it goes inside shape() and record(), and only once")
        signed = load_signed(workspace, reward, REWARD_CONTRACT, "reward-contract", RewardContract)[1]
        require_no_paying_exit(contract := signed.value, signed.path)
        Receipted.__init__(self, env, CONTRACT_TRAIL, reward, signed, run, workspace)
        self._tariff, self._metrics, self._events = Tariff(contract), metrics, events
        self.contract_sha256 = signed.sha256
        self._terms = [(term.metric, term.minimum, term.maximum) for term in contract.terms]
        self._named = len({term.metric.partition(".")[0] for term in contract.terms} - {OWN_REWARD, EACH_STEP})
        self._numbers = REALS | FLAGS if contract.schema_version else REALS
        self._none_crossed, self._number = [0.0] * len(contract.red_lines), 0

    def objection_to(self, gamma: float) -> str | None:
        return objection_to_discount(self.signed.value, gamma)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        self.trail.begin(seed, observation)
        self._number = 0
        return observation, info

    def step(self, action: Any) -> Any:
        trail = self.trail
        if not trail.playing:
            self._needs_reset()
        try:
            observation, reward, terminated, truncated, info = self.env.step(action)
            if terminated is not False or truncated is not False:
                terminated, truncated = endings(terminated, truncated)
            self._number += 1
            step = Step(self._number, observation, action, reward, terminated, truncated, info)  # type: ignore[arg-type]
            observed = self._measure(step)
            events = self._events(step) if self._events else info.get("events", ())
            if type(events) in _SEQUENCES and not events:
                observed += self._none_crossed
            elif crossed := self._mark(events, observed):
                terminated, info = True, {**info, "red_lines": crossed}
            contributions, total = self._tariff.pay(observed)
            if trail.where:
                trail.add(RewardReceiptRow, action, observation, total, terminated, truncated, observed, contributions)
        except Exception as error:
            self._withhold(error)
            raise
        trail.playing = not (terminated or truncated)
        return observation, total, terminated, truncated, info

    def _measure(self, step: Step) -> list[float]:
        source, observed = self._metrics(step) if self._metrics else step.info, []
        for name, low, high in self._terms:
            if (value := source.get(name)) is None:
                value = _look_further(source, name, step)
            if type(value) not in self._numbers:
                raise RewardError(f"the metric {name!r} is {value!r:.60}, not a number")
            if not low <= (value := float(value)) <= high:
                raise RewardError(f"the metric {name!r} is {value!r}, outside its signed bounds of {low:g} to {high:g}")
            observed.append(value)
        if self._metrics and len(source) > self._named and (extra := source.keys() - self._tariff.metrics):
            raise RewardError(f"the contract has no term for the metric {min(map(repr, extra))}")
        return observed

    def _mark(self, events: Any, observed: list[float]) -> tuple[str, ...]:
        """Add the red lines' flags to `observed`, and return those crossed."""
        known = self._tariff.events
        if not isinstance(events, list | tuple | set | frozenset):
            raise RewardError(f"the events are {events!r:.60}, not a list of names")
        crossed = tuple(name for name in known if name in events)
        if len(crossed) != len(events):
            raise RewardError(f"the events {events!r:.120} repeat one, or are not all among the red lines {known}")
        observed += [float(name in crossed) for name in known]
        return crossed


def _look_further(source: Mapping[str, Any], name: str, step: Step) -> Any:
    if name in (OWN_REWARD, EACH_STEP):
        return step.reward if name == OWN_REWARD else 1.0
    group, _, rest = name.partition(".")
    if not isinstance(inner := source.get(group), Mapping) or inner.get(rest) is None:
        raise RewardError(f"the metric {name!r} is missing; there is {', '.join(map(str, source)) or 'nothing'}")
    return inner[rest]


enforce = EnforceContract
