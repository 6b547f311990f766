"""The one reader of JSON Lines records: strict, streaming and columnar.

Each block is read and hashed once, then parsed on whichever core is free. The caller's `verify` sees the digest
before any row, or any complaint about a row, is handed out.
"""

import hashlib
import os
import typing
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from rewardguard_core import crew, progress
from rewardguard_core.files import open_regular
from rewardguard_core.records.blocks import MAX_LINE_BYTES, BadValue, BlockParser, Expectations, Parsed, line_of
from rewardguard_core.records.columns import Array, Index, Labels, all_distinct, first
from rewardguard_core.records.growing import Growing
from rewardguard_core.records.strings import Strings
from rewardguard_core.verdict import Refusal

MAX_FILE_BYTES = 64 << 30


@dataclass
class Records:
    path: Path
    sha256: str = ""
    count: int = 0
    arrays: dict[str, Array] = field(default_factory=dict)  # a null is NaN
    strings: dict[str, Strings] = field(default_factory=dict)
    blank_lines: list[int] = field(default_factory=list)  # from 0

    def put(self, name: str, column: Array | Strings) -> None:
        if isinstance(column, Strings):
            self.strings[name] = column
        else:
            self.arrays[name] = column

    def refusal(self, row: int, cause: str) -> Refusal:
        return Refusal(cause, self.path, line_of(row, self.blank_lines) + 1)

    def refuse(self, rows: Array, cause: str) -> None:
        """Raise for the first of the marked rows, if there is one."""
        if (row := first(rows)) is not None:
            raise self.refusal(row, cause)

    def require_unique(self, name: str) -> None:
        if (row := self.strings[name].first_repeat()) is not None:
            raise self.refusal(row, f"{name} {self.strings[name][row]!r} is repeated")


def read_records(
    path: Path,
    kind: type[msgspec.Struct],
    verify: Callable[[str], None],
    expect: Expectations | None = None,
    discard: Collection[str] = (),
    allow_blank_lines: bool = False,
    unique: str | None = None,
    unread: Collection[str] = (),
) -> Records:
    """Read `path` as rows of `kind`. Fields in `discard` are checked but not kept, and `unique` may not repeat.

    Those in `unread` have been checked before, and are skipped where the format allows.
    """
    if path.suffix == ".parquet":
        from rewardguard_core.records.parquet import read_parquet  # Arrow is slow to import

        records = read_parquet(path, typing.cast(Any, kind), verify, expect or {}, discard, unique, unread)
    else:
        keyed = unique if unique in discard else None  # its keys are kept, in a fraction of the memory
        parser = BlockParser(kind, expect or {}, checked := set(discard) - {str(keyed)}, allow_blank_lines)
        records = _read_lines(path, parser, _Gatherer(Records(path), parser, expect or {}, keyed), verify)
        if keyed and not all_distinct(records.arrays.pop(keyed)):  # only the values can tell a repeat from a clash
            return read_records(path, kind, verify, expect, checked, allow_blank_lines, unique)
    if unique in records.strings:
        records.require_unique(unique)
    return records


def _read_lines(path: Path, parser: BlockParser, gatherer: _Gatherer, verify: Callable[[str], None]) -> Records:
    digest, complaint, size = hashlib.sha256(), None, path.stat().st_size

    def hashed(advance: progress.Advance) -> Iterator[memoryview]:
        for block in read_blocks(path):
            digest.update(block)
            advance(len(block))
            yield block

    with crew.hired(size) as helpers, progress.track(f"Reading {path.name}", size) as advance:
        try:
            for parsed in helpers.map(parser, blocks := hashed(advance)):
                gatherer.add(parsed)
        except BadValue as bad:
            complaint = Refusal(bad.args[1], path, gatherer.lines + bad.args[0] + 1)
            deque(blocks, maxlen=0)  # the rest must still be hashed
    verify(digest.hexdigest())
    if complaint:
        raise complaint
    return gatherer.finish(digest.hexdigest())


def read_blocks(path: Path) -> Iterator[memoryview]:
    """The file in pieces that end at a line's end, unless a line is too long for one."""
    with open_regular(path) as stream:
        size, offset = os.fstat(stream.fileno()).st_size, 0
        if size > MAX_FILE_BYTES:
            raise Refusal(f"is larger than the limit of {MAX_FILE_BYTES >> 30} GiB; seal shorter windows", path)
        while block := os.pread(stream.fileno(), min(MAX_LINE_BYTES, size - offset), offset):
            length = block.rfind(b"\n") + 1 or len(block)
            yield memoryview(block)[:length]
            offset += length


class _Gatherer:
    """Joins blocks, in order."""

    def __init__(self, records: Records, parser: BlockParser, expect: Expectations, keyed: str | None) -> None:
        self._records, self._parser, self._keyed = records, parser, keyed
        self._indexes: dict[str, Any] = {name: expect.get(name) or Index() for name in parser.labels}
        self._columns = defaultdict[str, Growing](partial(Growing, records.path.stat().st_size // MAX_LINE_BYTES + 1))

    @property
    def lines(self) -> int:
        return self._records.count + len(self._records.blank_lines)

    def add(self, parsed: Parsed) -> None:
        for name, column in parsed.columns.items():
            if isinstance(column, Labels):
                column = column.positions_in(self._indexes[name])
            self._columns[name].add(column.keys if isinstance(column, Strings) and name == self._keyed else column)
        self._records.blank_lines += [self.lines + at for at in parsed.blank_lines]
        self._records.count += parsed.rows

    def finish(self, sha256: str) -> Records:
        records = self._records
        records.sha256 = sha256
        if not self._columns:
            self.add(self._parser(b""))  # so that an empty file has its columns too
        for name in list(self._columns):
            records.put(name, self._columns.pop(name).whole())
        records.arrays |= {name: np.broadcast_to(np.int32(0), records.count) for name in self._parser.constant}
        return records
