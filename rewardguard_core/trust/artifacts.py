"""A model is a folder, known by the digest of its listing: each file's path, size and SHA-256, sorted by path."""

import hashlib
import os
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from pathlib import Path

import msgspec

from rewardguard_core import progress
from rewardguard_core.crew import cores
from rewardguard_core.files import creating, open_regular, sync
from rewardguard_core.strict_json import Exact
from rewardguard_core.verdict import Refusal

MAX_MODEL_FILES = 100_000
_PARALLEL_BYTES = 16 << 20
_SETTLED_SECONDS = 2  # longer than any file system's clock tick


class ListedFile(Exact):
    path: str
    size: int
    sha256: str


def listing_digest(listing: list[ListedFile]) -> str:
    return hashlib.sha256(msgspec.json.encode(listing)).hexdigest()


def file_digest(path: Path | str) -> str:
    """A file's SHA-256. One process hashes an unchanged file once, however many controls ask."""
    status = os.stat(path)  # noqa: PTH116 (making a Path costs more than the call)
    if time.time() - status.st_ctime < _SETTLED_SECONDS:
        return _hash(Path(path))
    return _remembered_hash(str(path), status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)


@lru_cache(1 << 18)  # a sensor asks about some 60,000 files for each 10,000 windows
def _remembered_hash(path: str, *identity: int) -> str:
    return _hash(Path(path))


def _hash(path: Path, write: Callable[[bytes], object] = len) -> str:
    digest = hashlib.sha256()
    with open_regular(path) as stream, progress.track(f"Hashing {path.name}", path.stat().st_size) as advance:
        while block := stream.read(1 << 18):
            digest.update(block)
            write(block)
            advance(len(block))
    return digest.hexdigest()


def _files(folder: Path, follow_links: bool) -> Iterator[Path]:
    for path in folder.iterdir():
        if path.is_symlink() and not follow_links:
            raise Refusal("is a symbolic link, which a model may not hold", path)
        yield from _files(path, follow_links) if path.is_dir() else [path]


def _sorted_files(folder: Path, follow_links: bool = False) -> list[tuple[str, Path]]:
    found = []
    for path in _files(folder, follow_links):
        found.append((path.relative_to(folder).as_posix(), path))
        if len(found) > MAX_MODEL_FILES:
            raise Refusal(f"holds more than {MAX_MODEL_FILES:,} files", folder)
    return sorted(found)


def _in_parallel(
    label: str, work: Callable[[str, Path], ListedFile], files: list[tuple[str, Path]]
) -> list[ListedFile]:
    """A file to a thread, since hashing lets go of the interpreter's lock."""
    if len(files) < 2 or (total := sum(path.stat().st_size for _, path in files)) < _PARALLEL_BYTES:
        return [work(*file) for file in files]
    listing = []
    with ThreadPoolExecutor(cores()) as pool, progress.track(label, total) as advance:
        for listed in pool.map(work, *zip(*files, strict=True)):
            listing.append(listed)
            advance(listed.size)
    return listing


def list_model(folder: Path, follow_links: bool = False) -> list[ListedFile]:
    def listed(name: str, path: Path) -> ListedFile:
        return ListedFile(name, path.stat().st_size, file_digest(path))

    return _in_parallel(f"Hashing {folder.name}", listed, _sorted_files(folder, follow_links))


def link_model(folder: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    target.symlink_to(folder.resolve(), target_is_directory=True)


def copy_model(source: Path, target: Path, follow_links: bool = False) -> list[ListedFile]:
    """Copy a file or folder into the new folder `target`. The listing is of the very bytes written."""

    def copied(name: str, path: Path) -> ListedFile:
        (target / name).parent.mkdir(parents=True, exist_ok=True)
        with creating(target / name) as copy:
            digest = _hash(path, copy.write)
            return ListedFile(name, copy.tell(), digest)

    target.mkdir(parents=True)
    files = _sorted_files(source, follow_links) if source.is_dir() else [(source.name, source)]
    listing = _in_parallel(f"Copying {source.name}", copied, files)
    for folder, _, _ in os.walk(target):
        sync(Path(folder))
    return listing


def require_same(found: list[ListedFile], signed: list[ListedFile], folder: Path) -> None:
    """Raise, naming a file, unless the folder holds exactly what was signed."""
    now, then = ({file.path: file for file in listing} for listing in (found, signed))
    for name in sorted(now.keys() | then.keys()):
        if now.get(name) != then.get(name):
            change = "was removed" if name not in now else "was added" if name not in then else "was changed"
            raise Refusal(f"{change} after the model was signed", folder / name)
