"""A seccomp filter for the system calls that Landlock does not restrict."""

import errno
import os
import platform
import socket
import struct
import sys
from typing import NamedTuple

from rewardguard_core.runners.sandbox import kernel
from rewardguard_core.runners.sandbox.backend import UnsupportedError, require_kernel_support
from rewardguard_core.runners.sandbox.syscalls import AUDIT_ARCHITECTURES, SYSCALL_NUMBERS

_ALLOW = 0x7FFF0000
_RETURN_ERRNO = 0x00050000
_SKIP = _RETURN_ERRNO  # with errno 0: the call succeeds and has no effect
_DENY = _RETURN_ERRNO | errno.EACCES
_NOT_IMPLEMENTED = _RETURN_ERRNO | errno.ENOSYS

# Classic BPF opcodes, and offsets in `struct seccomp_data`.
_LOAD = 0x20
_AND = 0x54
_JUMP_IF_EQUAL = 0x15
_JUMP_IF_AT_LEAST = 0x35
_RETURN = 0x06
_NUMBER_OFFSET = 0
_ARCHITECTURE_OFFSET = 4
_ARGUMENTS_OFFSET = 16

_X32_SYSCALL_BIT = 0x40000000
_SOCKET_TYPE_MASK = 0xF


class Rule(NamedTuple):
    """Matches `syscall` if the argument at `argument_index`, under `mask`, equals `value`. The first match applies."""

    syscall: str
    action: int
    argument_index: int | None = None
    value: int = 0
    mask: int = 0xFFFFFFFF


def _list_rules(action: int, *syscalls: str) -> list[Rule]:
    return [Rule(syscall, action) for syscall in syscalls]


BASE_RULES = [
    # Networks. io_uring would create sockets without the system call.
    Rule("socket", _ALLOW, argument_index=0, value=socket.AF_UNIX),
    Rule("socketpair", _ALLOW, argument_index=0, value=socket.AF_UNIX),
    *_list_rules(_DENY, "socket", "socketpair"),
    Rule("io_uring_setup", _NOT_IMPLEMENTED),
    # Other processes' resource limits, IPC objects and keyrings.
    Rule("prlimit64", _ALLOW, argument_index=0, value=0),
    *_list_rules(_DENY, "prlimit64", "add_key", "request_key", "keyctl", "mq_open", "mq_unlink"),
    *_list_rules(_DENY, "shmget", "shmat", "shmctl", "msgget", "msgsnd", "msgrcv", "msgctl"),
    *_list_rules(_DENY, "semget", "semop", "semtimedop", "semctl"),
    # File metadata. A filter cannot tell the scratch directory from others, and an error would break `shutil.copy`.
    *_list_rules(_SKIP, "chmod", "fchmod", "fchmodat", "fchmodat2", "chown", "fchown", "lchown", "fchownat"),
    *_list_rules(_SKIP, "utime", "utimes", "futimesat", "utimensat", "file_setattr"),
    *_list_rules(_SKIP, "setxattr", "lsetxattr", "fsetxattr", "setxattrat"),
    *_list_rules(_SKIP, "removexattr", "lremovexattr", "fremovexattr", "removexattrat"),
]
TRUNCATE_RULES = [
    Rule("truncate", _DENY),
    Rule("openat2", _NOT_IMPLEMENTED),  # its flags are behind a pointer
    *(
        Rule(syscall, _DENY, argument_index=flags_index, value=os.O_TRUNC | mode, mask=os.O_TRUNC | os.O_ACCMODE)
        for syscall, flags_index in {"open": 1, "openat": 2}.items()
        for mode in (os.O_RDONLY, os.O_ACCMODE)  # the modes that Landlock does not check as writes
    ),
]
UNIX_SOCKET_RULES = [
    Rule("connect", _DENY),
    *(
        Rule(syscall, _DENY, argument_index=1, value=socket_type, mask=_SOCKET_TYPE_MASK)
        for syscall in ("socket", "socketpair")
        for socket_type in (socket.SOCK_DGRAM, socket.SOCK_RAW)  # these can send to a path without connect()
    ),
]
PROCESS_GROUP_RULES = _list_rules(_SKIP, "setsid", "setpgid")


def list_signal_rules(protected_pids: list[int]) -> list[Rule]:
    """Deny signals to `protected_pids`, to their process groups, to the caller's group (0) and to all (-1)."""
    targets = [0, -1, *protected_pids, *(-os.getpgid(pid) for pid in protected_pids)]
    syscalls = ("kill", "tkill", "tgkill", "rt_sigqueueinfo", "rt_tgsigqueueinfo")
    rules = [Rule(syscall, _DENY, argument_index=0, value=target) for syscall in syscalls for target in targets]
    return [*rules, Rule("pidfd_send_signal", _NOT_IMPLEMENTED)]


def install_filter(rules: list[Rule]) -> None:
    machine = platform.machine()
    if machine not in AUDIT_ARCHITECTURES or sys.maxsize < 1 << 32:
        raise UnsupportedError(f"the seccomp filter requires 64-bit Python on {' or '.join(AUDIT_ARCHITECTURES)}")
    instructions = [
        _encode(_LOAD, _ARCHITECTURE_OFFSET),
        _encode(_JUMP_IF_EQUAL, AUDIT_ARCHITECTURES[machine], skip_if_true=1),
        _encode(_RETURN, _NOT_IMPLEMENTED),
        _encode(_LOAD, _NUMBER_OFFSET),
        _encode(_JUMP_IF_AT_LEAST, _X32_SYSCALL_BIT, skip_if_false=1),
        _encode(_RETURN, _NOT_IMPLEMENTED),
    ]
    for rule in rules:
        number = SYSCALL_NUMBERS[rule.syscall].get(machine)
        if number is not None:
            instructions += _compile_rule(rule, number)
    instructions.append(_encode(_RETURN, _ALLOW))
    with require_kernel_support():
        kernel.set_seccomp_filter(instructions)


def _compile_rule(rule: Rule, number: int) -> list[bytes]:
    body = []
    if rule.argument_index is not None:
        body = [
            _encode(_LOAD, _ARGUMENTS_OFFSET + 8 * rule.argument_index),  # the low 32 bits, on a little-endian machine
            _encode(_AND, rule.mask),
            _encode(_JUMP_IF_EQUAL, rule.value & rule.mask, skip_if_false=1),
        ]
    body.append(_encode(_RETURN, rule.action))
    return [_encode(_LOAD, _NUMBER_OFFSET), _encode(_JUMP_IF_EQUAL, number, skip_if_false=len(body)), *body]


def _encode(opcode: int, operand: int, skip_if_true: int = 0, skip_if_false: int = 0) -> bytes:
    return struct.pack("HBBI", opcode, skip_if_true, skip_if_false, operand)
