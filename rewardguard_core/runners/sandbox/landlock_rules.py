"""Translates a `PathPolicy` into a Landlock ruleset, and enforces it."""

import os
import stat
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from rewardguard_core.runners.sandbox import kernel
from rewardguard_core.runners.sandbox.paths import PathPolicy, is_within

# The first ABI version that restricts each operation.
_REFER_ABI = 2
TRUNCATE_ABI = 3
_TCP_ABI = 4
SCOPE_ABI = 6
PATHNAME_SOCKET_ABI = 9

_EXECUTE = 1 << 0
_WRITE_FILE = 1 << 1
_READ_FILE = 1 << 2
_READ_DIR = 1 << 3
_REMOVE_FILE = 1 << 5
_MAKE_REG = 1 << 8
_REFER = 1 << 13
_TRUNCATE = 1 << 14
_RESOLVE_UNIX = 1 << 16
_ACCESS_BY_ABI = {1: _REFER - 1, _REFER_ABI: _REFER, TRUNCATE_ABI: _TRUNCATE, PATHNAME_SOCKET_ABI: _RESOLVE_UNIX}
_TCP_BIND_AND_CONNECT = 0b11
_SCOPE_ABSTRACT_SOCKETS_AND_SIGNALS = 0b11

_READ_ONLY = _EXECUTE | _READ_FILE | _READ_DIR
_FILE_ACCESS = _EXECUTE | _WRITE_FILE | _READ_FILE | _TRUNCATE  # the rights that a rule on a non-directory may hold
_SHARED_MEMORY = Path("/dev/shm")


def restrict_self(policy: PathPolicy, scratch_directory: Path, abi_version: int) -> None:
    handled_access = sum(access for version, access in _ACCESS_BY_ABI.items() if version <= abi_version)
    ruleset = kernel.create_landlock_ruleset(
        filesystem_access=handled_access,
        network_access=_TCP_BIND_AND_CONNECT if abi_version >= _TCP_ABI else 0,
        scopes=_SCOPE_ABSTRACT_SOCKETS_AND_SIGNALS if abi_version >= SCOPE_ABI else 0,
    )
    for path, access in [(scratch_directory, handled_access), *_list_rules(policy)]:
        with suppress(FileNotFoundError, PermissionError):  # the path stays unreadable
            _add_rule(ruleset, path, access & handled_access)
    kernel.enforce_landlock_ruleset(ruleset)
    os.close(ruleset)


def _add_rule(ruleset: int, path: Path | str, access: int) -> None:
    descriptor = os.open(path, os.O_PATH | os.O_NOFOLLOW)
    try:
        mode = os.fstat(descriptor).st_mode
        if not stat.S_ISLNK(mode):  # Landlock checks a link's target, at the target's own path
            kernel.add_landlock_rule(ruleset, descriptor, access if stat.S_ISDIR(mode) else access & _FILE_ACCESS)
    finally:
        os.close(descriptor)


def _list_rules(policy: PathPolicy) -> Iterator[tuple[Path | str, int]]:
    """A rule covers a whole subtree, so a directory that contains a denied path is replaced by its other entries."""
    # Strings, because a directory can have many entries and `Path` objects are slow to build and hash.
    denied = set(map(str, policy.denied))
    denied_ancestors = {str(ancestor) for path in policy.denied for ancestor in path.parents if ancestor.is_dir()}
    pending = list(set(map(str, policy.readable.values())))
    while pending:
        path = pending.pop()
        if path in denied_ancestors:
            yield path, _READ_DIR
            with suppress(PermissionError), os.scandir(path) as entries:
                pending += [entry.path for entry in entries if entry.path not in denied]
        elif path.startswith("/dev/") and not is_within(Path(path), _SHARED_MEMORY):
            yield path, _READ_ONLY | _WRITE_FILE
        else:
            yield path, _READ_ONLY
    for directory in policy.source_directories:
        yield directory, _READ_DIR
    # Landlock itself denies the environ, mem, fd, cwd and root of a process outside the domain.
    yield Path("/proc"), _READ_FILE | _READ_DIR
    yield Path("/proc/self/task"), _WRITE_FILE | _TRUNCATE  # native libraries name their threads through `comm`
    # POSIX semaphores, and so `multiprocessing`, need files here. It cannot be listed.
    shared_memory = _SHARED_MEMORY.resolve()
    if not any(is_within(path, shared_memory) for path in (*policy.denied, *policy.readable.values())):
        yield shared_memory, _READ_FILE | _WRITE_FILE | _TRUNCATE | _MAKE_REG | _REMOVE_FILE
