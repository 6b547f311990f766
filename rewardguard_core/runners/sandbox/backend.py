"""The interface of a sandbox backend."""

import errno
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar

from rewardguard_core.runners.sandbox import kernel, supervision
from rewardguard_core.runners.sandbox.plan import Plan

# What a kernel, a container's seccomp profile or a security module returns for a feature that it lacks or forbids.
_UNSUPPORTED_ERRNOS = {
    errno.EACCES,
    errno.EINVAL,
    errno.ENODEV,
    errno.ENOENT,
    errno.ENOSPC,
    errno.ENOSYS,
    errno.EOPNOTSUPP,
    errno.EPERM,
    errno.EROFS,
    errno.EUSERS,
}


class UnsupportedError(Exception):
    """The kernel lacks or forbids a feature that the backend needs."""


@contextmanager
def require_kernel_support() -> Iterator[None]:
    """Wrap only calls that do not depend on the user's paths, so that a bad path never selects a weaker backend."""
    try:
        yield
    except OSError as error:
        if error.errno in _UNSUPPORTED_ERRNOS:
            raise UnsupportedError(error.strerror) from error
        raise


class Backend:
    """Supervises a worker without isolating it. A subclass adds `enter`, which returns in the isolated worker."""

    plan: Plan | None = None

    @contextmanager
    def prepare(self) -> Iterator[None]:
        """In the supervisor: hold the resources that the worker needs, from before its fork until after its exit."""
        if sys.platform == "linux":
            kernel.become_subreaper()
        yield

    def supervise(self, child_pid: int, parent_pid: int) -> int | None:
        """In the supervisor: wait as `wait_for_exit` does, then kill every descendant."""
        try:
            return supervision.wait_for_exit(child_pid, parent_pid, self.plan)
        finally:
            supervision.kill_descendants()

    def fork_probe(self) -> int:
        """In the worker: as `os.fork`. The child calls `enter_probe` before it runs user code."""
        return os.fork()

    def enter_probe(self) -> None:
        os.setpgid(0, 0)

    def count_probe_processes(self) -> int:
        """In a probe: the count to compare with the process limit, or 0 if this backend has none."""
        return 0

    def kill_probe(self, probe_pid: int) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(probe_pid, signal.SIGKILL)


active_backend: ContextVar[Backend] = ContextVar("active_backend")  # set in the worker before its module runs
