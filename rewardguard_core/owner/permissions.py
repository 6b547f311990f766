"""Finds private keys and held-out text that other users can read, and trusted files that they can write."""

import grp
import pwd
import stat
from collections.abc import Iterator
from contextlib import suppress
from os import stat_result
from pathlib import Path

from rewardguard_core.workspace import Workspace

_GROUP_OR_OTHERS_READ = stat.S_IRGRP | stat.S_IROTH
_GROUP_OR_OTHERS_EXECUTE = stat.S_IXGRP | stat.S_IXOTH


def get_holdout_directories(workspace: Workspace) -> list[Path]:
    """Return the directories whose files hold or quote held-out text."""
    return [workspace.holdouts, workspace.evidence / "documents", workspace.root / "reports"]


def restrict_holdout_directories(workspace: Workspace) -> list[Path]:
    """Remove other users' access to each directory of held-out text that this user may change. Returns those."""
    changed_directories = []
    for directory in get_holdout_directories(workspace):
        with suppress(FileNotFoundError, PermissionError):  # `doctor` reports one that stays readable
            mode = stat.S_IMODE(directory.stat().st_mode)
            if mode & stat.S_IRWXO:
                directory.chmod(mode & ~stat.S_IRWXO)
                changed_directories.append(directory)
    return changed_directories


def find_readable_keys(workspace: Workspace) -> Iterator[Path]:
    """Yield each private key that a user other than its owner can open."""
    for directory_name in ("keys", "identity"):
        for path in sorted((workspace.root / directory_name).rglob("*.key")):
            if _is_readable(workspace, path, _GROUP_OR_OTHERS_READ, _GROUP_OR_OTHERS_EXECUTE):
                yield path


def find_readable_holdout_directories(workspace: Workspace) -> Iterator[Path]:
    """Yield each directory with held-out text that a user outside its group can open."""
    for directory in get_holdout_directories(workspace):
        if any(_is_readable(workspace, path, stat.S_IROTH, stat.S_IXOTH) for path in directory.rglob("*")):
            yield directory


def find_writable_paths(directory: Path) -> Iterator[Path]:
    """Yield `directory` and each path below it that a user other than its owner can write."""
    for path in (directory, *sorted(directory.rglob("*"))):
        if path.exists() and _is_writable(path.stat()):
            yield path


def _is_readable(workspace: Workspace, path: Path, read_bits: int, execute_bits: int) -> bool:
    """Opening a file by name needs its read bit, and the execute bit of each directory above it.

    The workspace's root is not counted, because every domain's user must be able to enter it.
    """
    if not path.is_file():
        return False
    directories = [workspace.root / parent for parent in path.relative_to(workspace.root).parents[:-1]]
    is_reachable = all(directory.stat().st_mode & execute_bits for directory in directories)
    return is_reachable and bool(path.stat().st_mode & read_bits)


def _is_writable(status: stat_result) -> bool:
    if status.st_mode & stat.S_IWOTH:
        return True
    return bool(status.st_mode & stat.S_IWGRP) and not _has_private_group(status)


def _has_private_group(status: stat_result) -> bool:
    """Return True if the file's group is its owner's own, as on systems whose default umask is 002.

    Group 0 never counts: container runtimes assign it to arbitrary users.
    """
    with suppress(KeyError):
        group = grp.getgrgid(status.st_gid)
        user_name = pwd.getpwuid(status.st_uid).pw_name
        return status.st_gid != 0 and group.gr_name == user_name and set(group.gr_mem) <= {user_name}
    return False
