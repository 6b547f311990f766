"""Reads that are bounded, and writes that are whole or absent after a crash."""

import fcntl
import hashlib
import os
import shutil
import stat
import sys
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime
from functools import partial
from io import BufferedReader, BufferedWriter
from pathlib import Path
from typing import Any, NamedTuple

from rewardguard_core.verdict import Refusal

MAX_DOCUMENT_BYTES = 512 << 20  # a manifest of a million samples takes about 60 MB
_LONG_PIECE = 1 << 18
_AHEAD = 16


def open_regular(path: Path) -> BufferedReader:
    # A pipe or a device in a file's place would block, or never end.
    if not stat.S_ISREG(path.stat().st_mode):
        raise Refusal("is not a regular file", path)
    return path.open("rb")


def read_bounded(path: Path, limit: int = MAX_DOCUMENT_BYTES) -> bytes:
    return b"".join(read_chunks(path, limit, limit))


def read_chunks(path: Path, most: int, limit: int = MAX_DOCUMENT_BYTES) -> Iterator[bytes]:
    with open_regular(path) as stream:
        size = os.fstat(stream.fileno()).st_size
        if size > limit:
            raise Refusal(f"is larger than the limit of {limit:,} bytes", path)
        for start in range(0, size, most):
            yield stream.read(min(most, size - start))


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def staging(folder: Path) -> Iterator[Path]:
    """A hidden, unused name in `folder` to build something under. What is left there afterwards is removed."""
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f".staging-{os.urandom(8).hex()}"
    try:
        yield path
    finally:
        shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)


def publish(staged: Path, path: Path) -> None:
    staged.replace(path)
    sync(path.parent)


def clear_output(path: Path, what: str) -> None:
    """Remove an earlier result, so that it cannot outlive an error. A device in its place is not ours to remove."""
    if path.exists() and not path.is_file():
        raise Refusal(f"{what} can only be written to a regular file", path)
    path.unlink(missing_ok=True)


def set_aside(path: Path, archive: Path) -> None:
    """Move `path`, if it exists, into `archive` under a dated name."""
    if path.exists():
        archive.mkdir(parents=True, exist_ok=True)
        publish(path, _get_archived_path(path, archive))


def _get_archived_path(path: Path, archive: Path) -> Path:
    return archive / f"{path.name}-{datetime.now(UTC):%Y%m%dT%H%M%S.%f}"


def replace_directory(staged: Path, path: Path, archive: Path) -> None:
    """Rename `staged` to `path`, moving what was there into `archive`. An error restores both."""
    with ExitStack() as undo:
        _create_directory(path.parent, undo)
        if path.exists():
            _create_directory(archive, undo)
            archived_path = path.replace(_get_archived_path(path, archive))
            undo.callback(archived_path.replace, path)
        staged.replace(path)
        undo.callback(path.replace, staged)
        sync(path.parent)
        undo.pop_all()


class FileChange(NamedTuple):
    path: Path
    content: bytes | None  # None removes the file
    mode: int = 0o666


def apply_changes(changes: Sequence[FileChange]) -> None:
    """Apply `changes` in order, each by one rename. An error restores every file, and removes new directories."""
    with ExitStack() as undo_directories, ExitStack() as temporary_files, ExitStack() as undo_files:
        prepared = []
        for change in changes:  # everything that needs disk space comes before the first rename
            _create_directory(change.path.parent, undo_directories)
            staged = temporary_files.enter_context(staging(change.path.parent))
            backup = temporary_files.enter_context(staging(change.path.parent))
            if change.content is not None:
                with creating(staged, change.mode) as stream:
                    stream.write(change.content)
            if change.path.exists():
                with creating(backup, stat.S_IMODE(change.path.stat().st_mode)) as stream:
                    stream.write(read_bounded(change.path))
            prepared.append((change, staged, backup))
        for change, staged, backup in prepared:
            if change.content is None:
                change.path.unlink(missing_ok=True)
            else:
                staged.replace(change.path)
            if backup.exists():
                undo_files.callback(backup.replace, change.path)
            else:
                undo_files.callback(change.path.unlink, missing_ok=True)
            sync(change.path.parent)
        undo_files.pop_all()
        undo_directories.pop_all()


def _create_directory(directory: Path, undo: ExitStack) -> None:
    for missing in reversed([path for path in (directory, *directory.parents) if not path.exists()]):
        missing.mkdir(exist_ok=True)
        undo.callback(_remove_if_empty, missing)


def _remove_if_empty(directory: Path) -> None:
    with suppress(OSError):
        directory.rmdir()


def create_private_directory(directory: Path, ignore_file: Path, pattern: str) -> None:
    """Create `directory`, closed to users outside its group, and `ignore_file` with the gitignore `pattern`."""
    directory.mkdir(0o750, parents=True, exist_ok=True)
    status = directory.stat()
    if status.st_mode & stat.S_IRWXO and status.st_uid == os.geteuid():
        directory.chmod(stat.S_IMODE(status.st_mode) & ~stat.S_IRWXO)
    if not ignore_file.exists():
        write_atomic(ignore_file, f"{pattern}\n".encode())


@contextmanager
def creating(path: Path, mode: int = 0o666) -> Iterator[BufferedWriter]:
    with open(path, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as stream:
        yield stream
        stream.flush()
        os.fsync(stream.fileno())


def write_hashed(path: Path, pieces: Iterable[bytes]) -> str:
    """Create a file, and return its SHA-256. Threads hash, write and sync it while the next piece is made."""
    digest, ahead, syncs = hashlib.sha256(), deque[Future[Any]](), list[Future[None]]()
    thread = partial(ThreadPoolExecutor, 1)
    with creating(path) as stream, thread() as hasher, thread() as writer, thread() as disk:
        for piece in pieces:
            ahead += hasher.submit(digest.update, piece), writer.submit(stream.write, piece)
            if len(piece) > _LONG_PIECE and (not syncs or syncs[-1].done()):
                syncs.append(disk.submit(_settle, stream.fileno()))
            while len(ahead) > _AHEAD:
                ahead.popleft().result()
        for pending in (*ahead, *syncs):  # a failed sync is reported only once, so none may go unseen
            pending.result()
    return digest.hexdigest()


def _settle(descriptor: int) -> None:
    os.fsync(descriptor)
    if sys.platform == "linux":  # the rest of the file can then reuse this part's cache
        os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)


def write_atomic(path: Path, content: bytes, mode: int = 0o666) -> None:
    with staging(path.parent) as staged:
        with creating(staged, mode) as stream:
            stream.write(content)
        publish(staged, path)


@contextmanager
def locked(folder: Path, name: str = "folder") -> Iterator[None]:
    """Keep out every other process or thread that asks for the same lock."""
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / f".{name}.lock").open("a") as stream:
        fcntl.flock(stream, fcntl.LOCK_EX)
        yield


def is_locked(folder: Path, name: str) -> bool:
    with suppress(FileNotFoundError), (folder / f".{name}.lock").open() as stream:
        try:
            fcntl.flock(stream, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False
