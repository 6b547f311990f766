"""Columns of numbers, and labels as numbers."""

import struct
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import count
from operator import itemgetter
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


def packed(kind: type[np.number], numbers: Sequence[float]) -> Array:
    """As `np.array`, which takes twice as long."""
    return np.frombuffer(struct.Struct(f"{len(numbers)}{np.dtype(kind).char}").pack(*numbers), kind)


def looked_up(positions: Mapping[str, int], texts: Sequence[str]) -> Array:
    return packed(np.int32, itemgetter(*texts)(positions) if len(texts) > 1 else [positions[text] for text in texts])


def newlines(data: Array) -> Array:
    """Where they are among some bytes. They are few, so they are sought eight bytes at a time."""
    eights = np.packbits(data == ord("\n"))
    near = np.flatnonzero(eights != 0)
    hits = np.flatnonzero(np.unpackbits(eights[near]).view(bool))
    return near[hits >> 3] << 3 | hits & 7


class Index:
    """Numbers texts as they are first seen."""

    def __init__(self) -> None:
        self._positions = defaultdict[str, int](count().__next__)

    def positions(self, texts: list[str]) -> Array:
        return looked_up(self._positions, texts)

    def texts(self) -> list[str]:
        """By position."""
        return list(self._positions)


class Labels(NamedTuple):
    """Some rows' texts, numbered without regard to any other rows."""

    texts: list[str]
    places: Array

    @classmethod
    def of(cls, texts: list[str]) -> Self:
        places = (index := Index()).positions(texts)
        return cls(index.texts(), places)

    def positions_in(self, index: Index) -> Array:
        return index.positions(self.texts).take(self.places)


def join_columns(parts: Sequence[Array]) -> Array:
    """One column after another. Tables are first padded with NaN to one width."""
    if len(parts) == 1:
        return parts[0]
    if parts[0].ndim == 2 and (widest := max(part.shape[1] for part in parts)):
        pad = partial(np.pad, constant_values=np.nan)
        parts = [
            part if part.shape[1] == widest else pad(part, ((0, 0), (0, widest - part.shape[1]))) for part in parts
        ]
    return np.concatenate(parts)


def places_among(known: Array, numbers: Array) -> Array:
    """Where each number is in `known`, which ascends from 0 or more. One that is absent gets the place of another."""
    if known[-1] < len(numbers):  # a table of every answer is several times as fast as a search for each
        return np.searchsorted(known, np.arange(known[-1] + 1)).take(numbers, mode="clip")
    return np.searchsorted(known[:-1], numbers)


def ascends(numbers: Array) -> bool:
    return bool((numbers[:-1] < numbers[1:]).all())


def all_distinct(numbers: Array) -> bool:
    return ascends(numbers) or ascends(np.sort(numbers))


def first_repeat(codes: Array) -> int | None:
    """The first row whose value an earlier row already had."""
    if all_distinct(codes):
        return None
    repeated = np.ones(len(codes), bool)
    repeated[np.unique(codes, return_index=True)[1]] = False
    return first(repeated)


def first(mask: Array) -> int | None:
    return int(mask.argmax()) if mask.any() else None
