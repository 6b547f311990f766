"""The auditor's runs of the owner's code: the signed scenarios, and the owner's own potential."""

from collections.abc import Iterable, Iterator

import numpy as np

from rewardguard_core.records.columns import Array
from rewardguard_core.records.inputs import Inputs
from rewardguard_core.records.inventory import load_inventory, load_pinned, require_signed_sources
from rewardguard_core.records.schemas.trajectories import Suite
from rewardguard_core.runners.child import Child, NoSandbox, task_child
from rewardguard_core.runners.messages import Potentials, PotentialsJob, Rehearsal, Rehearsed
from rewardguard_core.workspace import Workspace

_POTENTIAL_SECONDS = 60.0, 1e-3  # to start, and for each state


def rehearse(inputs: Inputs, suite: Suite, policies: Iterable[str]) -> Iterator[Rehearsed]:
    """Play the scenarios in the environments that pay one of the `policies`, given by digest."""
    require_signed_sources(inputs, suite)
    task = (inputs.workspace.root / suite.task).resolve()
    job = Rehearsal(str(task), suite.maximum_steps, list(policies))
    yield from task_child(inputs.workspace, suite).run("scenario_process", job, Rehearsed)
    require_signed_sources(inputs, suite)


def own_potentials(workspace: Workspace, source: bytes, states: Array) -> Array:
    """Each distinct state is computed once."""
    rows = np.ascontiguousarray(states).view(f"V{8 * states.shape[1]}").ravel()
    distinct, inverse = np.unique(rows, return_inverse=True)
    job = PotentialsJob(source, distinct.tobytes(), states.shape[1])
    timeout = _POTENTIAL_SECONDS[0] + _POTENTIAL_SECONDS[1] * len(distinct)
    child = Child(workspace, workspace.policy, timeout)
    try:
        reports = list(child.run("potential_process", job, Potentials))
    except NoSandbox:
        if not _is_sandbox_disabled(workspace):
            raise
        child.sandbox = None
        reports = list(child.run("potential_process", job, Potentials))
    return np.frombuffer(b"".join(report.values for report in reports))[inverse]


def _is_sandbox_disabled(workspace: Workspace) -> bool:
    """Whether the owner has signed `suite --no-sandbox`."""
    if not workspace.suite.exists():
        return False
    inputs = Inputs(workspace)
    return load_pinned(inputs, load_inventory(inputs).value, workspace.suite, "suite", Suite).value.sandbox is None
