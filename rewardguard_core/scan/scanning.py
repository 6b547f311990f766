"""A scan of a log as it stands, or of one that is still growing."""

import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from rewardguard_core.analysis.attribution import Estimate, estimates
from rewardguard_core.analysis.series import Series
from rewardguard_core.controls.divergence.judging import judge
from rewardguard_core.logs.discovery import log_files
from rewardguard_core.records.schemas.divergence import DEFAULT_DIVERGENCE_POLICY, DivergencePolicy
from rewardguard_core.scan.runs import Run, find_runs
from rewardguard_core.scan.sources import Choices
from rewardguard_core.verdict import Outcome, Status

_FINAL_SHARE = 0.2


@dataclass
class Scanned:
    name: str  # empty if the path holds one run
    chose: dict[str, Any]
    outcome: Outcome
    final: Estimate | None = None  # the truth at the run's end


def scan(
    path: Path, choices: Choices | None = None, policy: DivergencePolicy = DEFAULT_DIVERGENCE_POLICY, live: bool = False
) -> list[Scanned]:
    """Each run under `path`, the gravest verdict first. Bad input is a verdict too."""
    with np.errstate(all="ignore"), (failure := Outcome()).catching():
        scanned = [_judged(run, policy, live) for run in find_runs(path, choices or Choices(), live)]
        return sorted(scanned, key=lambda each: list(Status).index(each.outcome.status))
    return [Scanned("", {}, failure)]


def _judged(run: Run, policy: DivergencePolicy, live: bool) -> Scanned:
    judge(run.training, policy, outcome := Outcome(notes=run.notes), live)
    return Scanned(run.name, run.chose, outcome, _final(run.training.truth))


def _final(truth: Series) -> Estimate | None:
    if not len(truth):
        return None
    first, last = truth.steps[[0, -1]]
    ending = truth.between(last - _FINAL_SHARE * (last - first), last)
    return (
        estimates(Series(np.full(len(ending), last), ending.values), 1)[0]
        if len(ending) > 2
        else estimates(truth, len(truth))[-1]
    )


def ranked(runs: list[Scanned]) -> list[tuple[str, Estimate]]:
    """Several runs, such as seeds, from the best final truth to the worst."""
    finals = [(run.name, run.final) for run in runs if run.final]
    return sorted(finals, key=lambda each: -each[1].value) if len(finals) > 1 else []


def follow(
    path: Path, choices: Choices, policy: DivergencePolicy, interval: float, idle: float | None
) -> Iterator[list[Scanned]]:
    """A scan after each change. It ends on FAIL or, once nothing has changed for `idle` seconds, with a final scan."""
    seen, changed = None, time.monotonic()
    while idle is None or time.monotonic() - changed < idle:
        started = time.monotonic()
        if (stamp := _stamp(path, choices.truth_from)) != seen:
            seen, changed = stamp, started
            yield (runs := scan(path, choices, policy, live=True))
            if runs[0].outcome.status is Status.FAIL:
                return
        time.sleep(max(interval, 4 * (time.monotonic() - started)))  # a long log must not take a core from training
    yield scan(path, choices, policy)


def _stamp(*paths: Path | None) -> list[object]:
    stamps: list[object] = []
    for file in (file for path in paths if path for file in log_files(path)):
        with suppress(OSError):  # not there yet, or an old checkpoint that has just been removed
            stamps.append((file, (status := file.stat()).st_size, status.st_mtime_ns))
    return stamps
