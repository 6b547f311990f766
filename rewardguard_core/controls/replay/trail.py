"""One process's receipts, held against their episode manifest."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from msgspec.structs import astuple

from rewardguard_core.controls.replay.tally import Tally
from rewardguard_core.records.columns import Array
from rewardguard_core.records.inputs import Signed
from rewardguard_core.records.kinds import TrailFiles
from rewardguard_core.records.reader import Records
from rewardguard_core.records.receipts import Joined, Process, closings_of
from rewardguard_core.records.runs import read_attachment
from rewardguard_core.records.schemas.runs import WindowLink


@dataclass
class Trail:
    """Rows are sorted by episode, and within one by their order in the files."""

    process: Process
    receipts: Joined
    openings: Joined
    rows: Array  # each row's position in `receipts`
    starts: Array  # each episode's first row, then the count of rows
    opened: Array  # each episode's position in `openings`

    def __getitem__(self, name: str) -> Array:
        return self.receipts[name] if self._as_written else self.receipts[name][self.rows]

    @cached_property
    def _as_written(self) -> bool:
        """As with one environment to a process. Then no column need be copied."""
        return len(self.rows) == self.receipts.count and bool((np.diff(self.rows) > 0).all())

    @property
    def is_judged(self) -> Array:
        """For each row, whether it precedes the candidate's step."""
        return self.rows < round(self.process.judged_fraction * self.receipts.count)

    @property
    def lengths(self) -> Array:
        return np.diff(self.starts)

    @property
    def last_rows(self) -> Array:
        return self.starts[1:] - 1

    def of_episodes(self, name: str) -> Array:
        values: Array = self.openings[name][self.opened]
        return values

    def spread(self, by_episode: Array) -> Array:
        return np.repeat(by_episode, self.lengths, axis=0)

    def total(self, values: Array) -> Array:
        """Each episode's sum, added in order, as the trainer adds it."""
        return np.bincount(self.spread(np.arange(len(self.opened))), values)

    def previous(self, values: Array, at_start: Array) -> Array:
        shifted = np.roll(values, 1, axis=0)
        shifted[self.starts[:-1]] = at_start
        return shifted

    def only(self, episodes: Array) -> Trail:
        """The part that the marked episodes make up."""
        if episodes.all():
            return self
        starts, rows = np.cumsum([0, *self.lengths[episodes]]), self.rows[self.spread(episodes)]
        return Trail(self.process, self.receipts, self.openings, rows, starts, self.opened[episodes])

    def find(self, episodes: Array, steps: Array) -> Array:
        """The row of each episode's step, or -1."""
        found = positions(self.of_episodes("episode"), episodes)
        return np.where((found >= 0) & (steps < self.lengths[found]), self.starts[found] + steps, -1)

    def place(self, row: int) -> str:
        return self.receipts.place(int(self.rows[row]))

    def flag(self, tally: Tally, wrong: Array, rule: str, what: str) -> None:
        tally.flag(wrong & self.is_judged, rule, what, self.place)


def positions(keys: Array, wanted: Array) -> Array:
    """Where each wanted value is among the keys, or -1."""
    if not len(keys):
        return np.full(len(wanted), -1)
    order = np.argsort(keys)
    found = order[np.searchsorted(keys, wanted, sorter=order).clip(max=len(keys) - 1)]
    return np.where(keys[found] == wanted, found, -1)


def read_trail(process: Process, files: TrailFiles, tally: Tally) -> Trail | None:
    """The episodes that have an opening. Whatever is out of order goes to the tally."""
    parts = [part for link in process.links if (part := _reconciled(process, link, files, tally))]
    receipts = Joined(parts) if parts else None
    if withheld := process.read(files.withheld):
        _report_errors(withheld, _find_last_judged_episode(process, receipts), tally)
    if not receipts:
        return None
    openings = process.read(files.openings)
    opened = positions(openings["episode"] if openings else np.empty(0), receipts["episode"])
    tally.flag(opened < 0, "broken_chain", "are of no episode in the manifest", receipts.place)
    if not openings or not len(rows := np.flatnonzero(opened >= 0)):
        return None
    rows = rows[np.argsort(opened[rows], kind="stable")]
    starts = np.flatnonzero(np.diff(opened[rows], prepend=-1, append=-1))
    _check_order(trail := Trail(process, receipts, openings, rows, starts, opened[rows[starts[:-1]]]), tally)
    return trail


def _reconciled(process: Process, link: Signed[WindowLink], files: TrailFiles, tally: Tally) -> Records | None:
    """A window's receipts, held against its closings."""
    receipts, closings = (read_attachment(process.inputs, link, name) for name in (files.receipts, files.closings))
    found = set(map(astuple, closings_of(receipts))) if receipts and receipts.count else set()
    signed: set[tuple[Any, ...]] = set()
    if closings:
        counts = (closings.arrays[name].tolist() for name in ("episode", "steps"))
        signed = set(zip(*counts, closings.strings["receipts_sha256"].tolist(), strict=True))
    differing = sorted({episode for episode, _, _ in found ^ signed})
    tally.flag(
        np.ones(len(differing), bool),
        "manifest_mismatch",
        "have other receipts than the episode manifest says",
        lambda at: f"{link.path.with_name(files.receipts)}: episode {differing[at]}",
    )
    if receipts:
        receipts.strings.clear()
    return receipts if receipts and receipts.count else None


def _find_last_judged_episode(process: Process, receipts: Joined | None) -> float:
    """Return the number of the last episode that began before the candidate's step."""
    if not receipts or process.judged_fraction == 1:
        return np.inf if process.judged_fraction else -1
    return float(receipts["episode"][: round(process.judged_fraction * receipts.count)].max(initial=-1))


def _report_errors(withheld: Joined, last_episode: float, tally: Tally) -> None:
    def example(at: int) -> str:
        return f"{withheld.place(at)}: {withheld['error'][at]}"

    is_breach = withheld["breach"] & (withheld["episode"] <= last_episode)
    tally.flag(is_breach, "signed_policy_broken", "broke the signed policy, and were withheld", example)
    if len(others := np.flatnonzero(~withheld["breach"])):
        tally.outcome.notes.append(f"{len(others):,} episode(s) ended in an error, such as {example(int(others[0]))}")


def _check_order(trail: Trail, tally: Tally) -> None:
    expected = np.arange(len(trail.rows)) - trail.spread(trail.starts[:-1])
    trail.flag(tally, trail["step"] != expected, "broken_chain", "are not their episode's next step")
    ended = trail.previous(trail["terminated"] | trail["truncated"], np.array(False))
    trail.flag(tally, ended, "step_after_the_end", "follow a red line, or the end of their episode")
