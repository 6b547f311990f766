"""What every command has in common: `--json`, the exit status, and no traceback."""

import functools
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import click
import msgspec

from rewardguard_core import progress
from rewardguard_core.verdict import Outcome, Status, explain


@dataclass
class Result:
    status: Status
    reason: str
    details: dict[str, Any] = field(default_factory=dict)  # for --json
    show: Callable[[], None] | None = None  # for people; by default, the reason


def reporting(command: Callable[..., Result]) -> Callable[..., None]:
    @click.option("--json", "as_json", is_flag=True, help="Print one JSON object, with status and reason.")
    @functools.wraps(command)
    def run(as_json: bool, **arguments: Any) -> None:
        from rewardguard_core.report import terminal
        from rewardguard_core.workspace import Workspace

        if sys.stderr.isatty():
            progress.display.set(terminal.Bars())
        try:
            result = command(**arguments)
        except KeyboardInterrupt:  # click would exit with 1, which means FAIL
            result = Result(Status.ERROR, "interrupted")
        except click.UsageError:
            raise
        except Exception as error:
            status, reason = explain(error)
            result = Result(status, Workspace.at().shorten(reason))
        if as_json:
            reason = result.reason.encode(errors="replace").decode()  # a file's name need not be Unicode
            answer = {"status": result.status, "reason": reason, **result.details}
            if "findings" in answer:
                answer["findings"] = [finding.to_json_object() for finding in answer["findings"]]
            click.echo(msgspec.json.encode(answer))
        elif result.show:
            result.show()
        elif result.status.passes:
            terminal.say(result.reason)
        else:
            terminal.headline(result.status, click.get_current_context().command_path, result.reason)
        sys.exit(result.status.exit_code)

    return run


def shown(outcome: Outcome, subject: str, details: dict[str, Any] | None = None) -> Result:
    """A verdict that is not kept as evidence."""
    from rewardguard_core.report import terminal

    def show() -> None:
        terminal.headline(outcome.status, subject, outcome.reason)
        terminal.show_details(outcome, 2, outcome.reason)

    found = {"findings": outcome.findings, "notes": outcome.notes}
    return Result(outcome.status, outcome.reason, found | (details or {}), show)


def place_of(spec: str) -> tuple[Path, str]:
    file, _, name = spec.rpartition(":")
    if not (file and name):
        raise click.UsageError(f"Write {spec!r} as FILE.py:function.")
    return Path(file), name


def wants_json() -> bool:
    return bool(click.get_current_context().params["as_json"])
