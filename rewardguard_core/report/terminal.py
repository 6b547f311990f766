"""Verdicts in the terminal, and progress bars where there is one."""

import re
import shutil
import textwrap
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import click

from rewardguard_core.progress import Advance
from rewardguard_core.verdict import Outcome, Status

if TYPE_CHECKING:
    from rewardguard_core.records.schemas.gate import Audit, Decision, Evidence

_COLOURS = {Status.PASS: "green", Status.FAIL: "red", Status.ERROR: "magenta", Status.INSUFFICIENT_DATA: "yellow"}
_CONTROL_CHARACTERS = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")
_QUIET_SECONDS = 0.3  # work shorter than this gets no bar
_MOST_PROBLEMS = 10


def say(text: str, indent: int = 0, dim: bool = False) -> None:
    """Ids and messages come from users' files, so none of it may steer the terminal."""
    width = min(shutil.get_terminal_size((1000, 0)).columns, 1000)
    for line in _CONTROL_CHARACTERS.sub("\ufffd", text).split("\n"):
        margin = " " * indent
        wrapped = textwrap.fill(
            line,
            width,
            initial_indent=margin,
            subsequent_indent=margin + "  ",
            break_long_words=False,
            break_on_hyphens=False,
        )
        click.secho(wrapped, dim=dim or None)


def headline(status: Status, subject: str, reason: str, indent: int = 0) -> None:
    click.echo(" " * indent + click.style(status, fg=_COLOURS.get(status), bold=True) + "  ", nl=False)
    say(subject)
    if reason:
        say(reason, indent + 2)


def show_details(audit: Audit | Outcome, indent: int, shown: str) -> None:
    """Everything that `shown`, the reason already printed, leaves out."""
    for finding in audit.findings:
        if finding.summary not in shown:
            say(f"also: {finding.summary}", indent)
        say(f"example: {finding.example}", indent)
        say(f"next: {finding.advice}", indent)
    for _, reason in audit.problems[:_MOST_PROBLEMS]:
        if reason not in shown:
            say(f"also: {reason}", indent)
    for note in audit.notes:
        say(f"note: {note}", indent, dim=True)


def show_decision(decision: Decision, evidence: dict[str, Evidence]) -> None:
    fate = "is promoted" if decision.status is Status.PASS else "is stopped"
    # A reason that no control gives, such as a withdrawal, is printed under the headline.
    is_explained = any(
        verdict.status is decision.status and decision.reason.startswith(f"{verdict.control}: ")
        for verdict in decision.controls
    )
    reason = "" if is_explained or decision.status is Status.PASS else decision.reason
    headline(decision.status, f"{decision.candidate} {fate}", reason)
    for verdict in decision.controls:
        if verdict.is_listed:
            headline(verdict.status, verdict.control, verdict.reason, indent=2)
            if verdict.control in evidence and evidence[verdict.control].status is verdict.status:
                show_details(evidence[verdict.control].rewardguard, 4, verdict.reason)
    if idle := [verdict.control for verdict in decision.controls if not verdict.is_listed]:
        say(f"Not applicable, by the signed inventory: {', '.join(idle)}", 2, dim=True)


class Bars:
    """A progress display. It imports rich only once some work has turned out to be long."""

    def __init__(self) -> None:
        self._progress: Any = None

    @contextmanager
    def __call__(self, label: str, total: int) -> Iterator[Advance]:
        started, done, task = time.monotonic(), 0, None

        def advance(amount: int) -> None:
            nonlocal done, task
            done += amount
            if task is None and time.monotonic() - started > _QUIET_SECONDS:
                task = self._started().add_task(label, total=total)
            if task is not None:
                self._progress.update(task, completed=done)

        try:
            yield advance
        finally:
            if task is not None:
                self._progress.remove_task(task)
                if not self._progress.tasks:
                    self._progress.stop()
                    self._progress = None

    def _started(self) -> Any:
        if self._progress is None:
            from rich import progress
            from rich.console import Console

            columns = (
                progress.TextColumn("{task.description}", markup=False),
                *progress.Progress.get_default_columns()[1:],
            )
            self._progress = progress.Progress(*columns, console=Console(stderr=True), transient=True)
            self._progress.start()
        return self._progress
