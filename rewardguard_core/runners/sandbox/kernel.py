"""The system calls that `os` lacks."""

import ctypes
import os
import signal
import struct
from typing import Any

READ_ONLY, NO_SUID, NO_DEVICES, NO_EXEC, BIND, RECURSIVE, PRIVATE = 1, 2, 4, 8, 1 << 12, 1 << 14, 1 << 18
UNBINDABLE = 1 << 17
_SET_PARENT_DEATH_SIGNAL, _SET_DUMPABLE, _SET_NO_NEW_PRIVILEGES = 1, 4, 38
_MOUNT_SETATTR, _HERE, _AT_RECURSIVE = 442, -100, 0x8000  # the same on every architecture
_CAPABILITIES_V3, _DETACH = 0x20080522, 2
_SET_SECCOMP = 22
_SET_CHILD_SUBREAPER = 36
_SECCOMP_MODE_FILTER = 2
_LANDLOCK_CREATE_RULESET = 444
_LANDLOCK_ADD_RULE = 445
_LANDLOCK_RESTRICT_SELF = 446
_LANDLOCK_GET_VERSION = 1
_LANDLOCK_RULE_PATH_BENEATH = 1

_libc = ctypes.CDLL(None, use_errno=True)


def _call(name: str, *arguments: Any) -> int:
    converted = (
        ctypes.c_long(each) if isinstance(each, int) else os.fsencode(each) if isinstance(each, str) else each
        for each in arguments
    )
    result: int = getattr(_libc, name)(*converted)
    if result < 0:
        error = ctypes.get_errno()
        raise OSError(error, f"{name}: {os.strerror(error)}")
    return result


def mount(source: str, target: str, kind: str | None, flags: int, options: str | None = None) -> None:
    _call("mount", source, target, kind, flags, options)


def make_read_only(root: str) -> None:
    attributes = struct.pack("4Q", READ_ONLY | NO_SUID, 0, 0, 0)
    _call("syscall", _MOUNT_SETATTR, _HERE, root, _AT_RECURSIVE, attributes, len(attributes))


def change_root(root: str) -> None:
    os.chdir(root)
    _call("pivot_root", ".", ".")
    _call("umount2", ".", _DETACH)


def die_with_parent() -> None:
    _call("prctl", _SET_PARENT_DEATH_SIGNAL, signal.SIGKILL, 0, 0, 0)


def give_up_privileges() -> None:
    """No capability, none to be had by running a program, and no sight of this process's memory for its children."""
    _call("prctl", _SET_NO_NEW_PRIVILEGES, 1, 0, 0, 0)
    _call("capset", struct.pack("2I", _CAPABILITIES_V3, 0), bytes(24))
    _call("prctl", _SET_DUMPABLE, 0, 0, 0, 0)


def become_subreaper() -> None:
    """Orphaned descendants become children of this process."""
    _call("prctl", _SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def set_seccomp_filter(instructions: list[bytes]) -> None:
    program = ctypes.create_string_buffer(b"".join(instructions))
    header = struct.pack("HP", len(instructions), ctypes.addressof(program))
    _call("prctl", _SET_SECCOMP, _SECCOMP_MODE_FILTER, header, 0, 0)


def get_landlock_abi_version() -> int:
    return _call("syscall", _LANDLOCK_CREATE_RULESET, None, 0, _LANDLOCK_GET_VERSION)


def create_landlock_ruleset(filesystem_access: int, network_access: int, scopes: int) -> int:
    """Return its descriptor. An older kernel accepts the fields that it does not know if they are 0."""
    attributes = struct.pack("3Q", filesystem_access, network_access, scopes)
    return _call("syscall", _LANDLOCK_CREATE_RULESET, attributes, len(attributes), 0)


def add_landlock_rule(ruleset: int, descriptor: int, access: int) -> None:
    attributes = struct.pack("=Qi", access, descriptor)
    _call("syscall", _LANDLOCK_ADD_RULE, ruleset, _LANDLOCK_RULE_PATH_BENEATH, attributes, 0)


def enforce_landlock_ruleset(ruleset: int) -> None:
    _call("syscall", _LANDLOCK_RESTRICT_SELF, ruleset, 0)
