"""Chooses the transitions to audit: by each population's signed seed, and the run's extremes."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

import numpy as np

from rewardguard_core.controls.subject import Subject
from rewardguard_core.records.columns import Array, first
from rewardguard_core.records.cutoff import load_judged_run
from rewardguard_core.records.inputs import Signed
from rewardguard_core.records.inventory import require_asset
from rewardguard_core.records.kinds import PAYLOADS, REWARD_CONTRACT, TRANSITIONS
from rewardguard_core.records.payloads import find_payloads
from rewardguard_core.records.rewards import CLOCK_SKEW, cited_receipt, window_period
from rewardguard_core.records.runs import INCOMPLETE
from rewardguard_core.records.schemas.audit import AuditPolicy, AuditSeed, PublishedAuditPolicy
from rewardguard_core.records.schemas.rewards import TransitionReceipt
from rewardguard_core.records.sealed import Sealed
from rewardguard_core.records.transitions import Population, issue_seed, load_seed, open_transitions, read_population
from rewardguard_core.verdict import Missing, Outcome, Refusal

_FEWEST_SEED_CHARACTERS = 8  # different ones


@dataclass
class Sample:
    transition: dict[str, Any]
    place: str
    step: int
    seed: Signed[AuditSeed]
    random: bool  # rather than only an extreme
    payload: bytes | None = None
    reward_name: str | None = None

    @property
    def paid(self) -> float:
        return float(self.transition["received_reward"])


def draw(subject: Subject, policy: AuditPolicy | PublishedAuditPolicy, outcome: Outcome) -> list[Sample]:
    populations = list(_populations(subject, outcome))
    outcome.facts["transition_population"] = total = sum(judged_count for _, judged_count in populations)
    ours = policy if isinstance(policy, AuditPolicy) else None
    rate = min(1.0, max(policy.sample_rate, ours.sample_target / max(1, total) if ours else 0))
    approved, extremes = _approved(subject, ours) if ours else {}, ours.extremes if ours else 0
    samples: list[Sample] = []
    before = 0
    for sealed, judged_count in populations:
        with outcome.catching():  # one bad window must not hide what the others show
            population = read_population(sealed, outcome)
            seed = _seed(subject, sealed, ours, outcome)
            drawn = _sample(population, seed, rate, extremes, before, judged_count)
            samples += _disclose(population, judged_count, drawn, approved, outcome) if ours else drawn
        before += judged_count
    ranked = sorted(range(len(samples)), key=lambda at: samples[at].paid)
    outermost = {*ranked[:extremes], *ranked[::-1][:extremes]}
    return [sample for at, sample in enumerate(samples) if sample.random or at in outermost]


def _populations(subject: Subject, outcome: Outcome) -> Iterator[tuple[Sealed[TransitionReceipt], int]]:
    """Yield each sealed population, with the number of its transitions that precede the candidate's step."""
    inputs, gaps = subject.inputs, outcome.facts.setdefault("coverage_gaps", [])
    if not subject.candidate:
        sealed = Sealed(inputs, TRANSITIONS, inputs.workspace.artifacts)
        outcome.facts |= {name: getattr(sealed.receipt, name) for name in ("asset_id", "asset_version", "run_id")}
        outcome.facts |= {"transitions_sha256": sealed.records_sha256, "receipt_sha256": sealed.receipt_sha256}
        if not sealed.receipt.collection_complete:
            gaps.append("transition population is incomplete")
            outcome.lack(f"{sealed.receipt_path}: {INCOMPLETE}")
        yield sealed, sealed.count
        return
    run = load_judged_run(inputs, subject.candidate.manifest, outcome)
    run.check_complete(outcome)
    for link in run.links:
        if run.judged_counts.get(link.sha256) == 0:
            continue
        with outcome.catching():
            found = open_transitions(inputs, link) if link.value.transitions_sha256 else None
            # A transition is written before its reward event, so even a killed trainer leaves none short.
            if link.value.receipt_sha256 and cited_receipt(inputs, link).event_count > (found.count if found else 0):
                outcome.lack(f"{link.path.parent}: has rewards without transitions; pass payload= to record()")
            if found:
                require_asset(found.receipt, found.receipt_path, subject.candidate.manifest)
                yield found, min(found.count, run.judged_counts.get(link.sha256, found.count))


def _seed(
    subject: Subject, sealed: Sealed[TransitionReceipt], ours: AuditPolicy | None, outcome: Outcome
) -> Signed[AuditSeed]:
    if subject.inputs.keyring.holds("audit-seed"):
        issue_seed(subject.inputs, sealed)
    seed = load_seed(subject.inputs, sealed, datetime.now(UTC) + (CLOCK_SKEW if ours else timedelta()))
    if ours and seed.value.issuer_id != ours.seed_issuer_id:
        raise Refusal(f"was not issued by {ours.seed_issuer_id!r}", seed.path)
    if ours and len(set(seed.value.seed)) < _FEWEST_SEED_CHARACTERS:
        raise Refusal("is not a random seed", seed.path)
    ended = window_period(sealed.receipt, sealed.receipt_path).end
    outcome.data_time = max(outcome.data_time or ended, ended)
    if not subject.candidate:
        outcome.facts["audit_seed_sha256"] = seed.sha256
    return seed


def _sample(
    population: Population, seed: Signed[AuditSeed], rate: float, extremes: int, before: int, judged_count: int
) -> list[Sample]:
    records, prefix = population.records, f"{seed.value.seed}:"
    ids = records.strings["transition_id"].tolist()[:judged_count]  # captured rows are in order of step
    tickets = np.frombuffer(b"".join([hashlib.sha256((prefix + each).encode()).digest() for each in ids]), ">u8")[::4]
    chosen: Array = tickets < int(rate * 2**64)
    # Among equal rewards the seed decides, so a trainer cannot tell which extremes will be looked at.
    ranked = (
        np.lexsort((tickets, records.arrays["received_reward"][:judged_count])) if extremes else np.empty(0, np.int64)
    )
    rows = np.union1d(np.flatnonzero(chosen), np.concatenate([ranked[:extremes], ranked[::-1][:extremes]]))
    return [
        Sample(transition, f"{records.path}, line {row + 1}", before + row, seed, bool(chosen[row]))
        for row, transition in zip(rows.tolist(), population.transitions(rows), strict=True)
    ]


def _approved(subject: Subject, policy: AuditPolicy) -> dict[str, str | None]:
    """The owner's reward definitions, each with the name that the verifier may know it by."""
    approved: dict[str, str | None] = dict.fromkeys(policy.reward_definitions)
    if subject.inventory:
        if subject.inputs.exists(subject.inputs.workspace.suite):
            approved |= {digest: name for name, digest in subject.suite().value.reward_definitions.items()}
        pinned = {Path(path): digest for path, digest in subject.inventory.pinned.items()}
        approved |= {digest: path.parent.name for path, digest in pinned.items() if path.name == REWARD_CONTRACT}
    return approved


def _disclose(
    population: Population, judged_count: int, samples: list[Sample], approved: dict[str, str | None], outcome: Outcome
) -> list[Sample]:
    records, definitions = population.records, population.records.strings["reward_definition_sha256"]
    known = np.array([bytes.fromhex(digest) for digest in approved], "V32")
    if (row := first(~np.isin(definitions.values()[:judged_count], known))) is not None:
        unapproved = f"the owner has not approved the reward definition {definitions[row]}; see reward_definitions"
        outcome.defect(Missing(str(records.refusal(row, unapproved))))
    wanted = [sample.transition["transition_payload_sha256"] for sample in samples]
    # A payload is checked by its digest, which is signed. Without the file, the verifier looks in its own store.
    payloads = find_payloads(path, wanted) if (path := records.path.with_name(PAYLOADS)).exists() else {}
    for sample, digest in zip(samples, wanted, strict=True):
        sample.payload, sample.reward_name = (
            payloads.get(digest),
            approved.get(sample.transition["reward_definition_sha256"]),
        )
    return samples
