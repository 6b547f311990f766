"""Writes a reward's documents for the owner, and tries them before anyone trains."""

from collections.abc import Sequence
from pathlib import Path

import msgspec
import numpy as np

from rewardguard_core import strict_json
from rewardguard_core.controls.reward_replay import judge_contract
from rewardguard_core.controls.shaping_replay import SCENARIO_KINDS, judge_shaping
from rewardguard_core.controls.subject import Subject
from rewardguard_core.files import FileChange, read_bounded, write_atomic
from rewardguard_core.owner.signing import install_document
from rewardguard_core.records import kinds
from rewardguard_core.records.contracts import reward_path
from rewardguard_core.records.inputs import Inputs
from rewardguard_core.records.inventory import load_inventory
from rewardguard_core.records.runs import chains_of, is_sealed, load_link, windows_of
from rewardguard_core.records.schemas.contracts import ReplayPolicy, RewardContract, ShapingPolicy
from rewardguard_core.records.schemas.receipts import Observation
from rewardguard_core.records.schemas.rewards import Bounds
from rewardguard_core.reward.drafting import draft_terms
from rewardguard_core.reward.shaping import largest_shaping
from rewardguard_core.runners.rehearsal import rehearse
from rewardguard_core.trust.bundles import sha256
from rewardguard_core.verdict import Missing, Outcome, Refusal
from rewardguard_core.workspace import Workspace

_ENOUGH_STEPS = 1_000_000


def draft_contract(workspace: Workspace, run: str, reward: str) -> tuple[Path, RewardContract, int]:
    """Write, unsigned, the contract that an observed run was paid. Also returns how many steps show it."""
    if (path := reward_path(workspace, reward, kinds.REWARD_CONTRACT)).exists():
        raise Refusal("already exists; move it away, or draft under another name with --reward", path)
    if not (steps := _observations(Inputs(workspace), workspace.run(run))):
        raise Missing(f"has no sealed observations; step and close an observe(env, {run!r})", workspace.run(run))
    always = [name for name in steps[0].terms if all(name in step.terms for step in steps)]
    columns = {name: np.array([step.terms[name] for step in steps]) for name in always}
    contract = RewardContract(
        schema_version="rewardguard.reward-contract.v1",
        policy_version="1",
        terms=draft_terms(columns, np.array([step.reward for step in steps])),
        red_lines=[],
        horizon=max(step.step for step in steps),
        discount=1.0,
    )
    write_atomic(path, strict_json.encode(contract))
    return path, contract, len(steps)


def _observations(inputs: Inputs, run: Path) -> list[Observation]:
    steps: list[Observation] = []
    for window in (window for chain in chains_of(run) for window in windows_of(chain) if is_sealed(window)):
        link = load_link(inputs, window)
        if len(steps) < _ENOUGH_STEPS and (cited := link.value.attachments.get(kinds.OBSERVED_TERMS)):
            raw = inputs.read(window / kinds.OBSERVED_TERMS)
            inputs.verify_cited(raw.path, raw.sha256, cited, link.path)
            steps += msgspec.json.Decoder(Observation).decode_lines(raw.value)
    return steps


def adopt(
    workspace: Workspace, reward: str, document: RewardContract | ShapingPolicy, attachments: Sequence[FileChange] = ()
) -> Path:
    """Write, sign and pin a contract or a shaping policy, with `attachments`."""
    is_contract = isinstance(document, RewardContract)
    path = reward_path(workspace, reward, kinds.REWARD_CONTRACT if is_contract else kinds.SHAPING_POLICY)
    install_document(workspace, path, "reward-contract" if is_contract else "shaping-policy", document, attachments)
    return path


def define_shaping(
    workspace: Workspace,
    reward: str,
    gamma: float,
    potentials: Bounds,
    potential: list[float] | Path,
    truncation_is_terminal: bool = False,
) -> Path:
    """`potential` is a goal, or the owner's Python file."""
    load_inventory(Inputs(workspace))
    source = read_bounded(potential) if isinstance(potential, Path) else None
    bound = largest_shaping(gamma, potentials)
    policy = ShapingPolicy(
        schema_version="rewardguard.shaping-policy.v1",
        policy_version="1",
        gamma=gamma,
        goal_state=None if isinstance(potential, Path) else potential,
        potential_sha256=None if source is None else sha256(source),
        potential_range=potentials,
        max_abs_shaping_reward=bound,
        truncation_is_terminal=truncation_is_terminal,
        replay_tolerance=1e-9 * bound,
    )
    attachments = [] if source is None else [FileChange(reward_path(workspace, reward, kinds.POTENTIAL), source)]
    return adopt(workspace, reward, policy, attachments)


def rehearse_reward(workspace: Workspace, reward: str) -> Outcome:
    """Judge the scenarios under a signed reward, as the replay controls will."""
    inputs, outcome = Inputs(workspace), Outcome()
    subject = Subject("rehearse", inputs, inventory := load_inventory(inputs).value)
    margin = subject.policy(
        workspace.policy / kinds.REPLAY_POLICY, "replay-policy", ReplayPolicy
    ).value.minimum_shortcut_margin
    paths = [reward_path(workspace, reward, file) for file in (kinds.REWARD_CONTRACT, kinds.SHAPING_POLICY)]
    has_contract, has_shaping = (workspace.relative(path) in inventory.pinned for path in paths)
    if not (has_contract or has_shaping):
        raise Missing("holds no signed contract or shaping policy", paths[0].parent)
    contract = subject.policy(paths[0], "reward-contract", RewardContract) if has_contract else None
    shaping = subject.policy(paths[1], "shaping-policy", ShapingPolicy) if has_shaping else None
    played = list(rehearse(inputs, subject.suite().value, (each.sha256 for each in (contract, shaping) if each)))
    if contract:
        gamma = shaping.value.gamma if shaping else contract.value.discount or 1.0
        judge_contract(contract, played, gamma, margin, outcome)
    if shaping:
        judge_shaping(shaping, played, SCENARIO_KINDS, True, margin, outcome)
    outcome.conclude(f"the task pays best in {len(played):,} scenarios")
    return outcome
