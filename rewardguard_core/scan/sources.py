"""Which of the tables that were found give a run its reward, and which its truth."""

import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from rewardguard_core.logs.table import Table, no_such_column
from rewardguard_core.scan import choosing
from rewardguard_core.verdict import Missing

# Where a run was logged in several ways, the earliest of these gives the reward.
_FULLEST_FIRST = ("Stable-Baselines3 monitor", "trainer_state.json", "RLlib results", "verl file log", "verl dump")
_LAST_RESORTS = ("TensorBoard", "verl console log", "TRL completions", "Stable-Baselines3 evaluations")


@dataclass(frozen=True)
class Choices:
    """What the user said; the rest is worked out."""

    proxy: str | None = None
    truth: str | None = None
    step: str | None = None
    truth_from: Path | None = None
    lower_is_better: bool = False


def reward_sources(tables: list[Table], choices: Choices, root: Path) -> list[tuple[Table, str]]:
    """One table for each run, with its reward's column."""
    if not any(not table.single_evaluation or choosing.step_column(table) for table in tables):
        raise Missing(one_evaluation(tables), root)
    found = [(table, name) for table in tables if (name := _reward_of(table, choices))]
    if not found:
        if choices.proxy:
            raise no_such_column(choices.proxy, tables)
        names = ", ".join(dict.fromkeys(name for table in tables for name in table.numeric_names()[:40]))
        raise Missing(
            f"no column looks like a reward; name it with --proxy, from: {names or 'no numeric column'}", root
        )

    def rank(table: Table) -> tuple[bool, bool, int]:
        order = [*_FULLEST_FIRST, None, *_LAST_RESORTS]
        held_out = choosing.is_held_out(os.path.relpath(table.path, root))
        return table.single_evaluation, held_out, order.index(table.format if table.format in order else None)

    best = min(rank(table) for table, _ in found)
    return [(table, name) for table, name in found if rank(table) == best]


def _reward_of(table: Table, choices: Choices) -> str | None:
    if name := table.find(choices.proxy) if choices.proxy else None if table.sum_of else choosing.reward_column(table):
        return name
    if table.sum_of and not choices.proxy:
        parts = [name for name in table.sum_of if name != (choices.truth and table.find(choices.truth))] or table.sum_of
        stacked = np.array([table.numbers(name) for name in parts])
        # A reward function returns None for a prompt that it does not apply to.
        table.columns["reward"] = np.where(np.isnan(stacked).all(axis=0), np.nan, np.nansum(stacked, axis=0))
        table.notes.append(f"No total is logged, so the reward was taken as {' + '.join(parts)}.")
        return "reward"
    return None


def one_evaluation(tables: list[Table]) -> str:
    means = [
        f"{name} {np.nanmean(table.numbers(name)):.3g}" for table in tables[:3] for name in table.numeric_names()[:12]
    ]
    return (
        f"is one evaluation, not a run ({tables[0].format}; means: {', '.join(means) or 'none'}). "
        "Put one for each checkpoint in folders named checkpoint-<step>, and give those to --truth-from"
    )


def truth_source(table: Table, others: list[Table], choices: Choices) -> tuple[Table, str] | None:
    """The truth in the reward's own table, or else in the nearest one."""

    def nearness(other: Table) -> tuple[bool, int]:
        return other is table, len(Path(os.path.commonpath([table.path.resolve(), other.path.resolve()])).parts)

    for other in sorted(
        (each for each in others if each.run in (table.run, None) or not table.run), key=nearness, reverse=True
    ):
        if (
            other is not table
            and not choices.truth_from
            and (other.format, other.path.name) == (table.format, table.path.name)
            and not choosing.is_held_out(other.path.parent.name)
        ):
            continue  # another seed's log
        if name := other.find(choices.truth) if choices.truth else choosing.success_column(other):
            return other, name
        if choices.truth_from and not choices.truth and len(only := choosing.truth_candidates(other, None)) == 1:
            return other, only[0]
    return None
