"""What a table's rows mean: several runs side by side, or one run that was restarted."""

import numpy as np

from rewardguard_core.analysis.series import Series
from rewardguard_core.logs.table import Table
from rewardguard_core.records.columns import Array
from rewardguard_core.scan import choosing

_MOST_RUNS_IN_TABLE = 64


def split_runs(table: Table, steps: Array) -> dict[str, Array]:
    """The rows of each seed or run, if a column tells them apart."""
    if name := choosing.run_column(table):
        labels, codes = np.unique([str(cell).strip() for cell in table.cells(name)], return_inverse=True)
        rows = {f"{name} {label}": codes == at for at, label in enumerate(labels[: _MOST_RUNS_IN_TABLE + 1])}
        rows = {label: among for label, among in rows.items() if np.isfinite(steps[among]).any()}
        firsts, lasts = ([pick(steps[among]) for among in rows.values()] for pick in (np.nanmin, np.nanmax))
        if 1 < len(rows) <= _MOST_RUNS_IN_TABLE and max(firsts) < min(
            lasts
        ):  # not one run that was resumed under new ids
            return rows
    return {"": np.ones(len(table), bool)}


def without_redone(steps: Array, values: Array) -> tuple[Array, int]:
    """The steps, NaN for each row that was done again after a restart that `values` shows; and how many there were."""
    rows = np.flatnonzero(np.isfinite(steps) & np.isfinite(values))
    restarts = rows[1:][np.diff(steps[rows]) < 0]
    if not len(restarts) or len(restarts) > max(3, len(rows) // 20) or len(np.unique(steps[rows])) == len(rows):
        return steps, 0  # in order, or only sorted by something else
    resumed_at = np.full(len(steps), np.inf)
    resumed_at[restarts - 1] = steps[restarts]
    return np.where(steps < np.minimum.accumulate(resumed_at[::-1])[::-1], steps, np.nan), len(restarts)


def surviving_series(steps: Array, values: Array) -> Series:
    return Series.of(without_redone(steps, values)[0], values)
