"""Serves the verifier on loopback for the length of one audit, where one machine holds every domain."""

import select
import socket
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rewardguard_core.runners.child import clean_variables
from rewardguard_core.runners.launch import module_command
from rewardguard_core.verdict import Refusal
from rewardguard_core.workspace import Workspace

_START_SECONDS = 120


@contextmanager
def local_verifier(workspace: Workspace, source: Path) -> Iterator[str]:
    """Gives its address."""
    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        subprocess.Popen(
            module_command("audit.service", str(source), str(listener.fileno())),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=clean_variables(workspace),
            pass_fds=[listener.fileno()],
            text=True,
        ) as service,
    ):
        try:
            assert service.stdout
            answer = service.stdout.readline() if select.select([service.stdout], [], [], _START_SECONDS)[0] else ""
            if answer != "\n":
                raise Refusal(f"the verifier did not start: {answer.strip() or source}")
            yield f"https://127.0.0.1:{listener.getsockname()[1]}/verify"
        finally:
            service.kill()
