"""Waits for a worker, enforces the limits on its whole process tree, and kills that tree."""

import os
import signal
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from rewardguard_core.runners.sandbox.plan import Plan

KILL_TIMEOUT_SECONDS = 5
_POLL_SECONDS = 0.05
_SIGNALS = {signal.SIGALRM, signal.SIGCHLD, signal.SIGTERM}


class ProcessStatus(NamedTuple):
    parent_pid: int
    group_id: int
    thread_count: int


def list_pids() -> set[int]:
    return {int(path.name) for path in Path("/proc").glob("[0-9]*")}


def read_statuses(pids: set[int]) -> dict[int, ProcessStatus]:
    """Processes that have exited are omitted."""
    statuses = {}
    for pid in pids:
        with suppress(OSError, IndexError):
            fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
            statuses[pid] = ProcessStatus(
                parent_pid=int(fields[1]), group_id=int(fields[2]), thread_count=int(fields[17])
            )
    return statuses


class _ProcessTree:
    """The descendants of this process. It must be a subreaper or PID 1, so that an orphan remains its descendant."""

    def __init__(self) -> None:
        self._is_descendant: dict[int, bool] = {}

    def list_descendants(self) -> list[int]:
        pids = list_pids()
        known = {pid: is_descendant for pid, is_descendant in self._is_descendant.items() if pid in pids}
        known |= {0: False, os.getpid(): True}
        statuses = read_statuses(pids - known.keys())
        while children := [pid for pid, status in statuses.items() if status.parent_pid in known]:
            known |= {pid: known[statuses.pop(pid).parent_pid] for pid in children}
        self._is_descendant = known
        return [pid for pid, is_descendant in known.items() if is_descendant and pid != os.getpid()]


def block_signals() -> None:
    """Call before the fork, so that `wait_for_exit` misses no signal and SIGTERM cannot interrupt the clean-up."""
    signal.pthread_sigmask(signal.SIG_BLOCK, _SIGNALS)


def reset_signal_dispositions() -> None:
    """SIG_IGN survives exec. An ignored SIGTERM hangs `Pool.terminate` in the worker, and SIGCHLD breaks `waitpid`."""
    for signal_number in _SIGNALS:
        signal.signal(signal_number, signal.SIG_DFL)


def unblock_signals() -> None:
    signal.pthread_sigmask(signal.SIG_UNBLOCK, _SIGNALS)


def wait_for_exit(child_pid: int, parent_pid: int, plan: Plan | None) -> int | None:
    """Return the child's exit code, or None on SIGTERM, on the parent's exit, or when a limit of `plan` is exceeded.

    The parent is polled because PR_SET_PDEATHSIG fires when the thread that started this process exits.
    """
    tree = _ProcessTree()
    signal.setitimer(signal.ITIMER_REAL, _POLL_SECONDS, _POLL_SECONDS)
    while True:
        exited_pid, status = os.waitpid(-1, os.WNOHANG)
        if exited_pid == child_pid:
            return os.waitstatus_to_exitcode(status)
        if exited_pid and signal.SIGALRM not in signal.sigpending():
            continue
        received = signal.sigwait(_SIGNALS)
        if received == signal.SIGTERM or os.getppid() != parent_pid:
            return None
        if plan and received == signal.SIGALRM and (limit := _find_exceeded_limit(plan, tree.list_descendants())):
            os.write(2, f"\nit exceeded the sandbox's limit of {limit}".encode())
            return None


def _find_exceeded_limit(plan: Plan, pids: list[int]) -> str | None:
    """Resource limits apply per process and partly exempt root, so the totals are checked here."""
    if len(pids) > plan.processes:
        return f"{plan.processes} processes"
    if sum(map(_read_anonymous_bytes, pids)) > plan.memory_bytes:
        return f"{plan.memory_bytes >> 20:,} MiB"
    return None


def _read_anonymous_bytes(pid: int) -> int:
    with suppress(OSError):
        lines = Path(f"/proc/{pid}/status").read_bytes().splitlines()
        return sum(int(line.split()[1]) << 10 for line in lines if line.startswith((b"RssAnon", b"RssShmem")))
    return 0


def kill_descendants() -> None:
    """Kill and reap until no child is left. Without /proc none can be found, and the caller kills the process group."""
    tree = _ProcessTree()
    deadline = time.monotonic() + KILL_TIMEOUT_SECONDS
    with suppress(ChildProcessError):
        while list_pids() and time.monotonic() < deadline:
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
            for pid in tree.list_descendants():
                with suppress(ProcessLookupError, PermissionError):
                    os.kill(pid, signal.SIGKILL)
            time.sleep(0.001)
