"""A scan for people: short in the terminal, and in full as a page."""

from pathlib import Path

from rewardguard_core.controls.divergence.judging import in_words
from rewardguard_core.report import terminal
from rewardguard_core.scan.scanning import Scanned, ranked


def reason_of(runs: list[Scanned]) -> str:
    first = runs[0]
    alike = sum(run.outcome.status is first.outcome.status for run in runs)
    return f"{alike} of {len(runs)} runs; in {first.name}, {first.outcome.reason}" if runs[1:] else first.outcome.reason


def _chosen(run: Scanned) -> dict[str, str]:
    named = {name: run.chose.get(name) for name in ("format", "step", "proxy", "truth", "truth_file")}
    others = [name for name in run.chose.get("truth_candidates", ()) if name != named["truth"]]
    named["other candidates for truth"] = ", ".join(others[:12]) if named["truth"] else None
    return {name.replace("_", " "): value for name, value in named.items() if value}


def _ranking(runs: list[Scanned]) -> dict[str, str]:
    return {f"{place}. {name}": in_words(final) for place, (name, final) in enumerate(ranked(runs), 1)}


def show_scan(path: Path, runs: list[Scanned], page: Path | None) -> None:
    for run in runs:
        terminal.headline(run.outcome.status, run.name or str(path), run.outcome.reason)
        terminal.show_details(run.outcome, 2, run.outcome.reason)
        if chosen := _chosen(run):
            terminal.say("; ".join(f"{name}: {value}" for name, value in chosen.items()), 2, dim=True)
    if ranking := _ranking(runs):
        terminal.say("By final truth, with 95% intervals:")
        terminal.say("\n".join(f"{name}: {value}" for name, value in ranking.items()), 2)
    if page:
        terminal.say(f"The report is in {page}")


def write_scan_page(page: Path, path: Path, runs: list[Scanned]) -> None:
    from rewardguard_core.report.page import Section, write_page  # Jinja is slow to import

    sections = [Section.of(run.name, run.outcome.status, run.outcome.reason, run.outcome, _chosen(run)) for run in runs]
    write_page(
        page, Section(path.name or str(path), runs[0].outcome.status, reason_of(runs), facts=_ranking(runs)), sections
    )
