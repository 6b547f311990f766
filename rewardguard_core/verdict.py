"""The vocabulary of every check: statuses, findings, and the refusals that bad input raises."""

import hashlib
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum
from pathlib import Path
from typing import Any, Literal

import msgspec

MOST_CASES = 5


class Status(StrEnum):
    """Declared from the gravest to the mildest."""

    FAIL = "FAIL"
    ERROR = "ERROR"
    INSUFFICIENT_DATA = "INSUFFICIENT_DATA"
    PASS = "PASS"
    NOT_APPLICABLE = "NOT_APPLICABLE"

    @property
    def exit_code(self) -> int:
        return {Status.FAIL: 1, Status.INSUFFICIENT_DATA: 3, Status.ERROR: 4}.get(self, 0)

    @property
    def passes(self) -> bool:
        return self in (Status.PASS, Status.NOT_APPLICABLE)

    @staticmethod
    def gravest(statuses: Iterable[Status]) -> Status:
        return min(statuses, key=list(Status).index)


class Refusal(Exception):
    """Input that cannot be trusted. The message names the file, the line and the cause."""

    status = Status.ERROR

    def __init__(self, cause: str, file: Path | str | None = None, line: int | None = None) -> None:
        place = "" if file is None else f"{file}: " if line is None else f"{file}, line {line}: "
        super().__init__(place + cause)


class Missing(Refusal):
    """Input that is absent or short, rather than wrong."""

    status = Status.INSUFFICIENT_DATA


class Finding(msgspec.Struct, kw_only=True):
    """One thing that is wrong. `count` anomalies of a kind make one finding."""

    rule: str
    summary: str
    example: str
    advice: str
    count: int = 1
    step: int | None = None
    size: float | None = None
    cases: list[str] = []  # the worst episodes or completions
    scope: str = ""  # distinguishes findings of one rule, such as an environment's or a scenario's name
    candidate_only: bool = False  # true if it is about this submission, and is no evidence against the weights

    @property
    def id(self) -> str:
        """Derived from `rule` and `scope`, so it is the same when the figures or the wording differ."""
        return hashlib.sha256(f"{self.rule}\0{self.scope}".encode(errors="replace")).hexdigest()[:12]

    def to_json_object(self) -> dict[str, Any]:
        """Return the fields and the id, for `--json` and webhooks."""
        return {"id": self.id, **msgspec.structs.asdict(self)}


class Overlay(msgspec.Struct, kw_only=True):
    """Points on a scale of their own, drawn over a chart."""

    label: str
    x: list[float]
    y: list[float]


class Chart(msgspec.Struct, kw_only=True):
    """The numbers behind a control's plot. They are evidence, so reused evidence can be drawn too."""

    title: str
    kind: Literal["line", "bar"]
    x_label: str
    y_label: str
    x: list[float | str]
    series: dict[str, list[float]]
    limits: dict[str, float] = {}  # levels
    marks: dict[str, float] = {}  # places along x
    overlay: Overlay | None = None


@dataclass
class Outcome:
    """What a check has established so far. It is filled as the check goes, so a late refusal hides nothing."""

    findings: list[Finding] = field(default_factory=list)
    problems: list[tuple[Status, str]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    facts: dict[str, Any] = field(default_factory=dict)  # the evidence's top-level fields
    rules_not_run: list[str] = field(default_factory=list)
    charts: list[Chart] = field(default_factory=list)
    data_time: datetime | None = None  # when the newest record judged was made
    published: bool = False  # judged by `aidefend.*` rules
    sandboxed: bool | None = None  # whether the model ran isolated; None if the check used no run of the model
    replaces_sha256: str | None = None  # the promoted model that the candidate was compared with
    conclusion: tuple[Status, str] = (Status.ERROR, "the check reached no conclusion")

    def conclude(self, reason: str, status: Status = Status.PASS) -> None:
        """Give the verdict that holds if there is neither a finding nor a problem."""
        self.conclusion = (status, reason)

    def lack(self, reason: str) -> None:
        self.problems.append((Status.INSUFFICIENT_DATA, reason))

    def defect(self, refusal: Refusal) -> None:
        """Report flawed records. Published rules call each flaw ERROR and stop; ours go on to the findings."""
        if self.published:
            raise Refusal(str(refusal))
        self.problems.append((refusal.status, str(refusal)))

    @contextmanager
    def catching(self) -> Iterator[None]:
        """Turn whatever goes wrong inside into a problem: no input may end in a traceback, or in a pass."""
        try:
            yield
        except Exception as error:
            self.problems.append(explain(error))

    @property
    def status(self) -> Status:
        return self._verdict()[0]

    @property
    def reason(self) -> str:
        return self._verdict()[1]

    def _verdict(self) -> tuple[Status, str]:
        verdicts = [(Status.FAIL, finding.summary) for finding in self.findings] + self.problems or [self.conclusion]
        status = Status.gravest(status for status, _ in verdicts)
        first, *others = (reason for kind, reason in verdicts if kind is status)
        return status, re.sub(r" \(and \d+ more\)$", "", first) + f" (and {len(others)} more)" if others else first


def explain(error: Exception) -> tuple[Status, str]:
    if isinstance(error, Refusal):
        return error.status, str(error)
    if isinstance(error, FileNotFoundError):
        return Status.INSUFFICIENT_DATA, f"{error.filename}: the file is missing"
    if isinstance(error, OSError) and error.filename:
        return Status.ERROR, f"{error.filename}: {error.strerror}"
    return Status.ERROR, f"{type(error).__name__}: {error}"
