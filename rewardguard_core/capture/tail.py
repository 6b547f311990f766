"""A file of records whose newest rows wait in a mapped file beside it.

Mapped memory outlives its process just as a write does, at a tenth of the cost. The tail begins with the length
that the file had when the tail was last emptied.
"""

import mmap
import os
import struct
from pathlib import Path

from rewardguard_core.records.writer import RecordFile

_HEADER = struct.Struct("<Q")
_BYTES = 1 << 16
_EMPTY = bytes(_BYTES - _HEADER.size)


def _tail_path(path: Path) -> Path:
    return path.with_name(path.name + ".tail")


class TailedFile(RecordFile):
    def __init__(self, path: Path) -> None:
        super().__init__(path)
        with _tail_path(path).open("w+b") as stream:
            stream.write(bytes(_BYTES))  # written out, so that a full disk shows now and not as a signal later
            stream.flush()
            self.tail = mmap.mmap(stream.fileno(), _BYTES)
        self.tail.seek(_HEADER.size)

    def write(self, lines: bytes) -> None:
        if len(lines) > _BYTES - self.tail.tell():
            self._drain()
        if len(lines) > len(_EMPTY):
            super().write(lines)
            self._drain()
        else:
            self.tail.write(lines)

    def _drain(self) -> None:
        """In an order that is safe to be killed in."""
        super().write(self.tail[_HEADER.size : self.tail.tell()])
        self.tail[_HEADER.size] = 0
        self.tail[_HEADER.size :] = _EMPTY
        _HEADER.pack_into(self.tail, 0, self._stream.tell())
        self.tail.seek(_HEADER.size)

    def close(self) -> str:
        if not self.tail.closed:
            self._drain()
            self.tail.close()
            _tail_path(self.path).unlink()
        return super().close()


def recover_tail(path: Path) -> None:
    """Move into the file what its dead writer left in the tail. Safe to repeat."""
    if (tail := _tail_path(path)).exists():
        content = tail.read_bytes()
        if rows := content[_HEADER.size :].partition(b"\0")[0]:
            with path.open("ab") as stream:
                # After a power cut the file may be shorter than the tail expects; its rows would then leave a gap.
                if (length := _HEADER.unpack_from(content)[0]) <= os.fstat(stream.fileno()).st_size:
                    stream.truncate(length)
                    stream.write(rows)
        tail.unlink()
