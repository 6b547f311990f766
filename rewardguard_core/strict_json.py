"""JSON for signed content: exact types, no unknown or repeated key, no NaN or infinity."""

import hashlib
import json
import re
from collections import Counter
from functools import cache, reduce
from operator import or_
from pathlib import Path
from typing import Any, cast

import msgspec

from rewardguard_core.verdict import Refusal

DECODE_ERRORS = (msgspec.DecodeError, ValueError, RecursionError)
_CANONICAL = json.JSONEncoder(
    sort_keys=True, separators=(",", ":"), allow_nan=False, default=lambda each: each.tolist()
)


class Exact(msgspec.Struct, forbid_unknown_fields=True, omit_defaults=True):
    """An object with exactly the fields declared."""


class Versioned(Exact, tag_field="schema_version"):
    """A record or document. A subclass gives its `schema_version` as its tag."""


class _Unmatched(Versioned, tag="\0"):
    """msgspec insists on a tag only when it has to choose, so every versioned type is decoded beside this one."""


@cache
def _decoder(*kinds: Any) -> msgspec.json.Decoder[Any]:
    choices = (*kinds, _Unmatched) if issubclass(kinds[0], Versioned) else kinds
    return msgspec.json.Decoder(reduce(or_, choices))


def version_of(kind: type[Versioned]) -> str:
    return str(kind.__struct_config__.tag)


def decode[T](raw: bytes, file: Path | str, *kinds: type[T]) -> T:
    """Parse a whole document as one of `kinds`."""
    try:
        value: T = _decoder(*cast(Any, kinds)).decode(raw)
        # msgspec keeps the last of a repeated key. If no string was dropped, none was repeated.
        key = repeated_key(raw) if count_quotes(raw) != count_quotes(msgspec.json.encode(value)) else None
    except DECODE_ERRORS as error:
        cause, offset = describe(error, raw)
        raise Refusal(cause, file, None if offset is None else raw.count(b"\n", 0, offset) + 1) from None
    if isinstance(value, _Unmatched):
        raise Refusal("has an unknown schema_version", file)
    if key is not None:
        raise Refusal(f"the key {key!r} is repeated", file)
    return value


def encode(document: Any) -> bytes:
    """Indented, for documents that people read and edit."""
    return msgspec.json.format(msgspec.json.encode(document)) + b"\n"


def count_quotes(raw: bytes) -> int:
    """The quotes that open or close a string, in valid JSON."""
    if len(raw) < 1 << 16:
        return raw.replace(b"\\\\", b"").replace(b'\\"', b"").count(b'"')
    import numpy as np  # ten times as quick, but slow to import

    quotes = int(np.count_nonzero((data := np.frombuffer(raw, np.uint8)) == ord('"')))
    if b"\\" in raw:
        slashes = np.flatnonzero(data == ord("\\"))
        run_starts = np.maximum.accumulate(slashes * (np.diff(slashes, prepend=-2) > 1))
        escaped = slashes[(slashes - run_starts) & 1 == 0] + 1
        quotes -= int(np.count_nonzero(data[escaped] == ord('"')))
    return quotes


def repeated_key(raw: bytes) -> str | None:
    repeated: list[str] = []

    def look(pairs: list[tuple[str, Any]]) -> None:
        if len(dict(pairs)) < len(pairs):
            repeated.append(Counter(key for key, _ in pairs).most_common(1)[0][0])

    json.loads(raw, object_pairs_hook=look)
    return repeated[0] if repeated else None


def describe(error: Exception, raw: bytes) -> tuple[str, int | None]:
    """The cause of a decoding error in plain words, and its byte offset if that is known."""
    text = str(error)
    place = re.search(r"\(byte (\d+)\)$", text)
    offset = int(place[1]) if place else None
    if isinstance(error, UnicodeDecodeError) or raw.startswith((b"\xef\xbb\xbf", b"\xff\xfe", b"\xfe\xff")):
        return "must be UTF-8 without a byte-order mark", offset
    if not raw.strip():
        return "is blank", None
    if "truncated" in text:
        return "the JSON is cut short", len(raw)
    if offset is not None and re.search(rb"NaN|Infinity", raw[max(offset - 2, 0) : offset + 9]):
        return "NaN and Infinity are not allowed", offset
    return text[:300].replace("Invalid enum value", "Unexpected value").replace("`$.", "`"), offset


def canonical_json(value: Any) -> bytes:
    """The form that published digests are taken over."""
    return _CANONICAL.encode(value).encode()


def canonical_sha256(value: Any) -> str:
    return hashlib.sha256(canonical_json(value)).hexdigest()
