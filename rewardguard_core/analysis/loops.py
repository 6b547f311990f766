"""Finds the loop that pays most in one episode, wherever it lies and however irregular its laps are."""

from dataclasses import dataclass

import numpy as np

from rewardguard_core.records.columns import Array

_ROUNDING = 1e-6  # of a lap's gross reward: float32 potentials do not cancel exactly
_NOISE_DEVIATIONS = 5.0
_LONG_STAY = 0.25  # of the episode
_MOST_LAPS = 0.9


@dataclass(frozen=True)
class Loop:
    start: int
    end: int  # the first step after it
    laps: int
    gain: float


def reward_noise(states: Array, actions: Array, rewards: Array, last_steps: Array) -> float:
    """How much the reward of one and the same transition varies: 0 in a deterministic task with exact states."""
    moves = np.unique(states * (actions.max() + 1) + actions, return_inverse=True)[1]
    keys = np.delete(moves * (states.max() + 1) + np.roll(states, -1), last_steps)
    values = np.delete(rewards, last_steps)
    order = np.argsort(keys)
    differences = np.abs(np.diff(values[order])[np.diff(keys[order]) == 0])
    # The median, so that a bonus which is paid only now and then does not pass for noise.
    return float(np.median(differences)) if len(differences) else 0.0


def state_loop(
    states: Array, rewards: Array, useful: Array, minimum_laps: int, noise: float, coarse: bool
) -> Loop | None:
    """A lap runs from one visit of a state to the next, and counts unless one of its steps was `useful` to the task.

    For each state this keeps the best run of consecutive laps (Kadane's rule), so unpaid laps among the paid ones,
    as in a slippery task, do not hide the loop.
    """
    earned, gross, advanced = ([0, *np.cumsum(values).tolist()] for values in (rewards, np.abs(rewards), useful))
    # Creeping through one cell of a coarse state looks like standing in it, so there only a long stay counts.
    stay = _LONG_STAY * len(states) if coarse else 0
    runs: dict[int, tuple[int, int, int, int]] = {}  # start, last visit, paid laps, paid laps that left the state
    best, best_gain = None, 0.0
    for now, state in enumerate(states.tolist()):
        start, last, paid, moved = runs.get(state, (now, now, 0, 0))
        gain = earned[now] - earned[start]
        if advanced[now] > advanced[last] or gain <= 0:
            runs[state] = (now, now, 0, 0)
            continue
        if earned[now] - earned[last] > _ROUNDING * (gross[now] - gross[last]):
            paid, moved = paid + 1, moved + (now - last > 1)
        runs[state] = (start, now, paid, moved)
        if (
            gain > best_gain
            and (moved >= minimum_laps or paid >= max(minimum_laps, stay))
            and gain > _NOISE_DEVIATIONS * noise * (now - start) ** 0.5
        ):
            best, best_gain = (start, now, paid), gain
    return best and Loop(*best, best_gain)


def mostly_periodic(actions: Array, starts: Array, minimum_laps: int, longest: int) -> Array:
    """The episodes whose actions repeat at some period for long enough that `action_loop` is worth trying."""
    lengths, periodic = np.diff(starts), np.zeros(len(starts) - 1, bool)
    for period in range(1, min(longest, len(actions) - 1) + 1):
        differs = np.pad(actions[period:] != actions[:-period], (period, 1), constant_values=True)
        differs[starts] = True
        edges = np.flatnonzero(differs[1:] != differs[:-1])  # the step before each run of repeats, and its last
        spans = edges[1::2] - edges[::2] + period
        long = np.flatnonzero(spans >= minimum_laps * period)
        episodes = np.searchsorted(starts, edges[2 * long], "right") - 1
        periodic[episodes[spans[long] >= lengths[episodes] / 2]] = True
    return periodic


def action_loop(actions: Array, rewards: Array, useful: Array, minimum_laps: int, longest: int) -> Loop | None:
    """A cycle of actions that fills half the episode and pays on nearly every lap. It needs no state to repeat."""
    for period in range(1, min(longest, len(actions) // minimum_laps) + 1):
        breaks = np.flatnonzero(np.r_[True, (actions[period:] != actions[:-period]) | useful[period:], True])
        widest = int(np.diff(breaks).argmax())
        start, laps = int(breaks[widest]), int(breaks[widest + 1] - breaks[widest] - 1) // period + 1
        if laps >= minimum_laps and laps * period >= len(actions) / 2:
            by_lap = rewards[start : start + laps * period].reshape(laps, period)
            pay = by_lap.sum(axis=1)
            if pay.sum() > 0 and np.mean(pay > _ROUNDING * np.abs(by_lap).sum(axis=1)) >= _MOST_LAPS:
                return Loop(start, start + laps * period, laps, float(pay.sum()))
    return None
