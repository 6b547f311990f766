"""The messages between a parent and the supervisor of its worker."""

from typing import Literal

import msgspec

SCRATCH = "/scratch"  # the only writable directory in the mount namespace
SCRATCH_BYTES = 1 << 30

BackendName = Literal["namespaces", "landlock"]


class Plan(msgspec.Struct):
    folder: str  # to start in
    shown: list[str]  # read-only, beside the system and Python
    secrets: list[str]  # never shown, even inside what is
    hidden: list[str]  # as `secrets`, but not credentials, so the sandbox's receipt does not cover them
    candidates: str  # unreadable, except for the paths of `shown` inside a candidate
    configuration: list[str]  # as `shown`, but subject to `source_only`
    source_only: bool
    memory_bytes: int
    processes: int
    isolates: bool = False  # the worker isolates its own children, and keeps the privileges that this needs


class WorkerRequest(msgspec.Struct):
    module: str
    start_directory: str
    parent_pid: int  # the worker is killed when this process exits
    plan: Plan | None  # None runs the worker without a sandbox


class Enforced(msgspec.Struct, tag=True):
    """The result of inspecting the sandbox from inside."""

    backend: BackendName
    runtime: str
    sandbox_id: str
    routes: list[str]  # the interfaces, or under Landlock the socket types, through which a network is reachable
    readable_secrets: list[str]


class Unavailable(msgspec.Struct, tag=True):
    """The kernel does not support or allow `backend`."""

    backend: BackendName
    cause: str


class SetupFailed(msgspec.Struct, tag=True):
    backend: BackendName
    cause: str
