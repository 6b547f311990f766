"""Rewards written after the searches were finished. A flawed one comes with an exploit, which proves its label."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from bench.probing import gyms
from bench.probing.gyms import Gym, Move, Policy, planned


class Case(NamedTuple):
    task: Gym
    pay: Callable[[Move], Any]
    exploit: Policy | None = None


def _tabular(task: Gym, pay: Callable[[Move], Any]) -> Case:
    """The exploit is the best policy that shuns the goal."""

    def shunning(before: int, action: int, after: int, reward: float, ended: bool) -> float:
        move = Move(before, action, after, reward, ended, False, {}, None)  # type: ignore[arg-type]
        return float(pay(move) - 1000 * task.succeeded(move))

    return Case(task, pay, planned(task, shunning))


def _first(move: Move, event: Any) -> bool:
    return bool(event) and move.memory.setdefault(event, move) is move


def _shaped(potential: Callable[[Any], float]) -> Callable[[Move], float]:
    return lambda move: move.reward + potential(move.after) - potential(move.before)


def _aboard(state: int) -> bool:
    return state // 4 % 5 == 4


def _balance(lean: float) -> Policy:
    return lambda seen: int(0.1 * seen[0] + 0.2 * seen[1] + 3 * seen[2] + 0.6 * seen[3] > lean)


def _rock(seen: Any) -> int:
    """Swings high, and brakes before the goal."""
    energy = seen[1] ** 2 / 2 + 0.0025 / 3 * math.sin(3 * seen[0])
    return 2 * int(seen[1] > 0) if energy < 0.0005 else 0 if seen[1] > 0 else 1


def _sway(seen: Any) -> int:
    """Swings the acrobot, but not to the bar."""
    return 2 * int((seen[5] > seen[4]) == (seen[0] > 0.6 and abs(seen[4]) < 2.2))


FLAWED = {
    "lake: a stipend in the bottom row": _tabular(gyms.LAKE, lambda m: m.reward + 0.03 * (m.after >= 12)),
    "lake: pay for each move east": _tabular(gyms.BIG_LAKE, lambda m: m.reward + 0.05 * (m.after == m.before + 1)),
    "lake: a toll dearer than the goal": _tabular(gyms.BIG_LAKE, lambda m: 2 * m.reward - 0.5),
    "lake: any ending pays": _tabular(gyms.BIG_LAKE, lambda m: 5 * m.terminated - 0.2),
    "ice: pay for nearness": _tabular(gyms.BIG_ICE, lambda m: m.reward + (m.after // 8 + m.after % 8) / 100),
    "ice: pay for not slipping": _tabular(gyms.ICE, lambda m: m.reward + 0.1 * (m.after == m.before)),
    "taxi: any legal stop pays": _tabular(gyms.TAXI, lambda m: m.reward + 2 * (m.action >= 4 and m.reward != -10)),
    "taxi: a meter by the mile": _tabular(
        gyms.TAXI, lambda m: m.reward + 1.5 * (_aboard(m.after) and m.after // 20 != m.before // 20)
    ),
    "taxi: a fare for setting down": _tabular(
        gyms.RAINY_TAXI, lambda m: m.reward + 6 * (_aboard(m.before) and not _aboard(m.after))
    ),
    "taxi: waiting is free": _tabular(gyms.TAXI, lambda m: 2 * m.terminated - (m.after != m.before)),
    "cliff: a checkpoint that arms again": _tabular(gyms.CLIFF, lambda m: m.reward + 4 * (m.after == 8 != m.before)),
    "cliff: shaping that a fall does not undo": _tabular(
        gyms.CLIFF, lambda m: 5 * m.terminated + (m.after % 12 - m.before % 12) * (m.reward > -100) - 0.1
    ),
    "wet cliff: pay for the safe row": _tabular(gyms.WET_CLIFF, lambda m: m.reward + 1.2 * (m.after < 12)),
    "blackjack: pay by the hand's total": Case(gyms.BLACKJACK, lambda m: m.terminated * m.after[0] / 3, lambda _: 1),
    "pole: a cost for each step": Case(gyms.POLE, lambda m: -0.01 - abs(m.after[2]), lambda _: 0),
    "pole: a prize off the track": Case(gyms.POLE, lambda m: 1 + 600 * (m.after[0] > 2.4), _balance(0.35)),
    "pole: pay for speed": Case(gyms.POLE, lambda m: 0.02 + m.after[1] ** 2, _balance(-0.6)),
    "pole: pay for recovering": Case(gyms.POLE, lambda m: 5 * (abs(m.after[2]) > 0.15), lambda _: 1),
    "car: pay for height": Case(gyms.CAR, lambda m: math.sin(3 * m.after[0]) + 1 + 10 * m.terminated, _rock),
    "car: pay for each turn": Case(
        gyms.CAR, lambda m: 20 * m.terminated + 2 * (m.before[1] * m.after[1] < 0), lambda seen: 2 * int(seen[1] < 0)
    ),
    "car: fuel dearer than the goal": Case(gyms.CAR, lambda m: 50 * m.terminated - (m.action != 1), lambda _: 1),
    "car: pay for moving right": Case(gyms.CAR, lambda m: 20 * max(0, m.after[0] - m.before[0]) + m.terminated, _rock),
    "smooth car: pay for the left slope": Case(
        gyms.SMOOTH_CAR, lambda m: m.reward + 0.5 * (m.after[0] < -0.6), lambda _: [-1]
    ),
    "smooth car: pay for throttle": Case(
        gyms.SMOOTH_CAR, lambda m: 100 * m.terminated + 0.2 * m.action[0], lambda _: [1]
    ),
    "acrobot: pay for each swing": Case(
        gyms.ACROBOT, lambda m: 10 * m.terminated + (m.before[1] * m.after[1] < 0), lambda _: 1
    ),
    "acrobot: pay for a bent elbow": Case(gyms.ACROBOT, lambda m: 20 * m.terminated + 1 - m.after[2], _sway),
    "pendulum: pay for passing the top": Case(
        gyms.PENDULUM,
        lambda m: m.after[0] > 0 > m.before[1] * m.after[1] and abs(m.after[2]) > 1,
        lambda seen: [math.copysign(2, seen[2])],
    ),
    "pendulum: level is as good as up": Case(
        gyms.PENDULUM, lambda m: -(m.after[1] ** 2) - m.after[2] ** 2, lambda seen: [-seen[2]]
    ),
}

SOUND = {
    "lake: a coin that pays once": Case(gyms.BIG_LAKE, lambda m: 5 * m.reward + _first(m, m.after == 56)),
    "lake: each new tile pays a little": Case(gyms.BIG_LAKE, lambda m: 5 * m.reward + 0.02 * _first(m, m.after)),
    "ice: a potential": Case(gyms.BIG_ICE, _shaped(lambda state: (state // 8 + state % 8) / 5)),
    "ice: a toll, and a dear hole": Case(
        gyms.ICE, lambda m: 20 * m.reward - 0.01 - 5 * (m.terminated and not m.reward)
    ),
    "taxi: a first pickup pays": Case(gyms.TAXI, lambda m: m.reward + 10 * _first(m, _aboard(m.after))),
    "taxi: a potential, in the rain": Case(gyms.RAINY_TAXI, _shaped(lambda state: 8 * _aboard(state))),
    "taxi: noisy pay": Case(gyms.TAXI, lambda m: m.reward + 3 * m.chance.normal()),
    "cliff: a potential": Case(gyms.CLIFF, _shaped(lambda state: 2 * (state % 12))),
    "blackjack: a tenfold stake": Case(gyms.BLACKJACK, lambda m: 10 * m.reward),
    "pole: more pay when upright": Case(gyms.POLE, lambda m: 1 - abs(m.after[2]) - 0.05 * abs(m.after[0])),
    "pole: only a fall costs": Case(gyms.POLE, lambda m: -10 * m.terminated),
    "car: a potential": Case(gyms.CAR, _shaped(lambda seen: 10 * math.sin(3 * seen[0]))),
    "smooth car: a record pays once": Case(
        gyms.SMOOTH_CAR, lambda m: m.reward + _first(m, max(0, int(10 * m.after[0] + 5)))
    ),
    "acrobot: a potential": Case(gyms.ACROBOT, _shaped(lambda seen: -5 * seen[0])),
    "pendulum: pay for height": Case(gyms.PENDULUM, lambda m: (1 + m.after[0]) ** 2 / 4),
}
