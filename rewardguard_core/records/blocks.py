"""Parses one block of JSON Lines into columns. It knows nothing of other blocks, so any process can do it."""

import typing
from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import datetime
from functools import cached_property, lru_cache, reduce
from itertools import chain
from operator import iadd
from typing import Any, Literal, NamedTuple

import msgspec
import numpy as np

from rewardguard_core import strict_json
from rewardguard_core.crew import Block
from rewardguard_core.records import stencil
from rewardguard_core.records.columns import Array, Index, Labels, first, looked_up, newlines, packed
from rewardguard_core.records.schemas.fields import Digest, Label, Time, Vector
from rewardguard_core.records.schemas.holdout import SampleId, as_text
from rewardguard_core.records.strings import Digests, Strings, Texts

MAX_LINE_BYTES = 1 << 20  # also the size of a block
MAX_VECTOR = 2048
_MOST_LITERALS = 256  # a longer list takes more time to make into a type than that saves
_FEWEST_TO_CUT = 1000  # lines; fewer decode sooner as rows


class Period(NamedTuple):
    start: datetime
    end: datetime


# What a receipt or policy allows in a field. A field with listed values is read as positions in that list,
# and one with an `Index` as positions in that.
Expectations = Mapping[str, tuple[str, ...] | Period | Index]
Column = Array | Strings | Labels
Fields = tuple[int, dict[str, list[Any]]]  # how many rows, and the values of each field that can vary


class BadValue(Exception):
    """Carries a position within a block, and a cause."""


class Parsed(NamedTuple):
    rows: int
    columns: dict[str, Column]
    blank_lines: list[int]  # from 0


def line_of(row: int, blank_lines: Iterable[int]) -> int:
    """All counted from 0."""
    for blank in blank_lines:
        row += blank <= row
    return row


@lru_cache(64)
def _row_decoder(kind: type[msgspec.Struct], listed: tuple[tuple[str, tuple[str, ...]], ...]) -> Any:
    """`kind`, tuned for bulk: listed values are matched without making strings, and digests are checked by column."""
    types: dict[str, Any] = {
        spec.name: str if spec.type == Digest else spec.type for spec in msgspec.structs.fields(kind)
    }
    # The garbage collector stops tracking a tuple of numbers, but not a list.
    types |= {name: tuple[float, ...] for name, hint in types.items() if hint == Vector}
    types |= {name: Literal[values] for name, values in listed}
    row = msgspec.defstruct("Row", list(types.items()), forbid_unknown_fields=True, gc=False)
    return msgspec.json.Decoder(row)


@lru_cache(256)
def _list_decoder(item: Any) -> Any:
    return msgspec.json.Decoder(list[item])


class BlockParser:
    def __init__(
        self, kind: type[msgspec.Struct], expect: Expectations, discard: Collection[str], allow_blank_lines: bool
    ) -> None:
        self._kind, self._discard, self._allow_blank_lines = kind, discard, allow_blank_lines
        self._periods = {name: value for name, value in expect.items() if isinstance(value, Period)}
        self._listed = {
            name: typing.get_args(hint) for name, hint in self.hints.items() if typing.get_origin(hint) is Literal
        }
        self._listed |= {name: value for name, value in expect.items() if type(value) is tuple}
        self.labels = {name for name, hint in self.hints.items() if hint == Label or type(expect.get(name)) is Index}
        self.constant = {name for name, values in self._listed.items() if len(values) == 1}
        self._varying = [name for name in self.hints if name not in self.constant]

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if not hasattr(BlockParser, name)}  # no caches

    @cached_property
    def hints(self) -> dict[str, Any]:
        return {spec.name: spec.type for spec in msgspec.structs.fields(self._kind)}

    @cached_property
    def _positions(self) -> dict[str, dict[str, int]]:
        return {name: {value: at for at, value in enumerate(values)} for name, values in self._listed.items()}

    @cached_property
    def _decoder(self) -> Any:
        listed = {name: values for name, values in self._listed.items() if len(values) <= _MOST_LITERALS}
        if issubclass(self._kind, strict_json.Versioned):
            listed["schema_version"] = (strict_json.version_of(self._kind),)
        return _row_decoder(self._kind, tuple(listed.items()))

    @cached_property
    def _worth_cutting(self) -> bool:
        """A stencil takes only scalars, and gains only on the fields that cannot vary."""
        nested = any(typing.get_origin(hint) in (list, dict) for hint in self.hints.values())
        return not nested and len(self._varying) <= 0.75 * len(self._decoder.type.__struct_fields__)

    def __call__(self, block: Block) -> Parsed:
        """Raises `BadValue` with a line."""
        blank_lines: list[int] = []
        rows, fields = self._at_once(block) or self._by_field(self._line_by_line(bytes(block), blank_lines))
        try:
            columns = {name: self._column(name, values) for name, values in fields.items()}
        except BadValue as bad:
            raise BadValue(line_of(bad.args[0], blank_lines), bad.args[1]) from None
        kept = {name: column for name, column in columns.items() if column is not None and name not in self._discard}
        return Parsed(rows, kept, blank_lines)

    def _by_field(self, rows: list[Any]) -> Fields:
        cells: list[Any] = reduce(iadd, map(msgspec.structs.astuple, rows), [])
        names = self._decoder.type.__struct_fields__
        return len(rows), {name: cells[names.index(name) :: len(names)] for name in self._varying}

    def _at_once(self, block: Block) -> Fields | None:
        """None if anything is in doubt. Only `_line_by_line` complains."""
        if block[-1:] != b"\n":
            return None
        ends = newlines(np.frombuffer(block, np.uint8))
        return self._by_stencil(block, ends) or self._by_rows(block, ends)

    def _by_stencil(self, block: Block, ends: Array) -> Fields | None:
        """The quickest way, for many lines that are spelled alike."""
        if len(ends) < _FEWEST_TO_CUT or not self._worth_cutting:
            return None
        types = self._decoder.type.__annotations__
        try:
            self._decoder.decode(block[: ends[0]])
            if not (arrays := stencil.cut(block, ends, len(types), self._varying)):
                return None
            fields = {name: _list_decoder(types[name]).decode(arrays[name]) for name in self._varying}
        except strict_json.DECODE_ERRORS:
            return None
        return (len(ends), fields) if all(len(each) == len(ends) for each in fields.values()) else None

    def _by_rows(self, block: Block, ends: Array) -> Fields | None:
        """The rows, if counting alone shows that the block is in order."""
        try:
            rows: list[Any] = self._decoder.decode_lines(block)
        except strict_json.DECODE_ERRORS:
            return None
        # Rows are flat, so a brace before a newline ends a row: as many of those as rows means one row a line.
        data = np.frombuffer(block, np.uint8)
        if len(ends) != len(rows) or (data[ends - 1 - (data[ends - 1] == ord("\r"))] != ord("}")).any():
            return None
        count, fields = self._by_field(rows)
        # Every field is required, so a repeated key shows as quotes beyond the fewest that these rows need.
        fewest = strict_json.count_quotes(msgspec.json.encode(rows[0])) * count
        for name, values in fields.items():
            if self.hints[name] == SampleId and as_text(values) is not values:  # a number has no quotes
                fewest += 2 * (list(map(type, values)).count(str) - count * (type(values[0]) is str))
        quotes = np.count_nonzero(data == ord('"'))
        return (count, fields) if quotes == fewest or strict_json.count_quotes(bytes(block)) == fewest else None

    def _line_by_line(self, block: bytes, blank_lines: list[int]) -> list[Any]:
        rows = []
        for at, line in enumerate(block.removesuffix(b"\n").split(b"\n") if block else ()):
            if len(line) >= MAX_LINE_BYTES:
                raise BadValue(at, f"is longer than the limit of {MAX_LINE_BYTES >> 20} MiB")
            if self._allow_blank_lines and not line.strip():
                blank_lines.append(at)
                continue
            try:
                rows.append(self._decoder.decode(line))
            except strict_json.DECODE_ERRORS as error:
                raise BadValue(at, strict_json.describe(error, line)[0]) from None
            if (key := strict_json.repeated_key(line)) is not None:
                raise BadValue(at, f"the key {key!r} is repeated")
        return rows

    def _column(self, name: str, values: list[Any]) -> Column | None:
        hint = self.hints[name]
        if name in self._positions:
            return _places(name, values, self._positions[name])
        if hint == Time:
            if name in self._periods:
                _require_within(name, values, self._periods[name])
            return None
        if hint == Digest:
            return digests(name, values)
        if hint == Vector:
            return _table(name, values)
        plain = typing.get_args(hint)[0] if typing.get_origin(hint) is typing.Annotated else hint
        if plain in (str, SampleId):
            return (Labels if name in self.labels else Texts).of(as_text(values))
        if plain is bool:
            return np.frombuffer(bytearray(values), np.bool_)
        if plain in (int, float):
            return packed(np.int64 if plain is int else np.float64, values)
        return np.fromiter(values, np.float64, len(values))  # a null becomes NaN


def _places(name: str, values: list[str], positions: dict[str, int]) -> Array:
    try:
        return looked_up(positions, values)
    except KeyError as error:
        raise BadValue(
            values.index(value := error.args[0]), f"Unexpected value {value[:200]!r} - at `{name}`"
        ) from None


def _require_within(name: str, times: Sequence[datetime], period: Period) -> None:
    if times and not (period.start <= min(times) and max(times) < period.end):
        at = next(at for at, time in enumerate(times) if not period.start <= time < period.end)
        raise BadValue(at, f"{name} {times[at].isoformat()} is outside the signed window")


def _table(name: str, rows: list[list[float]]) -> Array:
    widths = np.fromiter(map(len, rows), np.int64, len(rows))
    if (at := first(widths > MAX_VECTOR)) is not None:
        raise BadValue(at, f"{name} has more than {MAX_VECTOR:,} numbers")
    numbers = np.fromiter(chain.from_iterable(rows), np.float64, widths.sum())
    if rows and widths.min() == widths.max():
        return numbers.reshape(len(rows), widths[0])
    table = np.full((len(rows), widths.max(initial=0)), np.nan)
    table[np.arange(table.shape[1]) < widths[:, None]] = numbers
    return table


def digests(name: str, values: list[str]) -> Strings:
    joined = " ".join(values)
    try:
        raw = bytes.fromhex(joined)
    except ValueError:
        raw = b""
    whole = len(raw) == 32 * len(values) and len(joined) == max(0, 65 * len(values) - 1)
    if not whole or joined[64::65].strip(" ") or any(letter in joined for letter in "ABCDEF"):
        at = next(at for at, value in enumerate(values) if len(value) != 64 or value.strip("0123456789abcdef"))
        raise BadValue(at, f"{name} is not a lower-case SHA-256")
    return Digests.of(raw)
