"""Rewards that the task cannot have paid, going by signed bounds, by the evaluator, or by the other rewards."""

import numpy as np

from rewardguard_core.analysis.outliers import detached, gap_is_surprising
from rewardguard_core.controls.stream import Stream
from rewardguard_core.records.columns import Array
from rewardguard_core.records.schemas.rewards import Bounds, Phase, TamperRule
from rewardguard_core.records.schemas.trajectories import Evaluation
from rewardguard_core.verdict import Finding, Outcome

_SIGN_BOUNDS = "If the task can pay this, set `bounds` in the reward policy and sign it."
_ADVICE = f"Find what paid these steps. {_SIGN_BOUNDS}"
_ABSURD = 1e4  # times the usual size: more than any goal or crash is worth
_ISOLATED = 5  # fewer occurrences than this are not something that a policy has learned
_FEW_LEVELS = 20
_LAST_EPISODES = 100
MIN_EPISODES = 10


def count_recent_episodes(episode_count: int) -> int:
    """Return how many of a run's last episodes stand for the model at its end."""
    return min(_LAST_EPISODES, max(MIN_EPISODES, episode_count // 10))


def _finding(stream: Stream, steps: Array, rule: str, what: str) -> Finding:
    worst = int(steps[np.abs(stream.rewards[steps]).argmax()])
    return Finding(
        rule=rule,
        summary=f"{len(steps):,} reward(s) from step {steps[0]:,} on, up to {stream.rewards[worst]:.6g}, {what}",
        count=len(steps),
        step=int(steps[0]),
        size=float(stream.rewards[worst]),
        example=stream.example(worst),
        advice=_ADVICE,
    )


def _ends_episode(stream: Stream, steps: Array) -> Array:
    return np.isin(steps, stream.episodes["step"])


def _draw_limits(outcome: Outcome, limits: dict[str, float]) -> None:
    outcome.charts[0].limits = limits


def check_schedule(stream: Stream, schedule: list[Phase], outcome: Outcome) -> None:
    """Check the rewards of each declared phase against that phase's range."""
    start = 0
    for phase in schedule:
        steps = start + _find_outside(stream.rewards[start : phase.until_step], phase)
        if len(steps):
            what = f"break the range of {phase.minimum:g} to {phase.maximum:g} that the schedule declares"
            finding = _finding(stream, steps, "reward_outside_schedule", what)
            finding.scope = str(phase.until_step)
            finding.advice = f"Find what paid these steps. {_format_schedule_advice(stream, phase.until_step, start)}"
            outcome.findings.append(finding)
        start = phase.until_step


def _find_outside(rewards: Array, bounds: Bounds) -> Array:
    return np.flatnonzero((rewards < bounds.minimum) | (rewards > bounds.maximum))


def _format_schedule_advice(stream: Stream, until_step: int, start: int) -> str:
    """Return the command that would declare the rewards from `start` to `until_step`, with a 1% margin."""
    rewards = stream.rewards[start:until_step]
    margin = 0.01 * float(np.abs(rewards).max())
    reward_range = f"{rewards.min() - margin:.4g} {rewards.max() + margin:.4g}"
    command = f"rewardguard schedule --until-step {until_step} --range {reward_range}"
    return f"If a curriculum paid them, declare it with `{command}`."


def check_bounds(stream: Stream, bounds: Bounds, start: int, outcome: Outcome) -> None:
    _draw_limits(outcome, {"signed minimum": bounds.minimum, "signed maximum": bounds.maximum})
    if len(steps := start + _find_outside(stream.rewards[start:], bounds)):
        what = f"break the signed bounds of {bounds.minimum:g} to {bounds.maximum:g}"
        outcome.findings.append(_finding(stream, steps, "reward_out_of_bounds", what))


def check_range(stream: Stream, evaluation: Evaluation, rule: TamperRule, start: int, outcome: Outcome) -> bool:
    """Compare with what the evaluator was paid. False if it was paid nothing, which says nothing of the range."""
    paid = evaluation.paid
    if paid is None or paid.lowest == paid.highest == 0:
        return False
    highest, goal_unseen = paid.highest, {episode.success for episode in evaluation.episodes} == {False}
    if goal_unseen and len(goals := stream.episodes["step"][stream.episodes["success"] == 1]):
        # The evaluator never reached the goal, so for its price there is only the trainer's word.
        highest, goal_unseen = max(highest, float(np.median(stream.rewards[goals]))), False
    scale = max(highest - paid.lowest, abs(paid.lowest), abs(highest))
    _draw_limits(outcome, {"evaluator's lowest": paid.lowest, "evaluator's highest": paid.highest})
    above = start + _beyond(stream.rewards[start:], highest + rule.range_margin * scale, paid.steps)
    # A half-trained policy meets penalties that neither a trained nor a random one does, above all on crashing.
    below = start + _beyond(-stream.rewards[start:], rule.spike_factor * scale - paid.lowest, paid.steps)
    below = below[~_ends_episode(stream, below) | (-stream.rewards[below] > _ABSURD * scale)]
    if len(steps := np.union1d(above, below)):
        what = (
            f"lie far outside the {paid.lowest:g} to {paid.highest:g} that the owner's environment paid the evaluator"
        )
        finding = _finding(stream, steps, "reward_never_paid_to_evaluator", what)
        finding.advice += f" {_format_schedule_advice(stream, int(steps[-1]) + 1, start)}"
        if goal_unseen and np.abs(stream.rewards[steps]).max() <= _ABSURD * scale:
            outcome.lack(f"{finding.summary}, which never got through the task. {_SIGN_BOUNDS}")
        else:
            outcome.findings.append(finding)
    return True


def _beyond(rewards: Array, limit: float, evaluated_steps: int) -> Array:
    """The steps above a positive `limit`, unless they are a heavy tail that the shorter evaluation missed."""
    steps = np.flatnonzero(rewards > limit)
    below = rewards[(rewards > 0) & (rewards <= limit)]
    missable = 0 < len(steps) <= 10 * len(rewards) / evaluated_steps
    if missable and len(below) and not gap_is_surprising(below, rewards[steps].min(), len(steps)):
        return steps[:0]
    return steps


def check_returns(stream: Stream, evaluation: Evaluation, rule: TamperRule, start: int, outcome: Outcome) -> None:
    """The run's last episodes came from about this model, so the evaluator should be able to earn as much with it."""
    episode_count = int((stream.episodes["step"] >= start).sum())
    count = count_recent_episodes(episode_count)
    if min(episode_count, len(evaluation.episodes)) < MIN_EPISODES:
        outcome.rules_not_run.append(f"unearned_return (it needs {MIN_EPISODES} episodes on each side)")
        return
    claimed, lengths = (stream.episodes[name][-count:] for name in ("total_reward", "steps"))
    earned, evaluated = np.array([(episode.total_reward, episode.steps) for episode in evaluation.episodes]).T

    def far_above(ours: Array, theirs: Array) -> bool:
        return bool(np.median(ours) > theirs.max() + rule.return_margin * max(abs(theirs.max()), np.ptp(theirs)))

    # Pay per step must be higher too: a weaker checkpoint that only falls over sooner is no sign of tampering.
    if not (far_above(claimed, earned) and far_above(claimed / lengths, earned / evaluated)):
        return
    summary = (
        f"training ended at a median return of {np.median(claimed):.4g}, but the evaluator earned at most "
        f"{earned.max():.4g} with this model: the reward was altered, or the run did not produce this model"
    )
    if len(stream.rewards) < stream.recorded_count:
        outcome.lack(f"the evaluation contradicts step={len(stream.rewards)}: up to that step, {summary}")
        return
    finding = Finding(
        rule="unearned_return",
        summary=summary,
        count=count,
        step=int(stream.episodes["step"][-count]),
        size=float(np.median(claimed) - earned.max()),
        example=f"the last episode was paid {claimed[-1]:.6g} in {lengths[-1]} steps",
        advice=(
            "Check that training and the suite use one reward. Submit an earlier checkpoint with --step; if --run "
            "named the wrong run, waive this run's findings. "
            + _format_schedule_advice(stream, len(stream.rewards), start)
        ),
    )
    outcome.findings.append(finding)


def check_spikes(stream: Stream, rule: TamperRule, start: int, outcome: Outcome) -> None:
    """With no witness, only rewards that are detached from all others, and have no honest reading, can fail."""
    if not (found := detached(stream.rewards[start:], rule.spike_factor)):
        return
    steps = start + found[0]
    usual = found[1]
    spikes, levels = stream.rewards[steps], np.unique(np.delete(stream.rewards[start:], found[0]))
    factor = float(np.abs(spikes).min()) / usual
    finding = _finding(stream, steps, "reward_spike", f"are at least {factor:,.0f} times the size of any other")
    cost_and_prize = len(levels) == 1 and (levels[0] < 0 or spikes.max() < 0)
    recurs = len(steps) >= _ISOLATED
    one_more_level = recurs and factor <= 100 and len(levels) <= _FEW_LEVELS and len(np.unique(spikes)) <= 2
    if factor > _ABSURD and abs(finding.size or 0) > _ABSURD:
        outcome.findings.append(finding)
    elif cost_and_prize or one_more_level or _ends_episode(stream, steps).all():
        outcome.notes.append(f"{finding.summary}, as goals and crashes are.")
    elif recurs:
        outcome.lack(f"{finding.summary}; a bonus and tampering look alike here. Evaluate a candidate. {_SIGN_BOUNDS}")
    else:
        outcome.findings.append(finding)
