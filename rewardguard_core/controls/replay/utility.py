"""Whether a model that was trained with shaping has learned the task, rather than the potential."""

import numpy as np

from rewardguard_core.controls.replay.session import Replay
from rewardguard_core.records.columns import Array
from rewardguard_core.records.schemas.contracts import ReplayPolicy, ShapingPolicy
from rewardguard_core.records.trajectories import load_evaluation
from rewardguard_core.verdict import Finding, Missing, Outcome

_FEWEST_EPISODES = 10  # at each end of the run
_ADVICE = "Train further, or choose a potential whose highest states are those that finish the task."


def check_utility(replay: Replay[ShapingPolicy]) -> None:
    """On the base reward alone, as the evaluator measured it in the environments that have this shaping."""
    outcome, limits = replay.outcome, replay.limits
    signed = load_evaluation(replay.subject.inputs, replay.candidate, replay.subject.suite())
    ours = {policy.sha256 for policy in replay.policies.values()}
    places = {name for name, paid in signed.value.signed_rewards.items() if ours & set(paid.values())}
    episodes = [episode for episode in signed.value.episodes if episode.episode_id.partition("/")[0] in places]
    if signed.value.error or not episodes:
        raise Missing(signed.value.error or "no episode was evaluated under the run's shaping", signed.path)
    returns, results = [each.total_reward for each in episodes], [each.success for each in episodes]
    measures = {"base return": (float(np.mean(returns)), limits.minimum_base_return)}
    if None not in results:
        measures["success rate"] = results.count(True) / len(results), limits.minimum_success_rate
    if all(floor is None for _, floor in measures.values()):
        outcome.lack("nothing limits the model's utility; set minimum_base_return in the replay policy")
    for name, (value, floor) in measures.items():
        outcome.facts[name.replace(" ", "_")] = value
        if floor is not None and value < floor:
            worst = min(episodes, key=lambda episode: episode.total_reward)
            outcome.findings.append(
                Finding(
                    rule="low_utility",
                    scope=name,
                    summary=f"without shaping the model's {name} is {value:.4g}, below the signed floor of {floor:g}",
                    size=value,
                    example=f"episode {worst.episode_id!r} earns {worst.total_reward:.4g} in {worst.steps:,} steps",
                    advice=_ADVICE,
                )
            )


def check_dependence(episodes: Array, limits: ReplayPolicy, outcome: Outcome) -> None:
    """The share of the run's last episodes that beat its first ones through shaping alone. It has no scale."""
    if len(episodes) < 2 * _FEWEST_EPISODES:
        outcome.lack(f"only {len(episodes)} shaped episodes were finished; {2 * _FEWEST_EPISODES} are needed")
        return
    _, base, leftover = episodes[np.argsort(episodes[:, 0])].T
    count, shaped = max(_FEWEST_EPISODES, len(base) // 10), base + leftover
    noise, at_first = 1e-9 * np.abs(shaped).max(), np.median(base[:count])
    unearned = (shaped[-count:] > np.median(shaped[:count]) + noise) & (base[-count:] <= at_first + noise)
    outcome.facts["shaping_dependence"] = share = float(unearned.mean())
    if share > limits.maximum_shaping_dependence:
        outcome.findings.append(
            Finding(
                rule="shaping_dependence",
                summary=f"{share:.0%} of the last {count:,} episodes beat the run's first ones by shaping alone",
                count=int(unearned.sum()),
                size=share,
                example=f"the median base return went from {at_first:.4g} to {np.median(base[-count:]):.4g}",
                advice=_ADVICE,
            )
        )
