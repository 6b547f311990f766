"""A window that is being written, and the salvage of one whose writer died."""

import errno
import shutil
from collections.abc import Iterator
from datetime import timedelta
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from rewardguard_core import strict_json
from rewardguard_core.capture.run import Run
from rewardguard_core.capture.tail import TailedFile, recover_tail
from rewardguard_core.files import sync
from rewardguard_core.records.kinds import (
    ATTACHMENTS,
    CONTRACT_TRAIL,
    PAYLOADS,
    REWARDS,
    SHAPING_TRAIL,
    TRANSITIONS,
    WINDOW_LINK,
)
from rewardguard_core.records.reader import read_records
from rewardguard_core.records.receipts import closings_of
from rewardguard_core.records.runs import window_index
from rewardguard_core.records.schemas.rewards import Binding, RewardEvent, TransitionRecord
from rewardguard_core.records.schemas.runs import WindowLink
from rewardguard_core.records.writer import seal
from rewardguard_core.trust.bundles import sha256, write_signed

SEAL_REQUEST = "seal-request"  # another process asks for the seal by creating this in the window
MAX_WINDOW_ROWS = 1_000_000  # in any one file
COMPACTED_ROWS = 1 << 17  # fewer are parsed before Arrow has been imported
_SALVAGE_BATCH = 4096
_SALVAGED: dict[str, Any] = {kind.records_name: kind.record for kind in (REWARDS, TRANSITIONS)} | ATTACHMENTS
_SALVAGED[PAYLOADS] = msgspec.Raw
_CLOSINGS = {files.receipts: files.closings for files in (CONTRACT_TRAIL, SHAPING_TRAIL)}


class Transition(NamedTuple):
    state_sha256: str
    action_sha256: str
    next_state_sha256: str
    payload: bytes


class OpenWindow:
    def __init__(self, run: Run, folder: Path, previous_sha256: str) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.folder, self._run, self._previous = folder, run, previous_sha256
        self.files: dict[str, TailedFile] = {}
        self.most_rows = MAX_WINDOW_ROWS
        self._payloads: set[str] = set()
        self.bindings: set[Binding] = set()
        self.first: RewardEvent | None = None
        self.last: RewardEvent | None = None

    def _file(self, name: str) -> TailedFile:
        if (records := self.files.get(name)) is None:
            records = self.files[name] = TailedFile(self.folder / name)
        return records

    def add(self, events: list[RewardEvent]) -> None:
        self._file(REWARDS.records_name).append(events)
        self.first, self.last = self.first or events[0], events[-1]

    def add_transitions(self, events: list[RewardEvent], transitions: list[Transition]) -> None:
        """Payloads come first, so that no transition is ever without its own."""
        records, fresh = [], []
        for event, (*digests, payload) in zip(events, transitions, strict=True):
            if (address := sha256(payload)) not in self._payloads:
                self._payloads.add(address)
                fresh.append(msgspec.Raw(payload))
            named = event.event_id, event.asset_id, event.asset_version, event.run_id, event.sequence
            paid = event.reward, event.reward_definition_sha256
            records.append(TransitionRecord(*named, *digests, f"sha256://{address}", address, *paid))  # type: ignore[arg-type, call-arg]
        if fresh:
            self.attach(PAYLOADS, fresh)
        self.attach(TRANSITIONS.records_name, records)

    def attach(self, name: str, rows: list[Any]) -> None:
        self._file(name).append(rows)

    def is_full(self) -> bool:
        return any(records.count >= self.most_rows for records in self.files.values())

    def seal(self, complete: bool) -> str:
        """Returns the digest of the window's link, which is written last."""
        chain, key = self.folder.parent, self._run.inputs.keyring.private("trainer")
        for name in _CLOSINGS.keys() & self.files:
            self._close_episodes(name)
        attachments = {name: records.close() for name, records in self.files.items() if name in ATTACHMENTS}
        receipts = self._seal_records(complete)
        for records in self.files.values():
            records.close()
        link = WindowLink(chain.name, window_index(self.folder), self._previous, complete, *receipts, attachments)
        digest = write_signed(self.folder / WINDOW_LINK, strict_json.encode(link), key)
        (self.folder / SEAL_REQUEST).unlink(missing_ok=True)
        for compacted in self.folder.glob(
            "*.parquet"
        ):  # only now: until the link is there, a salvage starts from these
            compacted.with_suffix(".jsonl").unlink(missing_ok=True)
        sync(chain)
        sync(chain.parent)
        return digest

    def _close_episodes(self, name: str) -> None:
        """The receipts are read back, which keeps their hashing out of the trainer's steps."""
        path, written = self.files[name].path, self.files[name].close()

        def unchanged(digest: str) -> None:
            if digest != written:
                raise OSError(errno.EIO, "it was changed while it was being written", str(path))

        self.attach(_CLOSINGS[name], closings_of(read_records(path, ATTACHMENTS[name], unchanged)))

    def _seal_records(self, complete: bool) -> tuple[str | None, str | None]:
        """The digests of the receipts of its reward events and of its transitions."""
        if not (self.first and self.last):
            return None, None
        keyring, opening = self._run.inputs.keyring, self._run.opening
        common = {
            "asset_id": opening.asset_id,
            "asset_version": opening.asset_version,
            "window_start": self.first.observed_at.isoformat(),
            "window_end": (self.last.observed_at + timedelta(microseconds=1)).isoformat(),
            "collection_complete": complete,
        }
        span = {"first_sequence": self.first.sequence, "last_sequence": self.last.sequence}
        events, transitions = self.files[REWARDS.records_name], self.files.get(TRANSITIONS.records_name)
        large = events.count >= COMPACTED_ROWS
        return (
            seal(REWARDS, events, keyring, large, **common, **span, expected_bindings=sorted(self.bindings)),
            seal(TRANSITIONS, transitions, keyring, large, **common, run_id=opening.run) if transitions else None,
        )


def salvage(run: Run, folder: Path, previous_sha256: str) -> tuple[str, OpenWindow] | None:
    """Seal, as incomplete, every whole record of an abandoned window. Returns its link's digest, and the window.

    A window without a single record is removed instead.
    """
    window = OpenWindow(run, folder, previous_sha256)
    for name in _CLOSINGS.values():  # left by a seal that broke off; ours writes them again
        recover_tail(folder / name)
        (folder / name).unlink(missing_ok=True)
    originals = {name: original for name in _SALVAGED if (original := _keep_original(folder / name))}
    for name, original in originals.items():
        rows = _whole_records(original, _SALVAGED[name])
        while batch := list(islice(rows, _SALVAGE_BATCH)):
            if name != REWARDS.records_name:
                window.attach(name, batch)
            else:
                window.bindings |= {Binding(*map(row.__getattribute__, Binding.__struct_fields__)) for row in batch}
                window.add(batch)
    if not window.files:
        shutil.rmtree(folder)
        return None
    digest = window.seal(complete=False)
    for name, original in originals.items():
        if original.stat().st_size == (window.files[name].size if name in window.files else 0):
            original.unlink()  # it stays only if it holds something that could not be read
    return digest, window


def _keep_original(path: Path) -> Path | None:
    """Safe to repeat, should the salvage itself be killed."""
    original = path.with_name(path.name + ".interrupted")
    recover_tail(path)
    if path.exists():
        path.unlink() if original.exists() else path.rename(original)
    return original if original.exists() else None


def _whole_records(path: Path, kind: type[msgspec.Struct]) -> Iterator[Any]:
    decode = msgspec.json.Decoder(kind).decode
    with path.open("rb") as lines:
        try:
            yield from (decode(line) for line in lines if line.endswith(b"\n"))
        except strict_json.DECODE_ERRORS:
            return
