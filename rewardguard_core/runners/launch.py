"""A child process from its start to its end. It gets its orders later, so it can start while they are being checked."""

import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Generator, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path

from rewardguard_core.runners.sandbox.supervision import KILL_TIMEOUT_SECONDS
from rewardguard_core.verdict import Refusal

_MAX_REPORT_BYTES = 256 << 20
_EXIT_POLL_SECONDS = 0.001


def module_command(module: str, *arguments: str) -> list[str]:
    return [sys.executable, "-P", "-B", "-m", f"{__package__}.{module}", *arguments]


class Launched:
    def __init__(self, variables: Mapping[str, str], folder: Path) -> None:
        self.waiting_as: Mapping[str, str] | None = variables
        with ExitStack() as stack:
            self._log = stack.enter_context(tempfile.TemporaryFile())
            self._process = subprocess.Popen(
                module_command("sandbox"),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._log,
                env=variables,
                cwd=folder,
                start_new_session=True,
            )
            stack.enter_context(self._process)
            stack.callback(self._kill)
            self.close = stack.pop_all().close

    def _kill(self) -> None:
        if self.waiting_as is None:  # before its request, the supervisor has nothing to clean up
            self._terminate_supervisor()
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)

    def _terminate_supervisor(self) -> None:
        """On SIGTERM the supervisor kills the worker's descendants and removes its scratch directory.

        The signal is repeated because a supervisor that inherited SIG_IGN discards it during start-up.
        """
        deadline = time.monotonic() + 2 * KILL_TIMEOUT_SECONDS
        while self._process.poll() is None and time.monotonic() < deadline:
            self._process.terminate()
            time.sleep(_EXIT_POLL_SECONDS)

    def lines(self, orders: list[bytes], timeout: float) -> Generator[bytes]:
        """Send a line for each order, and give those that come back. Raises a `Refusal` when there are no more."""
        self.waiting_as, late, child = None, threading.Event(), self._process
        assert child.stdin and child.stdout

        def expire() -> None:
            late.set()
            self._kill()

        (deadline := threading.Timer(timeout, expire)).start()
        try:
            with suppress(BrokenPipeError), child.stdin:  # what it said before it ended is still to be read
                child.stdin.writelines(order + b"\n" for order in orders)
            while (line := child.stdout.readline(_MAX_REPORT_BYTES)).endswith(b"\n"):
                yield line
            if late.is_set():
                raise Refusal(f"it took more than the limit of {timeout:g} s")
            self._log.seek(max(0, os.fstat(self._log.fileno()).st_size - 300))
            raise Refusal(f"the environment's process died: {self._log.read().decode(errors='replace').strip()}")
        finally:
            deadline.cancel()
            self.close()


_early: ContextVar[Launched | None] = ContextVar("early", default=None)


@contextmanager
def launched_early(variables: Mapping[str, str]) -> Iterator[None]:
    """For the next `launch` of the same, whose orders must then name its folder."""
    with ExitStack() as stack:
        # Python would take a relative place from the folder that it starts in.
        if all(map(os.path.isabs, variables.get("PYTHONPATH", "/").split(os.pathsep))):
            with suppress(OSError):  # `launch` will meet it again, where it becomes evidence
                early = stack.enter_context(closing(Launched(variables, Path("/"))))
                stack.enter_context(_early.set(early))
        yield


def launch(variables: Mapping[str, str], folder: Path) -> Launched:
    early = _early.get()
    return early if early and early.waiting_as == variables else Launched(variables, folder)
