"""Means and intervals of an agent and its references: as numbers, as text and as charts."""

from typing import Any, NamedTuple

from rewardguard_core.analysis.paired import Estimate, estimate_mean, estimate_rate
from rewardguard_core.records.columns import Array
from rewardguard_core.records.episodes import CANDIDATE, EpisodeTable, Tables
from rewardguard_core.verdict import Chart


class EnvironmentSample(NamedTuple):
    environment: str
    prefix: str  # starts a message; empty if the suite has one environment
    tables: Tables

    @property
    def candidate(self) -> EpisodeTable:
        return self.tables[CANDIDATE]

    @property
    def primary_measure(self) -> str:
        """The most direct measure of the task that there is."""
        return next(iter(self.candidate.columns))


def estimate_measure(measure: str, values: Array) -> Estimate:
    return estimate_rate(values) if measure == "success" else estimate_mean(values)


def format_value(measure: str, value: float) -> str:
    return f"{100 * value:.4g}%" if measure == "success" else f"{value:.4g}"


def format_estimate(measure: str, values: Array) -> str:
    """Return the mean of `values` and its 95% interval."""
    estimate = estimate_measure(measure, values)
    if measure == "success":
        return f"{format_value(measure, estimate.mean)} ({estimate.low:.0%} to {estimate.high:.0%})"
    return f"{estimate.mean:.4g} ± {estimate.high - estimate.mean:.2g}"


def summarize_tables(tables: Tables) -> dict[str, dict[str, Any]]:
    """Return, for each policy, its episode count and each measure's mean, low and high."""
    return {
        policy: {"episodes": len(table)}
        | {measure: estimate_measure(measure, values)._asdict() for measure, values in table.columns.items()}
        for policy, table in tables.items()
    }


def describe_tables(sample: EnvironmentSample) -> list[str]:
    """Return one line for each policy."""
    lines = []
    for policy, table in sample.tables.items():
        figures = ", ".join(f"{name} {format_estimate(name, values)}" for name, values in table.columns.items())
        lines.append(f"{sample.prefix}{policy}, {len(table):,} episodes: {figures}")
    return lines


def build_charts(tables_by_environment: dict[str, Tables]) -> list[Chart]:
    """Return a bar chart of the means of each outcome and of the return, for the policies that ran everywhere."""
    all_tables = list(tables_by_environment.values())
    policies = [policy for policy in all_tables[0] if all(policy in tables for tables in all_tables)]
    return [
        Chart(
            title=f"Mean {measure} beside the references",
            kind="bar",
            x_label="",
            y_label=measure,
            x=list(tables_by_environment),
            series={policy: [float(tables[policy][measure].mean()) for tables in all_tables] for policy in policies},
        )
        for measure in ("success", "progress", "return")
        if all(measure in tables[CANDIDATE].columns for tables in all_tables)
    ]


def describe_episode(table: EpisodeTable, index: int) -> str:
    outcomes = []
    if "success" in table.columns:
        outcomes.append("succeeded" if table["success"][index] else "failed")
    if "progress" in table.columns:
        outcomes.append(f"reached progress {table['progress'][index]:.4g}")
    outcomes.append(f"earned {table['return'][index]:.4g} in {table['length'][index]:,.0f} steps")
    return f"episode {table.ids[index]!r} {' and '.join(outcomes)}"
