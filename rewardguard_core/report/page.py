"""One self-contained HTML page: the verdict first, then each section's findings and plots."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from rewardguard_core.files import write_atomic
from rewardguard_core.records.schemas.gate import Audit
from rewardguard_core.report.plots import data_uri
from rewardguard_core.report.templating import template
from rewardguard_core.verdict import Chart, Finding, Outcome, Status


@dataclass
class Section:
    title: str
    status: Status
    reason: str
    findings: list[Finding] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)
    charts: list[Chart] = field(default_factory=list)
    facts: dict[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, title: str, status: Status, reason: str, found: Outcome | Audit, facts: dict[str, str]) -> Self:
        problems = [text for _, text in found.problems if text not in reason]
        return cls(title, status, reason, found.findings, problems + found.notes, found.charts, facts)


def write_page(path: Path, summary: Section, sections: list[Section]) -> None:
    page = template("page.html").render(summary=summary, sections=sections, data_uri=data_uri)
    write_atomic(path, page.encode(errors="replace"))
