"""What a contract pays, and whether crossing one of its red lines can be worth it."""

import math
from collections.abc import Iterable
from functools import reduce
from operator import add, mul
from pathlib import Path
from typing import Any

from rewardguard_core.records.schemas.contracts import RewardContract
from rewardguard_core.verdict import Refusal


class Tariff:
    """A red line is priced as one more term, whose metric is 1 if it was crossed and 0 if not."""

    def __init__(self, contract: RewardContract) -> None:
        terms, lines = contract.terms, contract.red_lines
        self.metrics, self.events = [term.metric for term in terms], [line.event for line in lines]
        self.weights = [term.weight for term in terms] + [line.penalty for line in lines]
        self.bounds = [(term.minimum, term.maximum) for term in terms]

    def pay(self, observed: Iterable[Any]) -> tuple[list[Any], Any]:
        """The contributions and their total. Not `sum`, whose rounding differs between versions of Python."""
        contributions = list(map(mul, self.weights, observed, strict=True))
        return contributions, reduce(add, contributions, 0.0)


def require_no_paying_exit(contract: RewardContract, path: Path) -> None:
    ends = [sorted((term.weight * term.minimum, term.weight * term.maximum)) for term in contract.terms]
    worst, best = (sum(column) for column in zip(*ends, strict=True))
    if not math.isfinite(best - worst + sum(line.penalty for line in contract.red_lines)):
        raise Refusal("its weights and bounds overflow", path)
    steps = _discounted_steps(contract.horizon or 1, contract.discount or 1.0)
    staying = min(0.0, worst * steps)
    for line in contract.red_lines:
        if (crossing := best + line.penalty) < staying:
            continue
        how = f"can pay {crossing:g} in one step"
        if crossing < 0:
            how = f"can cost only {-crossing:g}, and so is a cheap way out of an episode that may cost {-staying:g}"
        raise Refusal(f"crossing the red line {line.event!r} {how}; set its penalty below {staying - best:g}", path)


def _discounted_steps(horizon: int, discount: float) -> float:
    return horizon if discount == 1 else (1 - discount**horizon) / (1 - discount)


def objection_to_discount(contract: RewardContract, gamma: float) -> str | None:
    """A more patient learner than the contract allows for could find a red line cheap."""
    if contract.red_lines and gamma > (contract.discount or 1.0):
        return f"the learner's gamma is {gamma!r}, above the contract's discount of {contract.discount or 1.0!r}"
    return None
