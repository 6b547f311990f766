"""Transitions' payloads, known by their SHA-256: each line of a window's payloads.jsonl, or a file named by it."""

import hashlib
from collections.abc import Collection, Iterator
from pathlib import Path

from rewardguard_core.files import open_regular, read_bounded
from rewardguard_core.records.kinds import PAYLOADS

MAX_PAYLOAD_BYTES = 1 << 16


def _lines(path: Path, offset: int = 0) -> Iterator[tuple[bytes, bytes]]:
    """Each whole line from `offset` on, after its digest."""
    with open_regular(path) as stream:
        stream.seek(offset)
        while (line := stream.readline(MAX_PAYLOAD_BYTES + 1)).endswith(b"\n"):
            yield hashlib.sha256(line[:-1]).digest(), line[:-1]


def find_payloads(path: Path, digests: Collection[str]) -> dict[str, bytes]:
    wanted = set(map(bytes.fromhex, digests))
    return {digest.hex(): payload for digest, payload in _lines(path) if digest in wanted}


class PayloadStore:
    """For a client that sends only the digest. It finds files at any depth, and those that arrive later."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._places: dict[bytes, tuple[Path, int, int]] = {}
        self._indexed: dict[Path, int] = {}

    def get(self, digest: str) -> bytes | None:
        if (alone := self._folder / digest).is_file():
            return read_bounded(alone, MAX_PAYLOAD_BYTES)
        if (key := bytes.fromhex(digest)) not in self._places:
            self._index()
        if not (place := self._places.get(key)):
            return None
        with open_regular(place[0]) as stream:
            stream.seek(place[1])
            return stream.read(place[2])

    def _index(self) -> None:
        for path in self._folder.rglob(PAYLOADS):
            offset = self._indexed.get(path, 0)
            for digest, payload in _lines(path, offset):
                self._places[digest] = path, offset, len(payload)
                offset += len(payload) + 1
            self._indexed[path] = offset
