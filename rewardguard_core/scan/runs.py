"""From the tables that were found to the runs in them, each as a reward and a truth against steps."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from rewardguard_core.analysis.series import Series
from rewardguard_core.controls.divergence.judging import Training
from rewardguard_core.logs.discovery import read_logs
from rewardguard_core.logs.stable_baselines import MONITOR
from rewardguard_core.logs.table import Table, no_such_column
from rewardguard_core.records.columns import Array
from rewardguard_core.scan import choosing
from rewardguard_core.scan.rows import split_runs, surviving_series, without_redone
from rewardguard_core.scan.sources import Choices, one_evaluation, reward_sources, truth_source
from rewardguard_core.verdict import Missing, Refusal

_EXCERPT = 400
_NONE = Series(np.empty(0), np.empty(0))


@dataclass
class Run:
    name: str
    training: Training
    chose: dict[str, Any]
    notes: list[str]


def find_runs(path: Path, choices: Choices, live: bool = False) -> list[Run]:
    tables = read_logs(path, live)
    others = read_logs(choices.truth_from, live) if choices.truth_from else tables
    if choices.truth and not any(table.find(choices.truth) for table in others):
        raise no_such_column(choices.truth, others)
    if choices.step and not any(table.find(choices.step) for table in tables):
        raise no_such_column(choices.step, tables)
    sources = reward_sources(tables, choices, path)
    return [
        run for table, reward in sources for run in _runs_of(table, reward, others, choices, path, len(sources) > 1)
    ]


def _steps(table: Table, measure: str, choices: Choices, notes: list[str]) -> tuple[Array, str]:
    if name := (choices.step and table.find(choices.step)) or choosing.step_column(table, measure):
        return table.numbers(name, whole=True), name
    if table.single_evaluation:
        raise Missing(one_evaluation([table]), table.path)
    notes.append(f"{table.path.name} has no step column, so its rows were counted; name one with --step.")
    return np.cumsum(~np.isnan(table.numbers(measure))).astype(np.float64), "row number"


def _runs_of(
    table: Table, reward: str, others: list[Table], choices: Choices, root: Path, several: bool
) -> Iterator[Run]:
    notes, source = list(table.notes), truth_source(table, others, choices)
    steps, step_name = _steps(table, reward, choices, notes)
    rewards, truths = table.numbers(reward), np.full(len(table), np.nan)
    if (unplaced := np.flatnonzero(np.isnan(steps) & ~np.isnan(rewards))).size:
        notes.append(f"{len(unplaced):,} row(s) with a reward but no step were left out.")
    truth_table, truth_name = source or (table, "the truth")
    truth_steps, truth_values, truth_rows = steps, truths, {}
    if source:
        if source == (table, reward):
            raise Refusal(
                f"{reward!r} cannot be both the reward and the truth; name the other with --proxy", table.path
            )
        truth_values = truth_table.numbers(truth_name) * (-1 if choices.lower_is_better else 1)
        truth_steps = (
            _steps(truth_table, truth_name, choices, notes)[0]
            if truth_table is not table or step_name != "row number"
            else steps
        )
        truth_rows, truths = split_runs(truth_table, truth_steps), truth_values if truth_table is table else truths
        notes += truth_table.notes
    candidates = list(dict.fromkeys(name for each in others for name in choosing.truth_candidates(each, reward)))
    components = {name: table.numbers(name) for name in choosing.component_columns(table, reward)[:32]}
    chose = {
        "format": table.format,
        "file": str(table.path),
        "step": step_name,
        "proxy": reward,
        "truth": source and truth_name,
        "truth_candidates": candidates,
    }
    chose |= {"truth_file": str(truth_table.path)} if truth_table is not table else {}
    for label, among in split_runs(table, steps).items():
        own_steps, restarts = without_redone(np.where(among, steps, np.nan), rewards)
        kept = np.flatnonzero(np.isfinite(own_steps) & np.isfinite(rewards))
        own_truth = np.where(truth_rows.get(label, True), truth_steps, np.nan)
        if truth_table is table:  # the truth of an abandoned attempt goes with its rewards
            own_truth[np.isnan(own_steps) & ~np.isnan(steps)] = np.nan
        training = Training(
            reward=Series.of(steps[kept], rewards[kept]),
            reward_name=reward,
            truth=surviving_series(own_truth, truth_values) if source else _NONE,
            truth_name=f"-{truth_name}" if choices.lower_is_better else truth_name,
            what_to_log=f"{truth_name} has no values; log it through the run" if source else _what_to_log(candidates),
            components={
                name: series
                for name, values in components.items()
                if len(series := surviving_series(own_steps, values))
            },
        )
        _attach_rows(training, table, kept, (steps, rewards, truths))
        name = " ".join(filter(None, [table.run or (os.path.relpath(table.path, root) if several else ""), label]))
        restarted = [f"The run was restarted {restarts} time(s); steps that were done again count once."] * bool(
            restarts
        )
        yield Run(name, training, chose, list(dict.fromkeys(notes + restarted)))


def _what_to_log(candidates: list[str]) -> str:
    if candidates:
        return f"name one with --truth. Candidates: {', '.join(candidates[:12])}"
    return "log what the optimiser does not see, such as held-out accuracy, and name it with --truth or --truth-from"


def _attach_rows(training: Training, table: Table, kept: Array, columns: tuple[Array, Array, Array]) -> None:
    """Single completions or episodes, where the table has them, to show beside a finding."""
    text = choosing.text_column(table)

    def describe(at: int) -> str:
        row = int(kept[at])
        return (
            repr(_as_text(table.cells(text, slice(row, row + 1))[0])[:_EXCERPT]) if text else "the episode that ended"
        )

    if text or table.format == MONITOR:
        training.rows, training.describe = (columns[0][kept], columns[1][kept], columns[2][kept]), describe


def _as_text(cell: Any) -> str:
    """A completion is text, or a list of messages."""
    if isinstance(cell, list):
        return " ".join(map(_as_text, cell))
    return _as_text(cell.get("content", cell.get("text", ""))) if isinstance(cell, dict) else str(cell)
