"""Columns of text and digests, and the grouping and joining that controls do on them.

They are packed into 64-bit words, so that a million of them cost no Python objects and cross between processes whole.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Self

import msgspec
import numpy as np

from rewardguard_core.records.columns import Array, Index, all_distinct, first_repeat

_WORD = np.dtype("<u8")
_CHUNK = 1 << 14  # rows, whose working copies stay in the cache
_ODD = np.uint64(0x9E3779B97F4A7C15)
# By how many of a last word's bytes are in use, less one: what to keep, and newlines for the rest.
_KEPT = np.array([(1 << 8 * used) - 1 for used in range(1, 9)], _WORD)
_PADDING = np.frombuffer(b"\n" * 8, _WORD) & ~_KEPT


@dataclass(frozen=True)
class Strings(ABC):
    """Each value has a 64-bit key. Keys sort many times faster than text; values have the last word."""

    words: Array

    @property
    @abstractmethod
    def keys(self) -> Array: ...

    @abstractmethod
    def take(self, rows: Array) -> Self: ...

    @abstractmethod
    def tolist(self) -> list[str]: ...

    def values(self) -> Array:
        return np.fromiter(self.tolist(), object, len(self))

    def arrays(self) -> list[Array]:
        """Those that make it up. A longer column is these, end to end."""
        return [getattr(self, each.name) for each in fields(self)]

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        return type(parts[0])(*map(np.concatenate, zip(*(part.arrays() for part in parts), strict=True)))

    def __len__(self) -> int:
        return len(self.keys)

    def texts(self, rows: Array) -> list[str]:
        return self.take(rows).tolist()

    def __getitem__(self, row: int) -> str:
        return self.texts(np.array([row]))[0]

    def codes(self) -> Array:
        """A small integer for each row, equal exactly where the values are equal."""
        ordered = np.sort(self.keys)
        if len(distinct := np.delete(ordered, np.flatnonzero(ordered[1:] == ordered[:-1]))) == len(self):
            return np.arange(len(self))
        few = len(distinct) < _CHUNK  # among more, a search would miss the cache
        codes = np.searchsorted(distinct, self.keys) if few else np.unique(self.keys, return_inverse=True)[1]
        examples = np.empty(len(distinct), np.int64)
        examples[codes] = np.arange(len(self))
        return codes if self._matches(self, examples[codes]) else Index().positions(self.tolist()).astype(np.int64)

    def first_repeat(self) -> int | None:
        return None if all_distinct(self.keys) else first_repeat(self.codes())

    def rows_in(self, other: Strings) -> Array:
        """For each value, a row of `other` that holds it, or -1."""
        if np.array_equal(self.words, other.words):
            return np.arange(len(self))
        rows = np.full(len(self), -1)
        if all_distinct(np.concatenate([self.keys, other.keys])) or not len(other):
            return rows
        ours, theirs = np.argsort(self.keys), np.argsort(other.keys)
        ordered = other.keys[theirs]
        for part in np.split(ours, range(_CHUNK, len(self), _CHUNK)):
            at = np.searchsorted(ordered[:-1], keys := self.keys[part])
            rows[part] = np.where(ordered[at] == keys, theirs[at], -1)
        if not self._matches(other, rows):
            places = {text: row for row, text in enumerate(other.tolist())}
            return np.array([places.get(text, -1) for text in self.tolist()])
        return rows

    def _matches(self, other: Strings, rows: Array) -> bool:
        """Whether each value is at its one of `rows` in `other`, where it has one. If not, two values share a key."""
        chunks = (start + np.flatnonzero(rows[start : start + _CHUNK] >= 0) for start in range(0, len(self), _CHUNK))
        return all(np.array_equal(self.take(at).words, other.take(rows[at]).words) for at in chunks)


@dataclass(frozen=True)
class Digests(Strings):
    """SHA-256 digests, of four words each."""

    @classmethod
    def of(cls, packed: bytes) -> Self:
        return cls(np.frombuffer(packed, _WORD))

    @property
    def keys(self) -> Array:
        return self.words[::4]

    def take(self, rows: Array) -> Self:
        return type(self)(self.words.reshape(-1, 4).take(rows, 0).ravel())

    def tolist(self) -> list[str]:
        return self.words.tobytes().hex(" ", 32).split()

    def values(self) -> Array:
        return self.words.view("V32")


@dataclass(frozen=True)
class Texts(Strings):
    """Each is a line of JSON, with newlines up to the end of its last word."""

    sizes: Array  # in words
    hashes: Array

    @classmethod
    def of(cls, texts: Sequence[str]) -> Self:
        if len(texts) > _CHUNK:
            return cls.join([cls.of(texts[start : start + _CHUNK]) for start in range(0, len(texts), _CHUNK)])
        lines = msgspec.json.Encoder().encode_lines(texts) + bytes(8)
        bounds = np.flatnonzero(np.frombuffer(b"\n" + lines, np.uint8) == ord("\n"))
        lengths = bounds[1:] - bounds[:-1] - 1
        sizes, used = (lengths >> 3) + 1, lengths & 7
        owners, within, last = _layout(sizes)
        from_any_byte: Array = np.ndarray(len(lines) - 7, _WORD, lines, strides=(1,))
        words = from_any_byte[bounds[owners] + 8 * within]
        words[last] = words[last] & _KEPT[used] | _PADDING[used]
        mixed = words + within.view(np.uint64) * _ODD
        for _ in range(2):
            mixed ^= mixed >> np.uint64(32)
            mixed *= _ODD
        sums = np.cumsum(mixed ^ mixed >> np.uint64(32))[last]
        sums[1:] -= sums[:-1]
        return cls(words, sizes.astype(np.int32), sums)

    @property
    def keys(self) -> Array:
        return self.hashes

    @cached_property
    def _firsts(self) -> Array:
        return np.append(0, np.cumsum(self.sizes[:-1]))

    def take(self, rows: Array) -> Self:
        owners, within, _ = _layout(sizes := self.sizes[rows])
        return type(self)(self.words[self._firsts[rows][owners] + within], sizes, self.hashes[rows])

    def tolist(self) -> list[str]:
        return msgspec.json.Decoder(str).decode_lines(self.words.data)

    def order(self) -> Array:
        """The rows, sorted as Python sorts text."""
        width = int(self.sizes.max(initial=1))
        if width * len(self) > 2 * len(self.words) or (self.words.view(np.uint8) == ord("\\")).any():
            return np.argsort(self.values(), kind="stable")
        # Without escapes, and with zeros for its quotes and padding, a line of JSON sorts as its text does.
        table = np.zeros((len(self), width), _WORD)
        table[np.arange(width) < self.sizes[:, None]] = self.words
        for part in np.split(table.view(np.uint8), range(_CHUNK, len(self), _CHUNK)):
            part *= (part != ord('"')) & (part != ord("\n"))
        return np.argsort(table.view(f"S{8 * width}").ravel(), kind="stable")


def _layout(sizes: Array) -> tuple[Array, Array, Array]:
    """Of texts laid end to end: each word's text, its place in that text, and where each text's last word is."""
    owners, ends = np.arange(len(sizes)).repeat(sizes), sizes.cumsum()
    return owners, np.arange(len(owners)) - (ends - sizes)[owners], ends - 1
