"""One window of reward events, reconciled with its receipt and put in order."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

import msgspec
import numpy as np

from rewardguard_core import strict_json
from rewardguard_core.records.blocks import Expectations, Period
from rewardguard_core.records.columns import Array, ascends, first, first_repeat, places_among
from rewardguard_core.records.inputs import Inputs, Signed
from rewardguard_core.records.kinds import EPISODES, REWARDS
from rewardguard_core.records.reader import Records
from rewardguard_core.records.runs import read_attachment
from rewardguard_core.records.schemas.fields import Time
from rewardguard_core.records.schemas.rewards import Binding, RewardEvent, RewardReceipt, TransitionReceipt
from rewardguard_core.records.schemas.runs import WindowLink
from rewardguard_core.records.sealed import Sealed, of_asset, require_summable
from rewardguard_core.verdict import Missing, Outcome, Refusal

CLOCK_SKEW = timedelta(minutes=2)  # allowed between a trainer's clock and the auditor's


@dataclass
class RewardWindow:
    sealed: Sealed[RewardReceipt]
    audited: bool
    period: Period
    records: Records
    order: Array | slice  # the records' rows, in order of sequence; the arrays below follow it
    sequences: Array
    rewards: Array
    bindings: Array  # positions in the receipt's expected_bindings
    episodes: Records | None = None

    @property
    def rows(self) -> Array:
        return np.arange(len(self.rewards))[self.order]


def read_window(
    sealed: Sealed[RewardReceipt], outcome: Outcome, keep_ids: bool = False, audited: bool = False
) -> RewardWindow:
    """`audited` says that the auditor has already found these very bytes to match their receipt."""
    receipt, problems = sealed.receipt, len(outcome.problems)
    period = window_period(receipt, sealed.receipt_path, timedelta() if outcome.published else CLOCK_SKEW)
    listed = {
        name: tuple(dict.fromkeys(getattr(binding, name) for binding in receipt.expected_bindings))
        for name in Binding.__struct_fields__
    }
    expect: Expectations = {**of_asset(receipt), **listed, "observed_at": period}
    needed = {"sequence", "reward", *["event_id"] * keep_ids, *(name for name in listed if len(listed[name]) > 1)}
    unread = {"schema_version", *RewardEvent.__struct_fields__} - needed if audited else ()
    records = sealed.read(outcome, expect, unique="event_id", discard={"event_id"} - needed, unread=unread)
    bindings = _binding_positions(records, receipt.expected_bindings, listed)
    rows = _in_sequence(records, receipt, outcome)
    if len(outcome.problems) == problems:
        sealed.countersign(outcome)
    require_summable(records, outcome)
    sequences, rewards = (records.arrays[name][rows] for name in ("sequence", "reward"))
    records.arrays.clear()
    return RewardWindow(sealed, audited, period, records, rows, sequences, rewards, bindings[rows])


def cited_receipt(inputs: Inputs, link: Signed[WindowLink]) -> RewardReceipt:
    """On the trainer's word alone, so that the auditor's countersigning changes nothing for the reader."""
    raw = inputs.read(link.path.with_name(REWARDS.receipt_name))
    inputs.verify_cited(raw.path, raw.sha256, str(link.value.receipt_sha256), link.path)
    return strict_json.decode(raw.value, raw.path, RewardReceipt)


def open_linked(inputs: Inputs, link: Signed[WindowLink]) -> Sealed[RewardReceipt]:
    assert link.value.receipt_sha256
    sealed = Sealed(inputs, REWARDS, link.path.parent)
    inputs.verify_cited(sealed.receipt_path, sealed.receipt_sha256, link.value.receipt_sha256, link.path)
    if sealed.receipt.collection_complete != link.value.complete:
        raise Refusal(f"and {link.path.name} disagree on whether the window is complete", sealed.receipt_path)
    return sealed


def read_linked_window(
    inputs: Inputs, link: Signed[WindowLink], outcome: Outcome, keep_ids: bool = False
) -> RewardWindow:
    """A captured window, with the episodes that ended in it."""
    sealed = open_linked(inputs, link)
    window = read_window(sealed, outcome, keep_ids, audited=not sealed.pending)
    window.episodes = read_attachment(inputs, link, EPISODES)
    return window


def window_period(receipt: RewardReceipt | TransitionReceipt, path: Path, skew: timedelta = CLOCK_SKEW) -> Period:
    start, end = (_time(receipt, name, path) for name in ("window_start", "window_end"))
    if not start < end <= datetime.now(UTC) + skew:
        raise Refusal("the window must end after it starts, and not in the future", path)
    return Period(start, end)


def _time(receipt: RewardReceipt | TransitionReceipt, name: str, path: Path) -> datetime:
    try:
        time: datetime = msgspec.convert(getattr(receipt, name), Time)
    except msgspec.ValidationError:
        raise Refusal(f"{name} must be an RFC 3339 time with a zone, such as 2026-03-01T00:00:00Z", path) from None
    return time


def _binding_positions(records: Records, expected: list[Binding], listed: dict[str, tuple[str, ...]]) -> Array:
    """Each field's value is known to be listed; this checks the combination, one varying field at a time."""
    if len(expected) == 1:
        return np.broadcast_to(np.int32(0), records.count)
    of_rows, of_expected = np.zeros(records.count, np.int64), np.zeros(len(expected), np.int64)
    for name, values in listed.items():
        if len(values) > 1:
            position = {value: at for at, value in enumerate(values)}
            pairs = of_expected * len(values) + [position[getattr(binding, name)] for binding in expected]
            known, of_expected = np.unique(pairs, return_inverse=True)
            found = of_rows * len(values) + records.arrays[name]
            of_rows = places_among(known, found)
            records.refuse(known[of_rows] != found, "this binding is not among the receipt's expected_bindings")
    return np.argsort(of_expected).astype(np.int32)[of_rows]


def _in_sequence(records: Records, receipt: RewardReceipt, outcome: Outcome) -> Array | slice:
    sequences, start = records.arrays["sequence"], receipt.first_sequence or 0
    if records.count and ascends(sequences) and (sequences[0], sequences[-1]) == (start, start + records.count - 1):
        return slice(None)
    if (row := first_repeat(sequences)) is not None:
        raise records.refusal(row, f"sequence {sequences[row]} is repeated")
    rows = np.argsort(sequences)
    if (at := first(sequences[rows] - start != np.arange(len(rows)))) is not None:
        gap = records.refusal(rows[at], f"a gap in the sequence: expected {start + at}, found {sequences[rows[at]]}")
        if sequences[rows[-1]] >= start + receipt.event_count or sequences[rows[0]] < start:
            outcome.defect(gap)  # beyond the receipt's range: a contradiction, not a shortfall
        else:
            outcome.defect(Missing(str(gap)))
    return rows
