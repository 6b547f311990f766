"""The same records as Parquet, for a large window. Each field is held to its declared type, a column at a time."""

import errno
import hashlib
from collections.abc import Callable, Collection, Iterator
from datetime import UTC, datetime, timedelta
from itertools import pairwise
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from rewardguard_core import strict_json
from rewardguard_core.files import read_bounded, write_atomic
from rewardguard_core.records.blocks import BadValue, Expectations, Period, digests
from rewardguard_core.records.columns import Array, first
from rewardguard_core.records.reader import Records, read_blocks
from rewardguard_core.records.schemas.fields import Count, Digest, Time
from rewardguard_core.records.strings import Strings, Texts
from rewardguard_core.trust.bundles import sha256
from rewardguard_core.verdict import Refusal

MAX_ROWS, MAX_BYTES = 4_000_000, 4 << 30  # the latter unpacked
_TYPES = {Count: pa.int64(), float: pa.float64(), Time: pa.timestamp("us", "UTC")}
_EPOCH, _MICROSECOND = datetime.fromtimestamp(0, UTC), timedelta(microseconds=1)
_GROUP_BLOCKS = 128  # of a MiB of JSON each


def _hints(kind: type[strict_json.Versioned]) -> dict[str, Any]:
    return {"schema_version": str} | {spec.name: spec.type for spec in msgspec.structs.fields(kind)}


def _schema(kind: type[strict_json.Versioned]) -> Any:
    return pa.schema([pa.field(name, _TYPES.get(hint, pa.string()), False) for name, hint in _hints(kind).items()])


def compact(source: Path, kind: type[strict_json.Versioned], written_sha256: str) -> str:
    """Write the JSON Lines of `source` beside it as Parquet, and return that file's digest."""
    import pyarrow.json

    schema, digest, tables = _schema(kind), hashlib.sha256(), []
    rising = {name: "DELTA_BINARY_PACKED" for name, hint in _hints(kind).items() if hint in (Count, Time)}
    rising[schema.names[1]] = "DELTA_BYTE_ARRAY"  # the id
    encodings = {"column_encoding": rising, "use_dictionary": [name for name in schema.names if name not in rising]}
    parsing = pyarrow.json.ReadOptions(use_threads=False), pyarrow.json.ParseOptions(explicit_schema=schema)
    with pq.ParquetWriter(content := pa.BufferOutputStream(), schema, compression="zstd", **encodings) as writer:
        for block in read_blocks(source):
            digest.update(block)
            columns = pyarrow.json.read_json(pa.BufferReader(block), *parsing).columns
            tables.append(pa.Table.from_arrays(columns, schema=schema))
            if len(tables) == _GROUP_BLOCKS:
                writer.write_table(pa.concat_tables(tables))
                tables.clear()
        if tables:
            writer.write_table(pa.concat_tables(tables))
    if digest.hexdigest() != written_sha256:
        raise OSError(errno.EIO, "it was changed while it was being written", str(source))
    write_atomic(source.with_suffix(".parquet"), raw := content.getvalue().to_pybytes())
    return sha256(raw)


def _open(
    path: Path, kind: type[strict_json.Versioned], verify: Callable[[str], None], **options: Any
) -> tuple[Any, str]:
    """Nothing is parsed before its signature has verified."""
    verify(digest := sha256(raw := read_bounded(path, MAX_BYTES)))
    file = pq.ParquetFile(pa.BufferReader(raw))
    groups = map(file.metadata.row_group, range(file.num_row_groups))
    if file.metadata.num_rows > MAX_ROWS or sum(group.total_byte_size for group in groups) > MAX_BYTES:
        raise Refusal(f"is over the limit of {MAX_ROWS:,} rows, or {MAX_BYTES >> 30} GiB unpacked", path)
    if not file.schema_arrow.equals(_schema(kind)):
        raise Refusal(f"does not have exactly the columns of {strict_json.version_of(kind)}, all required", path)
    return pq.ParquetFile(pa.BufferReader(raw), **options), digest


def read_parquet(
    path: Path,
    kind: type[strict_json.Versioned],
    verify: Callable[[str], None],
    expect: Expectations,
    discard: Collection[str],
    unique: str | None,
    unread: Collection[str],
) -> Records:
    """As `read_records`, in which a row's number stands for its line."""
    expect = {**expect, "schema_version": (strict_json.version_of(kind),)}
    listed = [name for name, allowed in expect.items() if type(allowed) is tuple]
    try:
        file, digest = _open(path, kind, verify, read_dictionary=listed)
        records = Records(path, digest, file.metadata.num_rows)
        for name, hint in _hints(kind).items():
            if name in unread:
                continue
            chunks = file.read([name], use_threads=False).column(0).chunks
            if name == unique and name in discard and _ascend(chunks):
                continue
            column = _column(name, hint, chunks, expect.get(name))
            if column is not None:
                records.put(name, column)
    except BadValue as bad:
        raise Refusal(bad.args[1], path, bad.args[0] + 1) from None
    except pa.ArrowException as error:
        raise Refusal(f"is not readable Parquet: {str(error)[:200]}", path) from None
    return records


def _numbers(chunks: list[Any], kind: type) -> Array:
    """Straight from the buffers, because Arrow's own conversion imports pandas."""
    parts: list[Array] = [
        np.frombuffer(each.buffers()[1], kind, each.offset + len(each))[each.offset :] for each in chunks
    ]
    return np.concatenate(parts or [np.empty(0, kind)])


def _column(name: str, hint: Any, chunks: list[Any], allowed: Any) -> Array | Strings | None:
    if isinstance(allowed, Period):
        start, end = ((each - _EPOCH) // _MICROSECOND for each in allowed)
        times = _numbers(chunks, np.int64)
        _refuse((times < start) | (times >= end), f"{name} is outside the signed window")
        return None
    if allowed:
        known = {value: at for at, value in enumerate(allowed)}
        tables = [
            np.array([known.get(value, -1) for value in each.dictionary.to_pylist()], np.int32) for each in chunks
        ]
        if not any(table.any() for table in tables):
            return np.broadcast_to(np.int32(0), sum(map(len, chunks)))
        positions = np.concatenate(
            [table[_numbers([each.indices], np.int32)] for table, each in zip(tables, chunks, strict=True)]
        )
        _refuse(positions < 0, f"{name} has an unexpected value")
        return positions
    if hint in (Count, float):
        numbers = _numbers(chunks, np.float64 if hint is float else np.int64)
        _refuse(~np.isfinite(numbers) if hint is float else numbers < 0, f"{name} is out of range")
        return numbers
    texts = [text for each in chunks for text in each.to_pylist()]
    _refuse(np.array([not text for text in texts], bool), f"{name} is empty")
    return digests(name, texts) if hint == Digest else Texts.of(texts)


def _refuse(rows: Array, cause: str) -> None:
    if (row := first(rows)) is not None:
        raise BadValue(row, cause)


def _ascend(chunks: list[Any]) -> bool:
    """Whether texts are in strict order by length and then by bytes, as captured ids are: if so, none is repeated."""
    last: tuple[int, bytes] = (0, b"")
    for chunk in chunks:
        offsets = np.frombuffer(chunk.buffers()[1], np.int32, chunk.offset + len(chunk) + 1)[chunk.offset :]
        starts = np.flatnonzero(np.diff(lengths := np.diff(offsets), prepend=-1, append=-1)).tolist()
        for start, end in pairwise(starts):
            if not (width := int(lengths[start])):
                return False
            texts = np.frombuffer(chunk.buffers()[2], f"S{width}", end - start, int(offsets[start]))
            if (width, bytes(texts[0])) <= last or not (texts[:-1] < texts[1:]).all():
                return False
            last = width, bytes(texts[-1])
    return True


def json_lines(path: Path, kind: type[strict_json.Versioned], verify: Callable[[str], None]) -> Iterator[bytes]:
    """The very bytes that the file was made from."""
    encode = msgspec.json.Encoder().encode_lines
    for batch in _open(path, kind, verify)[0].iter_batches(1 << 14):
        columns = [
            [_EPOCH + each * _MICROSECOND for each in _numbers([column], np.int64).tolist()]
            if pa.types.is_timestamp(column.type)
            else column.to_pylist()
            for column in batch.columns[1:]
        ]
        yield encode(list(map(kind, *columns, strict=True)))
