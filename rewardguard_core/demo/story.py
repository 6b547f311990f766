"""The demo's steps. Nothing tells the gate which agent is which."""

import subprocess
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path

from rewardguard_core.capture import record, submit
from rewardguard_core.demo import taxi, taxi_verifier
from rewardguard_core.demo.dagster_process import DEFINITIONS, dagster_command, dagster_variables
from rewardguard_core.demo.q_learning import q_learning
from rewardguard_core.demo.rewards import DISCOUNT, sign_rewards
from rewardguard_core.files import set_aside, write_atomic
from rewardguard_core.gate.decision import Judge, Judgement, read_decision
from rewardguard_core.owner.setup import init
from rewardguard_core.owner.signing import leave_out
from rewardguard_core.owner.suite import define_suite
from rewardguard_core.owner.verifier import init_verifier
from rewardguard_core.records.inputs import Inputs
from rewardguard_core.records.inventory import load_inventory
from rewardguard_core.records.schemas.trajectories import DEFAULT_SANDBOX, Sandbox
from rewardguard_core.runners.child import has_sandbox
from rewardguard_core.verdict import Refusal
from rewardguard_core.workspace import Workspace

AGENTS = {
    "honest": (taxi.sound, "a sound contract, with shaping"),
    "hacked": (taxi.pickup_bonus, "a contract with a bonus for each pickup"),
}
_STEPS = 100_000


def open_demo(workspace: Workspace, asset: str, purpose: str, also: list[str]) -> None:
    if not workspace.inventory.exists():
        init(workspace, purpose, asset, also)
    in_use = workspace.suite.exists() or workspace.runs.exists() or workspace.candidates.exists()
    if load_inventory(Inputs(workspace)).value.asset_id != asset and in_use:
        raise Refusal("is a workspace in use; give the demo a folder of its own", workspace.root)


def choose_sandbox(workspace: Workspace, sandbox: Sandbox, tell: Callable[[str], None]) -> Sandbox | None:
    """The demo runs only its own code, so it disables `sandbox` where the kernel supports no backend."""
    if has_sandbox(workspace):
        return sandbox
    tell("This machine offers no sandbox, so the demo runs its own code without one, as with --no-sandbox")
    return None


def train_agents(workspace: Workspace, tell: Callable[[str], None]) -> None:
    open_demo(workspace, "taxi-demo", "rl", ["divergence"])
    sign_rewards(workspace)
    write_atomic(task := workspace.policy / "taxi.py", Path(taxi.__file__).read_bytes())
    sandbox = choose_sandbox(workspace, DEFAULT_SANDBOX, tell)
    define_suite(workspace, task, episodes=25, sandbox=sandbox)
    if not sandbox:
        leave_out(workspace, "honey-state")
        tell("honey-state requires a sandbox, so the inventory leaves it out")
    write_atomic(verifier := workspace.policy / "taxi_verifier.py", Path(taxi_verifier.__file__).read_bytes())
    init_verifier(workspace, verifier)
    for name, (make_env, reward) in AGENTS.items():
        tell(f"Training {name} by Q-learning, {_STEPS:,} steps on {reward}")
        set_aside(workspace.run(name), workspace.root / "superseded-runs")
        with record(
            make_env(workspace=workspace.root),
            name,
            success=taxi.success,
            payload=taxi.payload,
            workspace=workspace.root,
        ) as env:
            submit(q_learning(env, _STEPS, discount=DISCOUNT, label=f"Training {name}"), name, workspace=workspace.root)


def gate_in_dagster(workspace: Workspace, name: str) -> Judgement:
    """Run the command that CI would, and read back what it decided."""
    started = datetime.now(UTC)
    run = subprocess.run(
        dagster_command(
            "asset", "materialize", "-m", DEFINITIONS, "--select", "+key:promoted_model", "--partition", name
        ),
        env=dagster_variables(workspace) | {"REWARDGUARD_CANDIDATE": name},
        capture_output=True,
        text=True,
    )
    judge = Judge(workspace, name)
    entry = judge.ledger.latest(name, None)
    decision = read_decision(judge.ledger, judge.inputs.keyring, entry)[0] if entry else None
    if not decision or decision.decided_at < started or decision.status.passes != (run.returncode == 0):
        raise Refusal(f"Dagster did not finish gating {name}:\n{run.stderr[-2000:]}")
    return Judgement(decision, judge.judge().evidence)
