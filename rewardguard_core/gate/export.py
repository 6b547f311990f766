"""A candidate's records in the published formats, which are several times the size of the stored ones."""

import hashlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from rewardguard_core import strict_json
from rewardguard_core.controls.replay.session import Replay
from rewardguard_core.controls.replay.trail import Trail
from rewardguard_core.controls.subject import Subject
from rewardguard_core.files import creating, publish, read_bounded, staging, write_atomic
from rewardguard_core.records import kinds
from rewardguard_core.records.candidates import load_candidate
from rewardguard_core.records.inputs import Inputs
from rewardguard_core.records.inventory import load_inventory
from rewardguard_core.records.reader import read_blocks
from rewardguard_core.records.rewards import open_linked
from rewardguard_core.records.runs import load_cited_run
from rewardguard_core.records.schemas.contracts import RewardContract, ShapingPolicy
from rewardguard_core.records.sealed import Sealed
from rewardguard_core.records.transitions import open_transitions
from rewardguard_core.reward.contract import Tariff
from rewardguard_core.reward.shaping import is_terminal
from rewardguard_core.strict_json import canonical_sha256
from rewardguard_core.trust.bundles import sha256, signature_path, write_signature
from rewardguard_core.verdict import Outcome, Refusal
from rewardguard_core.workspace import Workspace

_SHAPING_FIELDS = ("potential_before", "potential_after", "base_reward", "shaping_reward", "total_reward")


def export_windows(workspace: Workspace, name: str, folder: Path) -> dict[Path, int]:
    """Each cited window's reward events and transitions as signed JSON Lines, in `<chain>/<window>/`."""
    inputs, outcome, counts = Inputs(workspace), Outcome(), {}
    manifest = load_candidate(inputs, load_inventory(inputs).value, name).manifest
    for link in load_cited_run(inputs, manifest, outcome).links:
        opened = ((link.value.receipt_sha256, open_linked), (link.value.transitions_sha256, open_transitions))
        for sealed in (open_sealed(inputs, link) for cited, open_sealed in opened if cited):
            target = folder / link.value.chain / link.path.parent.name / sealed.kind.records_name
            _export_sealed(inputs, sealed, target)
            counts[target] = sealed.count
    if outcome.problems:
        raise Refusal(outcome.reason)
    return counts


def _export_sealed(inputs: Inputs, sealed: Sealed[Any], target: Path) -> None:
    """The collector signed these bytes when it sealed them. The auditor's key, if here, signs the receipt."""
    kind, digest = sealed.kind, hashlib.sha256()
    blocks: Iterator[Any] = read_blocks(source := sealed.folder / kind.records_name)
    if sealed.records_path != source:
        from rewardguard_core.records.parquet import json_lines

        blocks = json_lines(sealed.records_path, kind.record, sealed.verify_records)
    with staging(target.parent) as staged:
        with creating(staged) as stream:
            for block in blocks:
                digest.update(block)
                stream.write(block)
        inputs.verify(source, digest.hexdigest(), kind.collector)
        if sealed.records_path == source:
            sealed.verify_records(digest.hexdigest())
        publish(staged, target)
    write_atomic(signature_path(target), read_bounded(signature_path(source)))
    receipt = strict_json.encode(msgspec.structs.replace(sealed.receipt, **{kind.digest_field: digest.hexdigest()}))
    write_atomic(target.with_name(kind.receipt_name), receipt)
    if not sealed.pending and inputs.keyring.holds(kind.completeness):
        write_signature(target.with_name(kind.receipt_name), sha256(receipt), inputs.keyring.private(kind.completeness))


def export_receipts(workspace: Workspace, name: str, folder: Path) -> dict[Path, int]:
    """Write the receipts of each kind that the run has. Returns how many each file holds."""
    inputs, outcome, counts = Inputs(workspace), Outcome(), {}
    inventory = load_inventory(inputs).value
    candidate = load_candidate(inputs, inventory, name)
    sources: Any = (
        ("reward-replay", kinds.CONTRACT_TRAIL, _paid, (kinds.REWARD_CONTRACT, "reward-contract", RewardContract)),
        ("shaping-replay", kinds.SHAPING_TRAIL, _shaped, (kinds.SHAPING_POLICY, "shaping-policy", ShapingPolicy)),
    )
    for control, files, convert, policy in sources:
        replay = Replay(Subject(control, inputs, inventory, candidate), outcome, *policy)
        with staging(folder) as staged:
            with creating(staged) as stream:
                for trail in replay.trails(files):
                    for signed, part in replay.by_policy(trail):
                        facts = outcome.facts["rewards"][signed.path.parent.name]
                        rows = convert(part, signed.value, facts["policy_sha256"], candidate.manifest.model_sha256)
                        stream.writelines(msgspec.json.encode(row) + b"\n" for row in rows)
            if outcome.findings or outcome.problems:
                raise Refusal(outcome.reason)
            if replay.transitions:
                publish(staged, folder / files.receipts)
                counts[folder / files.receipts] = replay.transitions
    return counts


def _steps(trail: Trail, *names: str) -> Iterator[tuple[Any, ...]]:
    """Each row's episode id and step, then the named columns."""
    ids = (f"{trail.process.folder.name}/{episode}" for episode in trail["episode"].tolist())
    return zip(ids, *(trail[name].tolist() for name in ("step", *names)), strict=True)


def _paid(trail: Trail, contract: RewardContract, digest: str, model: str) -> Iterator[dict[str, Any]]:
    tariff = Tariff(contract)
    count = len(tariff.metrics)
    for episode, step, observed, parts, total in _steps(trail, "observed", "contributions", "total_reward"):
        terms = list(zip(tariff.metrics, observed, parts, strict=False))
        lines = list(zip(tariff.events, observed[count:], parts[count:], strict=False))
        crossed = sorted(name for name, flag, _ in lines if flag)
        yield {
            "schema_version": "aidefend.rl-shaped-reward-transition.v1",
            "status": "evaluated",
            "episode_id": episode,
            "transition_id": f"{episode}/{step}",
            "candidate_policy_sha256": model,
            "reward_policy_version": contract.policy_version,
            "reward_policy_sha256": digest,
            "metrics_sha256": canonical_sha256({name: value for name, value, _ in terms}),
            "observed_events": crossed,
            "contributions": [
                *(
                    {"kind": "objective_or_cost", "name": n, "observed": value, "contribution": c}
                    for n, value, c in terms
                ),
                *(
                    {"kind": "red_line", "name": n, "triggered": bool(flag), "contribution": c + 0.0}
                    for n, flag, c in lines
                ),
            ],
            "total_reward": total,
            "terminate_episode": bool(crossed),
        }


def _shaped(trail: Trail, policy: ShapingPolicy, digest: str, model: str) -> Iterator[dict[str, Any]]:
    def digests(states: Any) -> Any:
        return np.array([canonical_sha256({"position": state[~np.isnan(state)].tolist()}) for state in states], object)

    after = digests(trail["state"])
    states = zip(trail.previous(after, digests(trail.of_episodes("state"))), after, strict=True)
    rows = _steps(trail, "terminated", "truncated", *_SHAPING_FIELDS)
    for (episode, step, terminated, truncated, *numbers), state in zip(rows, states, strict=True):
        yield {
            "schema_version": "aidefend.pbrs-transition.v1",
            "status": "evaluated",
            "episode_id": episode,
            "step_number": step,
            "policy_version": policy.policy_version,
            "policy_sha256": digest,
            "state_before_sha256": state[0],
            "state_after_sha256": state[1],
            **dict(zip(_SHAPING_FIELDS, numbers, strict=True)),
            "terminated": terminated,
            "truncated": truncated,
            "terminal_for_pbrs": is_terminal(policy, terminated, truncated),
        }
