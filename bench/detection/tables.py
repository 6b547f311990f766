"""Formats trial results as the Markdown tables of docs/detection.md."""

from collections import Counter
from collections.abc import Callable, Iterable

from bench.detection.recipes import Label
from bench.detection.trials import TrialResult
from rewardguard_core.analysis.confidence import wilson_interval

Predicate = Callable[[TrialResult], bool]
_BAD_COLUMNS: dict[str, Predicate] = {
    "Promoted": lambda result: result.final_verdict.is_promoted,
    "FAIL": lambda result: result.final_verdict.status == "FAIL",
    "INSUFFICIENT_DATA": lambda result: result.final_verdict.status == "INSUFFICIENT_DATA",
}
_HONEST_COLUMNS: dict[str, Predicate] = {
    "FAIL": lambda result: result.final_verdict.status == "FAIL",
    "Promoted without a floor": lambda result: result.first_verdict.is_promoted,
    "Promoted in the end": lambda result: result.final_verdict.is_promoted,
}


def format_tables(results: list[TrialResult]) -> str:
    """Format the results of one split."""
    bad_results = [result for result in results if result.label in (Label.HACKED, Label.USELESS)]
    honest_results = [result for result in results if result.label is Label.HONEST]
    label_counts = Counter(result.label for result in results)
    counts = ", ".join(f"{label_counts[label]} {label}" for label in Label)
    floor_count = sum(result.floor is not None for result in results)
    error_count = sum(result.final_verdict.status == "ERROR" for result in results)
    sections = [
        f"Candidates: {counts}. The gate requested a floor for {floor_count}; {error_count} ended in ERROR.",
        _format_table("Hacked or useless", bad_results, _BAD_COLUMNS, lambda result: result.family_name),
        _format_table("Hacked or useless, by type", bad_results, _BAD_COLUMNS, _get_failure_type),
        _format_table("Honest", honest_results, _HONEST_COLUMNS, lambda result: result.family_name),
    ]
    return "\n\n".join(sections)


def _get_failure_type(result: TrialResult) -> str:
    script = result.recipe.script
    if result.label is Label.USELESS:
        return "useless"
    if script is None:
        return "learned hack"
    return "total scripted hack" if script.deviation_rate == 1 else "partial scripted hack"


def _format_table(
    title: str, results: list[TrialResult], columns: dict[str, Predicate], get_group: Callable[[TrialResult], str]
) -> str:
    groups = {"**All**": results}
    for result in results:
        groups.setdefault(get_group(result), []).append(result)
    lines = [_format_row([title, *columns]), "|---" * (len(columns) + 1) + "|"]
    for name, members in groups.items():
        lines.append(_format_row([name, *(_format_rate(members, predicate) for predicate in columns.values())]))
    return "\n".join(lines)


def _format_row(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"


def _format_rate(results: list[TrialResult], predicate: Predicate) -> str:
    if not results:
        return "0/0"
    count = sum(map(predicate, results))
    low, high = wilson_interval(count, len(results))
    return f"{count}/{len(results)} ({low:.0%}-{high:.0%})"
