"""The backend that isolates a worker with Landlock and a seccomp filter. It needs no privileges and no namespaces."""

import os
import platform
import shutil
import socket
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Final

from rewardguard_core.runners.sandbox import inspection, kernel, landlock_rules, seccomp, supervision
from rewardguard_core.runners.sandbox.backend import Backend, require_kernel_support
from rewardguard_core.runners.sandbox.paths import build_path_policy
from rewardguard_core.runners.sandbox.plan import Enforced, Plan
from rewardguard_core.runners.sandbox.seccomp import Rule


class LandlockBackend(Backend):
    name: Final = "landlock"
    plan: Plan

    def __init__(self, plan: Plan) -> None:
        self.plan = plan

    @contextmanager
    def prepare(self) -> Iterator[None]:
        self._trusted_pids = [os.getpid(), os.getppid()]
        with super().prepare(), tempfile.TemporaryDirectory(prefix="rewardguard-") as scratch_directory:
            self._scratch_directory = Path(scratch_directory)
            yield

    def enter(self) -> Enforced:
        with require_kernel_support():
            self._abi_version = kernel.get_landlock_abi_version()
        self._path_policy = build_path_policy(self.plan)
        kernel.give_up_privileges()
        self._restrict_paths(self._scratch_directory)
        seccomp.install_filter(self._list_syscall_rules())
        if self._abi_version < landlock_rules.PATHNAME_SOCKET_ABI:
            import multiprocessing  # deferred, because every supervisor imports this module

            # The default start method, forkserver, calls connect(). `set_start_method` would forbid the user's call.
            default_context = multiprocessing.context._default_context
            vars(default_context)["_default_context"] = multiprocessing.get_context("spawn")
        return Enforced(
            backend=self.name,
            runtime=f"Linux {platform.release()} Landlock ABI {self._abi_version}",
            sandbox_id=f"landlock:{socket.gethostname()}:{os.getpid()}",
            routes=inspection.find_usable_socket_types(),
            readable_secrets=inspection.find_readable_secrets(self.plan.secrets),
        )

    def _restrict_paths(self, scratch_directory: Path) -> None:
        landlock_rules.restrict_self(self._path_policy, scratch_directory, self._abi_version)
        os.environ.update(HOME=str(scratch_directory), TMPDIR=str(scratch_directory), USER="sandbox")
        tempfile.tempdir = None  # discard the cached value of the previous TMPDIR

    def _list_syscall_rules(self) -> list[Rule]:
        """Cover what this Landlock ABI does not. A rule that must precede an allow rule comes first."""
        rules = []
        if self._abi_version < landlock_rules.TRUNCATE_ABI:
            rules += seccomp.TRUNCATE_RULES
        if self._abi_version < landlock_rules.SCOPE_ABI:
            rules += seccomp.list_signal_rules(self._trusted_pids)
        if self._abi_version < landlock_rules.PATHNAME_SOCKET_ABI:
            rules += seccomp.UNIX_SOCKET_RULES
        return rules + seccomp.BASE_RULES

    def count_external_threads(self) -> int:
        """RLIMIT_NPROC counts all of the user's threads. The machine's total bounds them; allow it to double."""
        return 2 * int(Path("/proc/loadavg").read_text().split()[3].partition("/")[2])

    def enter_probe(self) -> None:
        """A nested Landlock domain separates the probe from its siblings and from the worker."""
        super().enter_probe()
        scratch_directory = self._get_probe_directory(os.getpid())
        scratch_directory.mkdir()
        self._restrict_paths(scratch_directory)
        seccomp.install_filter(seccomp.PROCESS_GROUP_RULES)

    def count_probe_processes(self) -> int:
        """The processes and threads that still exist in the probe's process group."""
        statuses = supervision.read_statuses(supervision.list_pids()).values()
        return sum(status.thread_count for status in statuses if status.group_id == os.getpid())

    def kill_probe(self, probe_pid: int) -> None:
        super().kill_probe(probe_pid)
        shutil.rmtree(self._get_probe_directory(probe_pid), ignore_errors=True)  # `prepare` removes any remainder

    def _get_probe_directory(self, probe_pid: int) -> Path:
        return self._scratch_directory / f"probe-{probe_pid}"
