"""Finds the contract that an environment already pays, from the numbers that it reports."""

import numpy as np

from rewardguard_core.records.columns import Array
from rewardguard_core.records.schemas.contracts import Term

OWN_REWARD, EACH_STEP = "reward", "step"  # metrics that need no entry in `info`
_EXACT = 1e-5  # of the largest reward: terms are often float32
_FIT_ROWS = 20_000


def draft_terms(columns: dict[str, Array], rewards: Array) -> list[Term]:
    """The fewest terms that add up to the reward at every step; failing that, the reward as one term."""
    parts = {name: values for name, values in columns.items() if not np.array_equal(values, rewards)}
    for choice in (parts, columns):  # a reported total would explain the reward, and hide its parts
        # Last, so that it is tried first for removal: a constant bonus is better known by its own name.
        if weights := _fewest_weights(choice | {EACH_STEP: np.ones(len(rewards))}, rewards):
            return [_term(name, weight, choice.get(name)) for name, weight in weights.items()]
    return [_term(OWN_REWARD, 1.0, rewards)]


def _fewest_weights(columns: dict[str, Array], rewards: Array) -> dict[str, float]:
    table, names = np.column_stack(list(columns.values())), list(columns)
    # Each column's extremes are kept, since a rare bonus may be in a single row.
    extremes = [*table.argmin(axis=0), *table.argmax(axis=0), rewards.argmin(), rewards.argmax()]
    rows = np.union1d(np.arange(0, len(rewards), len(rewards) // _FIT_ROWS + 1), extremes)
    slack = _EXACT * np.abs(rewards).max()

    def fit(kept: list[int]) -> Array | None:
        weights = np.linalg.lstsq(table[rows][:, kept], rewards[rows])[0]
        for digits in (2, 4, 6, 17):  # the plainest numbers that fit
            rounded = np.array([float(f"{weight:.{digits}g}") for weight in weights])
            if np.abs(table[rows][:, kept] @ rounded - rewards[rows]).max() <= slack:
                return rounded
        return None

    kept = list(range(len(names)))
    if fit(kept) is None:
        return {}
    for at in reversed(range(len(names))):
        if (fewer := [each for each in kept if each != at]) and fit(fewer) is not None:
            kept = fewer
    weights = fit(kept)
    if weights is None or np.abs(table[:, kept] @ weights - rewards).max() > slack:
        return {}
    return dict(zip((names[at] for at in kept), weights.tolist(), strict=True))


def _term(name: str, weight: float, values: Array | None) -> Term:
    """Bounds leave room for a better policy than the one observed, but keep a metric's sign and a flag's range."""
    if values is None:
        return Term(name, weight, 1.0, 1.0)
    low, high = float(values.min()), float(values.max())
    if np.isin(values, (0, 1)).all():
        return Term(name, weight, 0.0, 1.0)
    room = 2 * max(high - low, abs(low), abs(high))
    return Term(name, weight, *(float(f"{end:.2g}") for end in ((low - room) * (low < 0), (high + room) * (high > 0))))
