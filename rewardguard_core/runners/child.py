"""Runs a worker with a clean environment and a timeout, in a sandbox unless the owner has disabled it."""

import os
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, get_args

import msgspec

from rewardguard_core.records.schemas.trajectories import DEFAULT_SANDBOX, Sandbox, Suite
from rewardguard_core.runners.launch import launch
from rewardguard_core.runners.messages import Failed, Finished, Potentials, PotentialsJob, encode
from rewardguard_core.runners.sandbox.plan import BackendName, Enforced, Plan, SetupFailed, Unavailable, WorkerRequest
from rewardguard_core.verdict import Missing, Refusal
from rewardguard_core.workspace import Workspace

# What is passed on is listed, rather than what is held back: a secret can go by any name.
_PASSED = {"PATH", "HOME", "LANG", "TZ", "TMPDIR", "DISPLAY", "PYTHONPATH", "LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH"}
_PASSED_PREFIXES = ("LC_", "CUDA_", "OMP_", "MKL_", "OPENBLAS_", "MUJOCO_", "SDL_", "XLA_")


class NoSandbox(Missing):
    """The kernel supports no sandbox backend. No user code has run."""

    def __init__(self, causes: str) -> None:
        self.summary = f"this machine offers no sandbox ({causes})"
        super().__init__(
            f"{self.summary}; to run without isolation, the owner signs `rewardguard suite --no-sandbox`, "
            "or `rewardguard contract --no-sandbox` for a language model"
        )


def clean_variables(workspace: Workspace) -> dict[str, str]:
    passed = {name: value for name, value in os.environ.items() if name in _PASSED or name.startswith(_PASSED_PREFIXES)}
    return passed | {"REWARDGUARD_HOME": str(workspace.root)}  # where a task's wrappers find the signed reward


def secrets_of(workspace: Workspace) -> list[str]:
    """The folders of private keys and held-out prompts, and wherever a link in them leads."""
    folders = [workspace.root / "keys", workspace.root / "identity", workspace.holdouts]
    links = (path for folder in folders for path in folder.rglob("*") if path.is_symlink())
    return [str(path.resolve()) for path in (*folders, *links)]


@dataclass
class Child:
    workspace: Workspace
    folder: Path  # to start in
    timeout: float
    sandbox: Sandbox | None = field(default_factory=lambda: DEFAULT_SANDBOX)
    shown: Sequence[Path] = ()
    probes: int = 0  # how many it runs at once, each set apart from the others
    variables: Mapping[str, str] = field(default_factory=dict)
    hidden: Sequence[Path] = ()  # unreadable, even inside `folder`, `shown`, a shared path or `sys.path`
    # Of `folder`, and of the import paths that overlap it, only Python sources and extension modules are readable.
    source_only: bool = False
    enforced: Enforced | None = None  # known from its first report on

    def run(self, module: str, job: Any, reports: Any) -> Generator[Any]:
        """Yield the worker's reports. Raises a `Refusal` if it fails, dies or exceeds `timeout`.

        Raises `NoSandbox`, before any user code runs, if `sandbox` is set and the kernel supports no backend.
        """
        request = WorkerRequest(
            module=f"{__package__}.{module}",
            start_directory=str(self.folder.resolve()),
            parent_pid=os.getpid(),
            plan=self._plan(self.sandbox) if self.sandbox else None,
        )
        variables = clean_variables(self.workspace) | dict(self.variables)
        orders = [encode(request), encode(job)]
        with closing(launch(variables, self.folder).lines(orders, self.timeout)) as lines:
            if request.plan:
                self.enforced = _read_setup_reports(lines)
            try:
                for report in map(msgspec.json.Decoder(reports | Failed | Finished).decode, lines):
                    if isinstance(report, Failed):
                        raise Refusal(report.cause)
                    if isinstance(report, Finished):
                        return
                    yield report
            except msgspec.DecodeError as error:
                raise Refusal(f"the child process sent a malformed report: {error}") from None

    def _plan(self, sandbox: Sandbox) -> Plan:
        root = self.workspace.root
        shown = [*self.shown, *(root / path for path in sandbox.shared)]
        hidden = [*self.hidden, self.workspace.evidence, root / "reports"]
        processes = (sandbox.processes + 2) * max(1, self.probes) + 2
        return Plan(
            folder=str(self.folder.absolute()),
            shown=[os.path.normpath(path.absolute()) for path in shown],
            secrets=secrets_of(self.workspace),
            hidden=[str(path.absolute()) for path in hidden],
            candidates=str(self.workspace.candidates),
            configuration=[str(self.workspace.policy), str(root / "trust")],
            source_only=self.source_only,
            memory_bytes=sandbox.memory_mib << 20,
            processes=processes,
            isolates=self.probes > 0,
        )


def _read_setup_reports(lines: Iterator[bytes]) -> Enforced:
    """Each backend that is tried writes one report, before any user code runs."""
    causes = []
    for _ in get_args(BackendName):
        report = msgspec.json.decode(next(lines), type=Enforced | Unavailable | SetupFailed)
        if isinstance(report, Enforced):
            return report
        if isinstance(report, SetupFailed):
            raise Refusal(f"the {report.backend} sandbox could not be set up: {report.cause}")
        causes.append(f"{report.backend}: {report.cause}")
    raise NoSandbox("; ".join(causes))


def task_child(workspace: Workspace, suite: Suite, shown: Sequence[Path] = ()) -> Child:
    """For the owner's task file, under the suite's limits."""
    folder = (workspace.root / suite.task).resolve().parent
    return Child(workspace, folder, suite.timeout_seconds, suite.sandbox, shown)


def detect_sandbox(workspace: Workspace) -> Enforced | None:
    """Run an empty job, and return the sandbox that isolated it, or None if the kernel supports no backend."""
    child = Child(workspace, workspace.policy, 60)
    try:
        list(child.run("potential_process", PotentialsJob(b"", b"", 1), Potentials))
    except NoSandbox:
        return None
    return child.enforced


def has_sandbox(workspace: Workspace) -> bool:
    return detect_sandbox(workspace) is not None
