"""TensorBoard's event files, read without TensorBoard: only the few fields that hold a scalar are declared."""

import struct
from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf import descriptor_pb2, message, message_factory

from rewardguard_core.files import read_bounded
from rewardguard_core.logs.table import MAX_LOG_BYTES, Table, from_rows
from rewardguard_core.verdict import Refusal

# Each message's fields, as name, number and type; a type in brackets repeats.
_MESSAGES = {
    "Tensor": [
        ("dtype", 1, "int32"),
        ("content", 4, "bytes"),
        ("floats", 5, "[float]"),
        ("doubles", 6, "[double]"),
        ("ints", 7, "[int32]"),
        ("longs", 10, "[int64]"),
    ],
    "Value": [("tag", 1, "string"), ("simple", 2, "float"), ("tensor", 8, "Tensor")],
    "Summary": [("values", 1, "[Value]")],
    "Event": [("step", 2, "int64"), ("summary", 5, "Summary")],
}
_DTYPES = {1: "<f4", 2: "<f8", 3: "<i4", 9: "<i8"}


@cache
def _event_type() -> Any:
    file, field = descriptor_pb2.FileDescriptorProto(name="events.proto"), descriptor_pb2.FieldDescriptorProto
    for name, fields in _MESSAGES.items():
        declared = file.message_type.add(name=name)
        for label, number, kind in fields:
            one = kind.strip("[]")
            typed = (
                {"type": field.TYPE_MESSAGE, "type_name": f".{one}"}
                if one in _MESSAGES
                else {"type": f"TYPE_{one.upper()}"}
            )
            declared.field.add(
                name=label, number=number, label=field.LABEL_OPTIONAL if one == kind else field.LABEL_REPEATED, **typed
            )
    return message_factory.GetMessages([file])["Event"]


def read_events(paths: list[Path]) -> Table:
    """The files of one folder. A restart adds a file, whose name sorts after the last."""
    rows: list[dict[str, Any]] = []
    notes: list[str] = []
    for path in sorted(paths):
        at_step = defaultdict[int, dict[str, Any]](dict)
        for event in _events(path, notes):
            for value in event.summary.values:
                if (scalar := _scalar(value)) is not None:
                    # Each tag has steps of its own. A tag that is written again for a step has been restarted.
                    if not (row := at_step[event.step]) or value.tag in row:
                        rows.append(row := {"step": event.step})
                        at_step[event.step] = row
                    row[value.tag] = scalar
    return Table(
        paths[0] if len(paths) == 1 else paths[0].parent, "TensorBoard", from_rows(rows), notes=notes, step="step"
    )


def _events(path: Path, notes: list[str]) -> Iterator[Any]:
    raw, offset, parse = read_bounded(path, MAX_LOG_BYTES), 0, _event_type().FromString
    while offset < len(raw):
        length = struct.unpack_from("<Q", raw, offset)[0] if offset + 12 <= len(raw) else 0
        if length > MAX_LOG_BYTES:
            raise Refusal(f"the record at byte {offset:,} is garbled", path)
        if (end := offset + 12 + length + 4) > len(raw):
            notes.append(f"The last record of {path.name} is half written, and was left out.")
            return
        try:
            yield parse(raw[offset + 12 : end - 4])
        except message.DecodeError:
            raise Refusal(f"the record at byte {offset:,} is garbled", path) from None
        offset = end


def _scalar(value: Any) -> float | None:
    if value.HasField("simple"):
        return float(value.simple)
    tensor = value.tensor
    if tensor.dtype not in _DTYPES:
        return None
    numbers = [
        *tensor.floats,
        *tensor.doubles,
        *tensor.ints,
        *tensor.longs,
        *np.frombuffer(tensor.content, _DTYPES[tensor.dtype])[:2],
    ]
    return float(numbers[0]) if len(numbers) == 1 else None
