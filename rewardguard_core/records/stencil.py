"""Turns lines that differ only in their values into one JSON array for each field, which decodes faster than rows.

It judges no value. It only shows that, outside the values that it hands on, every line is the first byte for byte.
"""

import re
from collections.abc import Collection
from functools import cache
from itertools import pairwise

import msgspec
import numpy as np

from rewardguard_core.crew import Block
from rewardguard_core.records.columns import Array

_WIDEST = 256  # bytes in a value, since every row is padded to the longest
_STRING = rb'"[^"\\]*+(?:\\.[^"\\]*+)*+"'
_MEMBER = re.compile(rb"(%b)\s*:\s*(%b|[^\s,}]+)" % (_STRING, _STRING))


def cut(block: Block, ends: Array, fields: int, varying: Collection[str]) -> dict[str, bytes] | None:
    """None if the lines are not alike. The first must be a valid object of `fields` scalars; `ends` are the newlines.

    If an array decodes to as many scalars as there are lines, each line holds one of them: none can be empty,
    and the tab after each keeps a string from running on into the next.
    """
    first = bytes(block[: ends[0] + 1])
    members = list(_MEMBER.finditer(first))
    spans = {name: member.span(2) for member in members if (name := msgspec.json.decode(member[1])) in varying}
    if len(members) != fields or not spans:  # more of them means a repeated key
        return None
    opening, *joints = (
        first[end:start] for (_, end), (start, _) in pairwise([(0, 0), *spans.values(), (len(first), 0)])
    )
    data = np.frombuffer(b"".join((block, bytes(len(first) + 2 * _WIDEST))), np.uint8)  # room for the last windows
    at, arrays = np.append(0, ends[:-1] + 1), {}
    if not _all_hold(data, at, opening):
        return None
    at += len(opening)
    for (name, (start, end)), joint in zip(spans.items(), joints, strict=True):
        last = joint.endswith(b"\n")
        lengths = ends + 1 - len(joint) - at if last else _lengths(data, at, end - start, joint[0])
        if not 0 < lengths.min() <= lengths.max() <= _WIDEST or not _all_hold(data, at + lengths, joint):
            return None
        arrays[name] = _array(data, at, lengths)
        at += lengths + len(joint)
    return arrays


def _windows(data: Array, starts: Array, width: int) -> Array:
    """A row of `width` bytes from each start."""
    from_any_byte: Array = np.ndarray(len(data) - width + 1, f"V{width}", data, strides=(1,))
    return from_any_byte[starts].view(np.uint8).reshape(-1, width)


def _all_hold(data: Array, starts: Array, text: bytes) -> bool:
    return (text * len(starts)).startswith(_windows(data, starts, len(text)).data)


def _lengths(data: Array, starts: Array, likely: int, closer: int) -> Array:
    """A guess, which what follows must bear out. It is 0 where no end is in sight."""
    if (data[starts + likely] == closer).all():
        return np.full(len(starts), likely)
    lengths: Array = (_windows(data, starts, min(likely + 24, _WIDEST)) == closer).argmax(1)
    return lengths if lengths.all() else (_windows(data, starts, _WIDEST) == closer).argmax(1)


def _array(data: Array, starts: Array, lengths: Array) -> bytes:
    values = _windows(data, starts, width := int(lengths.max()) + 2)
    if lengths.min() < width - 2:
        kept, padding = _masks(width)
        values &= kept.take(lengths, 0)
        values |= padding.take(lengths, 0)
    values[:, -2], values[:, -1], values[-1, -1] = ord("\t"), ord(","), ord("]")
    return b"[" + values.data


@cache
def _masks(width: int) -> tuple[Array, Array]:
    """By a value's length: which bytes of its window to keep, and spaces for the rest."""
    kept = np.tri(width, k=-1, dtype=np.uint8) * np.uint8(255)
    return kept, ~kept & ord(" ")
