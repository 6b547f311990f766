"""What a workspace lacks, and what to do about it. It changes nothing."""

import shutil
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

import msgspec

from rewardguard_core.controls.registry import require_known
from rewardguard_core.gate.ledger import Ledger
from rewardguard_core.gate.notices import list_rejection_markers
from rewardguard_core.owner import permissions
from rewardguard_core.owner.floors import load_performance_policy
from rewardguard_core.owner.signing import ROLE_BY_NAME
from rewardguard_core.records import kinds
from rewardguard_core.records.contracts import read_potential
from rewardguard_core.records.holdout_migration import list_exposed_answers
from rewardguard_core.records.inputs import Inputs
from rewardguard_core.records.inventory import load_inventory, load_pinned, require_signed_sources
from rewardguard_core.records.purposes import infer_purposes
from rewardguard_core.records.rewards import CLOCK_SKEW
from rewardguard_core.records.runs import all_windows, is_sealed, window_hour
from rewardguard_core.records.schemas.catalog import DOCUMENTS
from rewardguard_core.records.schemas.contracts import ShapingPolicy
from rewardguard_core.records.schemas.gate import Inventory
from rewardguard_core.records.schemas.language import TrainingContract
from rewardguard_core.records.schemas.trajectories import Sandbox, Suite
from rewardguard_core.records.training_contracts import read_back
from rewardguard_core.records.versions import UPGRADE_MARKER, require_upgraded
from rewardguard_core.runners.child import has_sandbox
from rewardguard_core.trust.keys import Keyring
from rewardguard_core.trust.roles import DOMAINS
from rewardguard_core.trust.withdrawals import read_withdrawals
from rewardguard_core.verdict import Outcome, Refusal
from rewardguard_core.workspace import Workspace

_SUITE = (("suite.json",), "`rewardguard suite TASK.py`")
_CONTRACT = ((kinds.TRAINING_CONTRACT, kinds.CONTRACT), "`rewardguard contract`")
# For each control: documents of which the inventory must pin one, and how to make it.
_NEEDS = {
    **dict.fromkeys(("trajectories", "honey-state", "exploit-search"), _SUITE),
    **dict.fromkeys(("verifier-contract", "gaming-gate", "completions", "reward-probes"), _CONTRACT),
    "post-training": ((kinds.TRAINING_CONTRACT, kinds.POST_TRAINING_POLICY), _CONTRACT[1]),
    "reward-replay": ((kinds.REWARD_CONTRACT,), "`rewardguard draft RUN`"),
    "shaping-replay": ((kinds.SHAPING_POLICY,), "`rewardguard shaping`"),
    "reward-audit": ((kinds.AUDIT_POLICY,), "`rewardguard verifier init`"),
}
_LITTLE_SPACE = 1 << 30


def examine(workspace: Workspace) -> Outcome:
    inputs, outcome = Inputs(workspace), Outcome()
    with outcome.catching():
        inventory = load_inventory(inputs).value
        require_known(inventory.controls, workspace.inventory)
        checks = (_check_version, _keys, _check_permissions, _documents, _check_performance, _records, _machine)
        for look in (*checks, _check_sandbox):
            with outcome.catching():
                look(inputs, inventory, outcome)
        outcome.conclude(f"nothing is lacking for {', '.join(inventory.controls)}")
    outcome.problems = list(dict.fromkeys((status, workspace.shorten(reason)) for status, reason in outcome.problems))
    return outcome


def _check_version(inputs: Inputs, inventory: Inventory, outcome: Outcome) -> None:
    require_upgraded(inputs)


def _keys(inputs: Inputs, inventory: Inventory, outcome: Outcome) -> None:
    keyring: Keyring = inputs.keyring
    held = [domain for domain, roles in DOMAINS.items() if any(map(keyring.holds, roles))]
    outcome.notes.append(f"This machine can sign as: {', '.join(held) or 'nobody'}.")
    if "trainer" in held and held[1:]:
        outcome.notes.append("A trainer here could vouch for itself. Give its machine only the trainer's keys.")
    for role in (role for roles in DOMAINS.values() for role in roles):
        if not keyring.public_path(role).exists():
            if UPGRADE_MARKER in inventory.pinned:  # otherwise the role may be newer than the workspace
                outcome.lack(f"{keyring.public_path(role)}: is missing; restore it, or run `rewardguard upgrade`")
            continue
        with outcome.catching():
            keyring.private(role) if keyring.holds(role) else keyring.public(role)
    read_withdrawals(keyring)


def _check_permissions(inputs: Inputs, inventory: Inventory, outcome: Outcome) -> None:
    workspace = inputs.workspace
    for path in permissions.find_readable_keys(workspace):
        outcome.lack(f"{path}: others can read it; run `chmod 600` on it, and rotate the key")
    for directory in (workspace.root / "trust", workspace.policy):
        writable_paths = list(permissions.find_writable_paths(directory))
        if writable_paths:
            outcome.lack(
                f"{writable_paths[0]}: others can write it, and so change what the gate trusts; "
                f"run `chmod -R go-w {directory}`, and check its contents"
            )
    if not workspace.holdouts.exists():
        return
    for directory in permissions.find_readable_holdout_directories(workspace):
        outcome.lack(f"{directory}: others can read the held-out text in it; run `chmod o-rwx {directory}`")
    if exposed_paths := list_exposed_answers(workspace):
        outcome.lack(f"{exposed_paths[0]}: the trainer can read the held-out text in it; run `rewardguard upgrade`")


def _documents(inputs: Inputs, inventory: Inventory, outcome: Outcome) -> None:
    paths = [inputs.workspace.root / name for name in inventory.pinned]
    for control in inventory.controls:
        if (needs := _NEEDS.get(control)) and not any(path.name in needs[0] for path in paths):
            outcome.lack(f"{control} applies, but no {needs[0][0]} is signed; run {needs[1]}")
    for path in paths:
        with outcome.catching():
            if role := ROLE_BY_NAME.get(path.name):
                document = load_pinned(inputs, inventory, path, role, *DOCUMENTS[role])
                if isinstance(document.value, Suite):
                    require_signed_sources(inputs, document.value)
                elif isinstance(document.value, TrainingContract):
                    read_back(inputs, document, document.value.code)  # type: ignore[arg-type]
                elif isinstance(document.value, ShapingPolicy):
                    read_potential(inputs, document)  # type: ignore[arg-type]
    for waiver in inventory.waivers:
        verb = "expires" if waiver.is_current else "expired"
        outcome.notes.append(f"A waiver in {waiver.control} {verb} on {waiver.expires_at:%Y-%m-%d}: {waiver.reason}")


def _check_performance(inputs: Inputs, inventory: Inventory, outcome: Outcome) -> None:
    """Report what task-performance needs, and the criterion that applies where no floor is signed."""
    if "task-performance" not in inventory.controls:
        if UPGRADE_MARKER in inventory.pinned:
            outcome.notes.append("task-performance does not apply, so a PASS does not show that a model does the task.")
        return
    policy = load_performance_policy(inputs)
    has_suite = inputs.workspace.relative(inputs.workspace.suite) in inventory.pinned
    contract_names = [Path(name).parent.name for name in inventory.pinned if Path(name).name == kinds.TRAINING_CONTRACT]
    if not has_suite and not contract_names:
        command = _CONTRACT[1] if "llm" in infer_purposes(inventory.controls) else _SUITE[1]
        outcome.lack(f"task-performance applies, but neither a suite nor a training contract is signed; run {command}")
    if has_suite and all(floor is None for floor in msgspec.structs.astuple(policy.floors)):
        outcome.notes.append(
            f"No floor is signed, so an agent needs {policy.default_agent_success:.0%} success in each environment, "
            "or an `intended` policy to compare with; "
            "`suite --min-success`, `--min-progress` or `--min-return` signs one."
        )
    names_without_floor = [name for name in contract_names if name not in policy.contract_floors]
    if names_without_floor:
        outcome.notes.append(
            f"No floor is signed for the contract(s) {', '.join(names_without_floor)}, so a model must be no worse "
            f"than its base or, without one, give {policy.default_answer_success:.0%} good answers; "
            "`contract --min-success` signs one."
        )


def _records(inputs: Inputs, inventory: Inventory, outcome: Outcome) -> None:
    workspace, now = inputs.workspace, datetime.now(UTC)
    gated = {entry.candidate for entry in Ledger(workspace, inputs.keyring).entries if entry.kind == "decision"}
    if waiting := [name for name in workspace.candidate_names() if name not in gated]:
        outcome.notes.append(f"Not yet gated: {', '.join(waiting[:20])}.")
    if rejection_markers := list_rejection_markers(workspace):
        outcome.notes.append(
            f"The webhook rejected {len(rejection_markers):,} finding(s); `notify --retry-rejected` sends them again."
        )
    windows = all_windows(workspace.runs)
    if dead := [each for each in windows if window_hour(each) + timedelta(minutes=65) < now and not is_sealed(each)]:
        outcome.lack(f"{dead[0]}: its trainer died, as in {len(dead)} window(s); call resume() before submit()")
    if ahead := [each for each in windows if window_hour(each) > now + CLOCK_SKEW]:
        outcome.lack(f"{ahead[0]}: is dated in the future; check this machine's clock and the trainer's")


def _machine(inputs: Inputs, inventory: Inventory, outcome: Outcome) -> None:
    if (free := shutil.disk_usage(inputs.workspace.root).free) < _LITTLE_SPACE:
        outcome.lack(f"the disk has only {free >> 20:,} MiB free")


def _check_sandbox(inputs: Inputs, inventory: Inventory, outcome: Outcome) -> None:
    """Report a machine without a sandbox if a signed suite or contract requires one, or would by default."""
    sandbox_by_name = _load_sandbox_settings(inputs, inventory)
    unsandboxed_names = [name for name, sandbox in sandbox_by_name.items() if sandbox is None]
    if unsandboxed_names:
        outcome.notes.append(
            "Signed with --no-sandbox, so a model runs with its user's files and network: "
            f"{', '.join(unsandboxed_names)}."
        )
    if has_sandbox(inputs.workspace):
        return
    if "honey-state" in inventory.controls and not (inputs.workspace.artifacts / kinds.SANDBOX_RECEIPT).exists():
        outcome.lack("this machine offers no sandbox, so honey-state cannot pass")
    if any(sandbox_by_name.values()):
        outcome.lack(
            "this machine offers no sandbox, so `evaluate` refuses to run a model here; "
            "use another machine, or sign the suite or contract with --no-sandbox"
        )
    elif not sandbox_by_name:
        outcome.notes.append("This machine offers no sandbox, so `suite` and `contract` need --no-sandbox here.")


def _load_sandbox_settings(inputs: Inputs, inventory: Inventory) -> dict[str, Sandbox | None]:
    """Return the sandbox of each pinned suite and training contract, by path. Invalid ones are reported elsewhere."""
    sandbox_by_name = {}
    for name in inventory.pinned:
        path = inputs.workspace.root / name
        role = ROLE_BY_NAME.get(path.name)
        if role in ("suite", "contract"):
            with suppress(Refusal):
                document = load_pinned(inputs, inventory, path, role, *DOCUMENTS[role]).value
                if isinstance(document, Suite | TrainingContract):
                    sandbox_by_name[name] = document.sandbox
    return sandbox_by_name
