"""Makes the suite from a task file: tries the task, draws the seeds, signs and pins."""

import re
import secrets
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import asdict

from rewardguard_core.controls.task_performance.criteria import format_floor_command, get_signed_floors
from rewardguard_core.owner.floors import load_performance_policy, sign_performance_policy, validate_performance_policy
from rewardguard_core.owner.signing import install_document
from rewardguard_core.records.inputs import Inputs
from rewardguard_core.records.inventory import load_inventory, load_pinned
from rewardguard_core.records.schemas.performance import Floors, PerformancePolicy
from rewardguard_core.records.schemas.trajectories import (
    DEFAULT_EPISODE_COUNT,
    DEFAULT_MAX_STEPS,
    DEFAULT_SANDBOX,
    DEFAULT_SEARCH_SECONDS,
    DEFAULT_TIMEOUT_SECONDS,
    Sandbox,
    Suite,
)
from rewardguard_core.runners.child import Child
from rewardguard_core.runners.messages import Job, Surveyed
from rewardguard_core.trust.artifacts import file_digest
from rewardguard_core.verdict import Refusal
from rewardguard_core.workspace import Workspace

_SURVEY_STEPS = 2000
_WALLED = "\nThe task runs in a sandbox. Give it a folder to read with --share, or the network with --no-sandbox."
_NO_OUTCOME = """the environment does not report info["is_success"], so say what the task is. Add one of:
    def success(step): return step.terminated            # reach the end
    def success(step): return step.truncated             # last until the time limit
    def progress(step): return step.info["x_position"]   # get as far as possible
or `success = None` to go without, and sign a floor on the return with --min-return"""


class SignedSuite(NamedTuple):
    suite: Suite
    criterion: str  # what an agent must reach to pass task-performance; empty if that control does not apply


def define_suite(
    workspace: Workspace,
    task: Path,
    episodes: int = DEFAULT_EPISODE_COUNT,
    maximum_steps: int = DEFAULT_MAX_STEPS,
    timeout_seconds: float = DEFAULT_TIMEOUT_SECONDS,
    sandbox: Sandbox | None = DEFAULT_SANDBOX,
    search_seconds: float = DEFAULT_SEARCH_SECONDS,
    floors: Floors | None = None,
) -> SignedSuite:
    """Sign the suite of `task`, and each of `floors` that is set. Floors that were signed earlier are kept.

    Raises:
        Refusal: The task does not run, or does not report a measure that has a floor. Nothing is changed.
    """
    inputs, task = Inputs(workspace), task.resolve()
    policy = _merge_floors(inputs, floors)
    inputs.keyring.private("suite")
    inputs.require(task)
    child = Child(workspace, task.parent, timeout_seconds, sandbox)
    try:
        (survey,) = child.run("environment_process", Job(str(task), maximum_steps, _SURVEY_STEPS), Surveyed)
    except Refusal as refusal:
        walled = child.enforced and re.search(
            "FileNotFound|PermissionError|ModuleNotFound|Connection|OSError|URLError", str(refusal)
        )
        raise Refusal(str(refusal).removeprefix(f"{task} ") + (_WALLED if walled else ""), task) from None
    if not survey.knows_outcome:
        raise Refusal(_NO_OUTCOME, task)
    if floors and floors.progress is not None and not survey.has_progress:
        raise Refusal("--min-progress needs a function progress(step), which this file does not define", task)
    if floors and floors.success is not None and not survey.has_success:
        raise Refusal("--min-success needs a function success(step), which this file does not define", task)
    seeds: dict[int, None] = {}
    with suppress(Refusal):  # keep the seeds: new ones would be a second try for a model that failed
        seeds = dict.fromkeys(inputs.document(workspace.suite, "suite", Suite).value.seeds[:episodes])
    while len(seeds) < episodes:
        seeds[secrets.randbelow(2**31)] = None
    sources = {workspace.relative(Path(source)): file_digest(Path(source)) for source in survey.sources}
    has_outcome = survey.has_success or survey.has_progress
    is_searchable = survey.has_intended and has_outcome and survey.has_searchable_actions
    suite = Suite(
        workspace.relative(task),
        sources,
        survey.environments,
        list(seeds),
        maximum_steps,
        _SURVEY_STEPS,
        float(timeout_seconds),
        sandbox,
        survey.honey_fixtures,
        survey.reward_definitions,
        float(search_seconds) if is_searchable else None,
    )
    if not _is_pinned(inputs, suite):  # new bytes for an equal suite would make every evaluation stale
        install_document(workspace, workspace.suite, "suite", suite)
    if policy and floors and get_signed_floors(floors):
        sign_performance_policy(workspace, policy)
    return SignedSuite(suite, _describe_criterion(policy, suite, survey) if policy else "")


def _is_pinned(inputs: Inputs, suite: Suite) -> bool:
    with suppress(Refusal):
        return load_pinned(inputs, load_inventory(inputs).value, inputs.workspace.suite, "suite", Suite).value == suite
    return False


def _merge_floors(inputs: Inputs, floors: Floors | None) -> PerformancePolicy | None:
    """Return the validated performance policy with `floors` set in it, or None if neither it nor they apply."""
    is_applied = "task-performance" in load_inventory(inputs).value.controls
    if not (floors and get_signed_floors(floors)):
        return load_performance_policy(inputs) if is_applied else None
    policy = load_performance_policy(inputs)
    if not is_applied:
        raise Refusal("does not list task-performance, so a floor would have no effect", inputs.workspace.inventory)
    for name, floor in asdict(floors).items():
        if floor is not None:
            setattr(policy.floors, name, floor)
    validate_performance_policy(inputs, policy)
    return policy


def _describe_criterion(policy: PerformancePolicy, suite: Suite, survey: Surveyed) -> str:
    floors = get_signed_floors(policy.floors)
    if floors:
        listed = " and ".join(f"{measure} {floor:g}" for measure, floor in floors.items())
        return f"An agent must reach a mean of {listed} in each environment."
    default = f"{policy.default_agent_success:.0%}"
    measure = "success" if survey.has_success else "progress" if survey.has_progress else "return"
    if survey.has_success:
        criterion = f"an agent needs {default} success in each environment, and below that is INSUFFICIENT_DATA"
    elif survey.has_intended:
        criterion = f"an agent's {measure} must be {default} of the way from a random policy's to `intended`'s"
    else:
        criterion = "every agent is INSUFFICIENT_DATA, because the task defines neither `success` nor `intended`"
    return f"Without a floor, {criterion}. To sign one, run `{format_floor_command(suite, measure)}`."
