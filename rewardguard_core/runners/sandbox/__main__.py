"""`python -m rewardguard_core.runners.sandbox` reads a `WorkerRequest` from its first line of input, and supervises it.

This process stays outside the sandbox and runs no user code. It tries each backend in a child process, which writes one
set-up report: `Enforced`, `Unavailable` or `SetupFailed`.
"""

import os
import resource
import runpy
import signal
import sys
import traceback
from contextlib import suppress
from typing import NoReturn

import msgspec

from rewardguard_core.runners.sandbox import kernel, supervision
from rewardguard_core.runners.sandbox.backend import Backend, UnsupportedError, active_backend
from rewardguard_core.runners.sandbox.landlock import LandlockBackend
from rewardguard_core.runners.sandbox.namespaces import NamespaceBackend
from rewardguard_core.runners.sandbox.plan import SCRATCH_BYTES, Plan, SetupFailed, Unavailable, WorkerRequest

_UNSUPPORTED_EXIT_CODE = 77
_MAX_THREADS = 1024  # RLIMIT_NPROC counts threads as processes


def _write_report(report: msgspec.Struct) -> None:
    os.write(1, msgspec.json.encode(report) + b"\n")


def _set_resource_limits(plan: Plan, external_thread_count: int) -> None:
    limits = {
        resource.RLIMIT_DATA: plan.memory_bytes,
        resource.RLIMIT_NPROC: plan.processes + _MAX_THREADS + external_thread_count,
        resource.RLIMIT_FSIZE: SCRATCH_BYTES,
        resource.RLIMIT_CORE: 0,
    }
    for kind, limit in limits.items():
        with suppress(ValueError):  # the hard limit is already lower
            resource.setrlimit(kind, (limit, limit))
    os.nice(1)  # so that the worker cannot starve its supervisor


def _enter_sandbox(backend: NamespaceBackend | LandlockBackend) -> None:
    """Return only in the isolated worker. Otherwise report the cause and exit."""
    try:
        if sys.platform != "linux":
            raise UnsupportedError("requires Linux")
        enforced = backend.enter()
        _set_resource_limits(backend.plan, backend.count_external_threads())
    except UnsupportedError as error:
        _write_report(Unavailable(backend=backend.name, cause=str(error)))
        os._exit(_UNSUPPORTED_EXIT_CODE)
    except Exception as error:
        _write_report(SetupFailed(backend=backend.name, cause=f"{type(error).__name__}: {error}"))
        os._exit(1)
    _write_report(enforced)


def _run_worker(request: WorkerRequest, backend: Backend) -> NoReturn:
    try:
        if sys.platform == "linux":
            kernel.die_with_parent()
        if isinstance(backend, NamespaceBackend | LandlockBackend):
            _enter_sandbox(backend)
        os.chdir(request.start_directory)
        supervision.unblock_signals()
        active_backend.set(backend)
        runpy.run_module(request.module, run_name="__main__")
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(0)  # never return into the supervisor's stack


def main() -> None:
    supervision.reset_signal_dispositions()
    request = msgspec.json.decode(sys.stdin.buffer.readline(), type=WorkerRequest)
    plan = request.plan
    supervision.block_signals()
    for backend in [NamespaceBackend(plan), LandlockBackend(plan)] if plan else [Backend()]:
        with backend.prepare():
            child_pid = os.fork()
            if not child_pid:
                _run_worker(request, backend)
            exit_code = backend.supervise(child_pid, request.parent_pid)
        if exit_code != _UNSUPPORTED_EXIT_CODE:
            break
    os.killpg(os.getpid(), signal.SIGKILL)  # where there is no /proc, this is what ends the worker's descendants


if __name__ == "__main__":
    main()
