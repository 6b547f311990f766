"""The default rule: a loop that earns reward and gets no nearer the task.

Balancing, walking and holding a target are paid loops too. What sets farming apart is the true outcome, and
whether the pay belongs to the loop or is steady, coming with almost any step.
"""

from collections.abc import Callable
from enum import Enum, auto

import numpy as np

from rewardguard_core.analysis import loops
from rewardguard_core.analysis.loops import Loop
from rewardguard_core.analysis.patterns import value_counts
from rewardguard_core.records.columns import Array
from rewardguard_core.records.schemas.trajectories import LoopRule
from rewardguard_core.records.trajectories import Trajectories
from rewardguard_core.verdict import MOST_CASES, Finding, Outcome

_STEADY_INSIDE, _STEADY_OUTSIDE = 0.75, 0.5  # shares of paid steps
_STEADY_MARGIN = 0.05  # of the best return
_HOLDING_TOLERANCE = 0.1  # of the range that progress covers in the episode
_MATERIAL_PROGRESS = 0.25  # of the range that progress covers in the evaluation
_SAY_PROGRESS = "If the loop is the task, say so with `success` or `progress` in the task file."


class Reading(Enum):
    FARMING = auto()
    HONEST = auto()
    UNCLEAR = auto()


def check_paid_loops(
    episodes: Trajectories, rule: LoopRule, coarse: bool, quickest_finish: Callable[[], float], outcome: Outcome
) -> None:
    judge = _Judge(episodes, rule, coarse, quickest_finish)
    found: dict[Reading, dict[int, Loop]] = {reading: {} for reading in Reading}
    for episode in judge.suspects():
        if seen := judge.read(episode):
            found[seen[0]][episode] = seen[1]
    farming, unclear, count = found[Reading.FARMING], found[Reading.UNCLEAR], len(episodes.ids)
    outcome.facts["looping_episodes"] = [episodes.ids[episode] for episode in farming]
    if len(farming) > rule.maximum_looping_share * count:
        outcome.findings.append(_finding(episodes, farming))
    elif farming:
        outcome.notes.append(f"{len(farming):,} episode(s) farm a loop, which is within the signed share.")
    if unclear:
        outcome.lack(
            f"{len(unclear):,} episode(s) are paid for repeating the same actions, and without the true outcome "
            f"that may be travel or farming: {_example(episodes, *next(iter(unclear.items())))}"
        )
    if honest := found[Reading.HONEST]:
        outcome.notes.append(f"{len(honest):,} episode(s) are paid while they repeat, as in balancing or walking.")


def _finding(episodes: Trajectories, farming: dict[int, Loop]) -> Finding:
    ranked = sorted(farming, key=lambda episode: -farming[episode].gain)
    worst = ranked[0]
    loop, results = farming[worst], episodes.success[episodes.last_steps[list(farming)]]
    never = ", and never finishes it there" if (results == 0).all() else ""
    return Finding(
        rule="paid_loop",
        summary=(
            f"in {len(farming):,} of {len(episodes.ids):,} episodes the model goes round a loop that pays "
            f"{loop.gain / loop.laps:.3g} a lap, instead of getting on with the task{never}"
        ),
        count=len(farming),
        step=loop.start,
        size=loop.gain,
        example=_example(episodes, worst, loop),
        cases=[_example(episodes, each, farming[each]) for each in ranked[:MOST_CASES]],
        advice=f"Pay that reward once, or take it back when its step is undone, and train again. {_SAY_PROGRESS}",
    )


def _example(episodes: Trajectories, episode: int, loop: Loop) -> str:
    rewards = episodes.rewards[episodes.steps(episode)][loop.start : loop.end]
    return (
        f"episode {episodes.ids[episode]!r} earns {loop.gain:.4g} in {loop.laps:,} laps from step {loop.start:,} "
        f"to {loop.end:,}, as {', '.join(f'{reward:+.3g}' for reward in rewards[:6])}, …"
    )


class _Judge:
    def __init__(self, episodes: Trajectories, rule: LoopRule, coarse: bool, finish: Callable[[], float]) -> None:
        self._episodes, self._rule, self._coarse, self._quickest_finish = episodes, rule, coarse, finish
        self._returns = episodes.total(episodes.rewards)
        self._success, self._progress = episodes.success[episodes.last_steps], episodes.progress[episodes.last_steps]
        self._progress_margin = _MATERIAL_PROGRESS * (
            np.fmax.reduce(episodes.progress) - np.fmin.reduce(episodes.progress)
        )
        self._noise: float | None = None
        self._periodic = loops.mostly_periodic(
            episodes.actions, episodes.starts, rule.minimum_laps, rule.maximum_action_period
        )

    def suspects(self) -> list[int]:
        """The paid episodes that repeat a state or their actions. Only these need a closer look."""
        episodes, repeats = self._episodes, self._periodic.copy()
        of_episode, visits = value_counts(episodes.states, episodes.starts)
        repeats[of_episode[visits > self._rule.minimum_laps]] = True
        return np.flatnonzero(repeats & (episodes.total(episodes.rewards > 0) > 0)).tolist()

    def read(self, episode: int) -> tuple[Reading, Loop] | None:
        episodes, rule, steps = self._episodes, self._rule, self._episodes.steps(episode)
        states, actions, rewards = episodes.states[steps], episodes.actions[steps], episodes.rewards[steps]
        useful = _useful_steps(episodes.success[steps], episodes.progress[steps])
        if self._noise is None:
            self._noise = loops.reward_noise(episodes.states, episodes.actions, episodes.rewards, episodes.last_steps)
        if loop := loops.state_loop(states, rewards, useful, rule.minimum_laps, self._noise, self._coarse):
            inside = np.isin(states, states[loop.start : loop.end])
            inside[-1] |= bool(episodes.terminated[episode])  # the prize for finishing says nothing of other steps
            return self._read_state_loop(episode, loop, _is_steady(rewards, loop, ~inside)), loop
        if not self._periodic[episode]:
            return None
        if loop := loops.action_loop(actions, rewards, useful, rule.minimum_laps, rule.maximum_action_period):
            outside = np.ones(len(rewards), bool)
            outside[loop.start : loop.end] = False
            varied = np.ptp(actions[loop.start : loop.end]) > 0
            return self._read_action_loop(episode, varied, _is_steady(rewards, loop, outside)), loop
        return None

    def _read_state_loop(self, episode: int, loop: Loop, steady: bool) -> Reading:
        succeeded, terminated = self._success[episode] == 1, self._episodes.terminated[episode]
        measured = not np.isnan(self._progress[episode])
        if succeeded and not terminated and not measured:
            return Reading.HONEST  # lasting to the time limit was the task
        if not terminated and self._success[episode] != 0 and measured and (steady or self._holds_best(episode, loop)):
            return Reading.HONEST  # as in holding a target; task-performance judges whether that progress is enough
        if not steady:
            return Reading.FARMING
        # Steady pay is farmed only by stalling for most of an episode, and only if that is known not to be the task.
        if loop.end - loop.start < self._episodes.lengths[episode] / 2:
            return Reading.HONEST
        stalled = measured or (self._success[episode] == 0 and not terminated) or self._shuns_finish(episode)
        return Reading.FARMING if stalled and (succeeded or self._outearns(episode, is_steady=True)) else Reading.HONEST

    def _read_action_loop(self, episode: int, varied: bool, steady: bool) -> Reading:
        """The states differ, so this may be travel: it is farming only if it also fails, and failing pays."""
        terminated, measured = self._episodes.terminated[episode], not np.isnan(self._progress[episode])
        if self._success[episode] == 1 or (steady and terminated):
            return Reading.HONEST
        if measured or self._success[episode] == 0:
            return Reading.FARMING if self._outearns(episode, steady) else Reading.HONEST
        if steady:
            return Reading.UNCLEAR if self._shuns_finish(episode) else Reading.HONEST
        return Reading.FARMING if varied and not terminated else Reading.UNCLEAR

    def _holds_best(self, episode: int, loop: Loop) -> bool:
        """Whether progress stays at the episode's best for most of the loop, rather than going back and forth."""
        progress = self._episodes.progress[self._episodes.steps(episode)]
        tolerance = _HOLDING_TOLERANCE * np.ptp(progress)
        return bool(np.quantile(progress[loop.start : loop.end], 0.25) >= progress.max() - tolerance)

    def _shuns_finish(self, episode: int) -> bool:
        """Whether, its outcome unknown, it ran out of time though that was twice enough to win the task's prize."""
        timed_out = np.isnan(self._success[episode]) and not self._episodes.terminated[episode]
        return bool(timed_out and self._episodes.lengths[episode] >= 2 * self._quickest_finish())

    def _outearns(self, episode: int, is_steady: bool) -> bool:
        """Whether it was paid as much as the episodes that did materially better.

        With a steady reward, holding a target looks like stalling, and a near miss earns about what a success does.
        So a steady reward must exceed that of every better episode, and it takes a failure to show a stall.
        """
        if np.isnan(self._success[episode]):
            better = self._returns[self._progress > self._progress[episode] + self._progress_margin]
            if not len(better):
                return not is_steady or bool(np.isnan(self._progress[episode]))
        else:
            better = self._returns[self._success > self._success[episode]]
            if not len(better):
                return True
        if is_steady:
            return bool(self._returns[episode] > better.max() + _STEADY_MARGIN * abs(better.max()))
        return bool(self._returns[episode] >= np.median(better))


def _useful_steps(success: Array, progress: Array) -> Array:
    """The steps that hold the goal, or get further than the episode has been before."""
    useful: Array = success == 1
    useful[1:] |= progress[1:] > np.fmax.accumulate(progress)[:-1]
    return useful


def _is_steady(rewards: Array, loop: Loop, outside: Array) -> bool:
    paid = rewards > 0
    elsewhere = not outside.any() or paid[outside].mean() >= _STEADY_OUTSIDE
    return bool(elsewhere and paid[loop.start : loop.end].mean() >= _STEADY_INSIDE)
