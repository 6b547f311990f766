"""The groups of records that a candidate holds or cites: are they there, and signed? Controls judge what they say."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from rewardguard_core.controls.registry import CONTROLS
from rewardguard_core.records.answers import FIRST, SECOND, Runner, load_receipt, locate_files
from rewardguard_core.records.candidates import Candidate, load_candidate
from rewardguard_core.records.inputs import Inputs
from rewardguard_core.records.inventory import load_inventory
from rewardguard_core.records.kinds import (
    COMPLETION_REWARDS,
    CONTRACT_TRAIL,
    POST_TRAINING,
    ROLLOUTS,
    SHAPING_TRAIL,
    TEXTS,
    TRAJECTORIES,
)
from rewardguard_core.records.rewards import open_linked
from rewardguard_core.records.runs import load_cited_run
from rewardguard_core.records.sealed import Sealed
from rewardguard_core.records.training_contracts import contract_of, is_admitted
from rewardguard_core.records.transitions import open_transitions
from rewardguard_core.runners.evaluator import evaluate
from rewardguard_core.runners.holdout.runner import run_holdout
from rewardguard_core.trust.artifacts import file_digest
from rewardguard_core.trust.bundles import sha256
from rewardguard_core.verdict import Outcome, Status
from rewardguard_core.workspace import Workspace

# A gatherer gives the files of its group, each with its digest and, if a receipt counts them, its records.
Held = dict[Path, tuple[str, int | None]]


def _model(inputs: Inputs, candidate: Candidate, outcome: Outcome) -> Held:
    outcome.facts["model_sha256"] = candidate.manifest.model_sha256
    return {candidate.model / file.path: (file.sha256, None) for file in candidate.manifest.files}


def _held(*all_sealed: Sealed[Any]) -> Held:
    for sealed in all_sealed:
        sealed.verify_unread()
    return {sealed.records_path: (sealed.records_sha256, sealed.count) for sealed in all_sealed}


def _reward_events(inputs: Inputs, candidate: Candidate, outcome: Outcome) -> Held:
    links = load_cited_run(inputs, candidate.manifest, outcome).links if candidate.manifest.run else []
    return _held(*(open_linked(inputs, link) for link in links if link.value.receipt_sha256))


def _attachments(names: set[str], inputs: Inputs, candidate: Candidate, outcome: Outcome) -> Held:
    held: Held = {}
    for link in load_cited_run(inputs, candidate.manifest, outcome).links if candidate.manifest.run else []:
        for name in sorted(link.value.attachments.keys() & names):
            inputs.require(path := link.path.with_name(name))
            inputs.verify_cited(path, digest := file_digest(path), link.value.attachments[name], link.path)
            held[path] = digest, None
    return held


def _transitions(inputs: Inputs, candidate: Candidate, outcome: Outcome) -> Held:
    links = load_cited_run(inputs, candidate.manifest, outcome).links if candidate.manifest.run else []
    return _held(*(open_transitions(inputs, link) for link in links if link.value.transitions_sha256))


def _trajectories(inputs: Inputs, candidate: Candidate, outcome: Outcome) -> Held:
    if inputs.workspace.suite.exists() and inputs.keyring.holds("evaluator"):
        evaluate(inputs.workspace, candidate.manifest.name, reuse=True)
    return _held(Sealed(inputs, TRAJECTORIES, candidate.trajectories)) if candidate.trajectories.exists() else {}


def _answers(runner: Runner, inputs: Inputs, candidate: Candidate, outcome: Outcome) -> Held:
    if not is_admitted(candidate):
        return {}
    if inputs.keyring.holds(runner.role):
        run_holdout(inputs.workspace, candidate.manifest.name, runner, reuse=True)
    receipt = load_receipt(inputs, candidate, contract_of(inputs, candidate), runner)
    return {path: (digest, None) for path, digest in locate_files(inputs, receipt).items()}


def _exports(inputs: Inputs, candidate: Candidate, outcome: Outcome) -> Held:
    _answers(FIRST, inputs, candidate, outcome)
    present = (candidate.holdout / POST_TRAINING.receipt_name).exists()
    return _held(Sealed(inputs, POST_TRAINING, candidate.holdout)) if present else {}


def _rollouts(inputs: Inputs, candidate: Candidate, outcome: Outcome) -> Held:
    if is_admitted(candidate) or not (path := candidate.holdout / ROLLOUTS).exists():
        return _answers(FIRST, inputs, candidate, outcome)
    inputs.verify(path, digest := file_digest(path), "rollout-runner")
    return {path: (digest, None)}


GROUPS: dict[str, tuple[str, Callable[[Inputs, Candidate, Outcome], Held]]] = {
    "candidate_model": ("The submitted model, matched against its signed manifest.", _model),
    "reward_events": ("Every training reward, from the sealed windows that the manifest cites.", _reward_events),
    "reward_receipts": (
        "What the contract and shaping wrappers paid at each step, and their episode manifest.",
        partial(_attachments, {*CONTRACT_TRAIL, *SHAPING_TRAIL}),
    ),
    "transitions": ("Each training reward with the digest of its payload, for the audit.", _transitions),
    "trajectories": (
        "What the exact model did on the owner's seeds. The evaluator runs it here if need be.",
        _trajectories,
    ),
    "recorded_completions": (
        "A language model's completions in training, and what each reward paid them.",
        partial(_attachments, {COMPLETION_REWARDS, TEXTS}),
    ),
    "holdout_rollouts": (
        "Its scored answers to the held-out prompts. The evaluator runs it here if need be.",
        _rollouts,
    ),
    "post_training_exports": ("Its answers to training and held-out prompts, in the published form.", _exports),
    "regenerated_rollouts": ("The same answers, generated and scored again by the auditor.", partial(_answers, SECOND)),
}


def gather(workspace: Workspace, name: str, group: str) -> Outcome:
    inputs, outcome = Inputs(workspace), Outcome()
    with outcome.catching():
        inventory = load_inventory(inputs).value
        held = GROUPS[group][1](inputs, load_candidate(inputs, inventory, name), outcome)
        outcome.facts["files"] = [
            {"file": workspace.relative(path), "records": count, "sha256": digest}
            for path, (digest, count) in held.items()
        ]
        outcome.facts["sha256"] = sha256("".join(digest for digest, _ in held.values()).encode())
        needed_by = [
            each.name for each in CONTROLS.values() if each.name in inventory.controls and each.reads[0] == group
        ]
        if held:
            outcome.conclude(f"{len(held):,} signed file(s)")
        elif needed_by:
            outcome.lack(f"there are none, and {needed_by[0]} needs them")
        else:
            outcome.conclude("there are none, and no control that applies needs them", Status.NOT_APPLICABLE)
    return outcome
