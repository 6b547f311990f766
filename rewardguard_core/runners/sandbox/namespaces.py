"""The backend that isolates a worker in new user, mount, PID, network, IPC and UTS namespaces.

The supervisor's child creates them. Its child is PID 1 there and enforces the limits; when that exits, the kernel kills
every other process inside. The next child is the worker.
"""

import fcntl
import os
import platform
import signal
import socket
import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Final

from rewardguard_core.runners.sandbox import inspection, kernel, supervision, view
from rewardguard_core.runners.sandbox.backend import Backend, require_kernel_support
from rewardguard_core.runners.sandbox.plan import SCRATCH, Enforced, Plan

_SIOCSIFFLAGS = 0x8914
_IFF_UP = 1


class NamespaceBackend(Backend):
    name: Final = "namespaces"
    plan: Plan

    def __init__(self, plan: Plan) -> None:
        self.plan = plan

    @contextmanager
    def prepare(self) -> Iterator[None]:
        yield

    def supervise(self, child_pid: int, parent_pid: int) -> int | None:
        """PID 1 enforces the limits, and is killed with the supervisor's process group."""
        return supervision.wait_for_exit(child_pid, parent_pid, None)

    def enter(self) -> Enforced:
        with require_kernel_support():
            _create_namespaces()
        if init_pid := os.fork():
            os._exit(os.waitstatus_to_exitcode(os.waitpid(init_pid, 0)[1]))
        kernel.die_with_parent()
        with require_kernel_support():
            # This applies to our user namespace only. A nested one would restore the worker's capabilities.
            Path("/proc/sys/user/max_user_namespaces").write_text("0")
            with socket.socket() as handle:
                fcntl.ioctl(handle, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))
        view.enter(self.plan)
        os.environ.update(HOME=SCRATCH, TMPDIR=SCRATCH, USER="sandbox")
        enforced = Enforced(
            backend=self.name,
            runtime=f"Linux {platform.release()} namespaces",
            sandbox_id=str(Path("/proc/self/ns/net").readlink()),
            routes=inspection.routes(),
            readable_secrets=inspection.find_readable_secrets(self.plan.secrets),
        )
        if worker_pid := os.fork():
            kernel.give_up_privileges()
            supervision.wait_for_exit(worker_pid, os.getppid(), self.plan)
            os._exit(0)
        if self.plan.isolates:
            self._pid_namespace = os.open("/proc/self/ns/pid", os.O_RDONLY)
        else:
            kernel.give_up_privileges()
        return enforced

    def count_external_threads(self) -> int:
        """RLIMIT_NPROC counts only the threads in this user namespace."""
        return 0

    def fork_probe(self) -> int:
        os.unshare(os.CLONE_NEWPID)
        if probe_pid := os.fork():
            os.setns(self._pid_namespace)
        return probe_pid

    def enter_probe(self) -> None:
        os.unshare(os.CLONE_NEWNS | os.CLONE_NEWIPC)
        view.renew()
        kernel.give_up_privileges()

    def count_probe_processes(self) -> int:
        """The namespace's latest PID, which also counts the processes and threads that have exited."""
        return int(Path("/proc/loadavg").read_bytes().split()[-1])

    def kill_probe(self, probe_pid: int) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.kill(probe_pid, signal.SIGKILL)  # it is PID 1 of its namespace


def _create_namespaces() -> None:
    user_id = os.geteuid()
    group_id = os.getegid()
    os.unshare(
        os.CLONE_NEWUSER | os.CLONE_NEWNS | os.CLONE_NEWPID | os.CLONE_NEWNET | os.CLONE_NEWIPC | os.CLONE_NEWUTS
    )
    Path("/proc/self/setgroups").write_text("deny")
    Path("/proc/self/uid_map").write_text(f"{user_id} {user_id} 1")
    Path("/proc/self/gid_map").write_text(f"{group_id} {group_id} 1")
