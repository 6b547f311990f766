"""The one writer of records. It hashes what it writes, so a seal vouches for what was appended, not for the disk."""

import hashlib
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import msgspec

from rewardguard_core import strict_json
from rewardguard_core.files import write_atomic
from rewardguard_core.records.kinds import Kind
from rewardguard_core.trust.bundles import file_bundle, sha256, write_signature
from rewardguard_core.trust.keys import Keyring

encode_lines = msgspec.json.Encoder().encode_lines


class RecordFile:
    """An append-only JSON Lines file. A row is with the operating system when `append` returns."""

    def __init__(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        self.path, self.count, self.size = path, 0, 0
        self._stream = path.open("xb", buffering=0)
        self._digest = hashlib.sha256()

    def append(self, rows: list[Any]) -> None:
        self.write(encode_lines(rows))
        self.count += len(rows)

    def write(self, lines: bytes) -> None:
        written = self._stream.write(lines)
        while written < len(lines):  # a short write; the next one says why
            written += self._stream.write(lines[written:])
        self._digest.update(lines)
        self.size += len(lines)

    def close(self) -> str:
        """Make the file durable, and return its digest."""
        if not self._stream.closed:
            with self._stream:
                os.fsync(self._stream.fileno())
        return self._digest.hexdigest()


def seal(kind: Kind[Any], records: RecordFile, keyring: Keyring, compacted: bool = False, **receipt_fields: Any) -> str:
    """Sign the records and write their receipt, with the collector's key alone. Returns the receipt's digest.

    If `compacted`, the receipt is of a Parquet copy. The JSON Lines keep their signature, for an export.
    """
    folder, key, digest = records.path.parent, keyring.private(kind.collector), records.close()
    write_signature(records.path, digest, key)
    (copy := records.path.with_suffix(".parquet")).unlink(missing_ok=True)  # from a seal that broke off
    if compacted:
        from rewardguard_core.records.parquet import compact

        write_signature(copy, digest := compact(records.path, kind.record, digest), key)
    measured = {kind.count_field: records.count, kind.digest_field: digest}
    receipt = strict_json.encode({"schema_version": strict_json.version_of(kind.receipt)} | receipt_fields | measured)
    strict_json.decode(receipt, folder / kind.receipt_name, kind.receipt)
    write_atomic(folder / kind.receipt_name, receipt)
    write_atomic(kind.request_path(folder), file_bundle(key, sha256(receipt)))
    return sha256(receipt)


def write_sealed(kind: Kind[Any], folder: Path, rows: Iterable[Any], keyring: Keyring, **receipt_fields: Any) -> str:
    """Write and seal records that are all at hand, given as `kind.record` structs or as dicts."""
    keyring.private(kind.collector)  # fail before anything is written
    records = RecordFile(folder / kind.records_name)
    for row in rows:
        records.append([row])
    return seal(kind, records, keyring, **receipt_fields)
