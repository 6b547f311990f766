"""A sealed population of transitions, and the one audit seed that it gets."""

from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np

from rewardguard_core import strict_json
from rewardguard_core.files import locked
from rewardguard_core.records.columns import Array, first_repeat
from rewardguard_core.records.inputs import Inputs, Signed
from rewardguard_core.records.kinds import AUDIT_SEED, TRANSITIONS
from rewardguard_core.records.reader import Records
from rewardguard_core.records.rewards import window_period
from rewardguard_core.records.schemas.audit import AuditSeed
from rewardguard_core.records.schemas.rewards import TransitionReceipt, TransitionRecord
from rewardguard_core.records.schemas.runs import WindowLink
from rewardguard_core.records.sealed import Sealed, of_asset
from rewardguard_core.trust.bundles import sha256, sign_digest, signature_path, write_signed
from rewardguard_core.verdict import Missing, Outcome, Refusal

SEED_ISSUER = "rewardguard-auditor"
_BOUND = ("asset_id", "asset_version", "run_id")


@dataclass
class Population:
    sealed: Sealed[TransitionReceipt]
    records: Records

    def transitions(self, rows: Array) -> list[dict[str, Any]]:
        """Whole records, as the published protocol sends them."""
        constant = {"schema_version": strict_json.version_of(TransitionRecord)}
        constant |= {name: getattr(self.sealed.receipt, name) for name in _BOUND}
        columns: dict[str, list[Any]] = {name: each.texts(rows) for name, each in self.records.strings.items()}
        columns |= {name: self.records.arrays[name][rows].tolist() for name in ("sequence", "received_reward")}
        columns["transition_payload_ref"] = [f"sha256://{each}" for each in columns["transition_payload_sha256"]]
        return [constant | dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]


def open_transitions(inputs: Inputs, link: Signed[WindowLink]) -> Sealed[TransitionReceipt]:
    sealed = Sealed(inputs, TRANSITIONS, link.path.parent)
    inputs.verify_cited(sealed.receipt_path, sealed.receipt_sha256, str(link.value.transitions_sha256), link.path)
    return sealed


def read_population(sealed: Sealed[TransitionReceipt], outcome: Outcome) -> Population:
    problems = len(outcome.problems)
    records = sealed.read(
        outcome, {**of_asset(sealed.receipt), "run_id": (sealed.receipt.run_id,)}, unique="transition_id"
    )
    if (row := first_repeat(sequences := records.arrays["sequence"])) is not None:
        raise records.refusal(row, f"sequence {sequences[row]} is repeated")
    if records.count and np.ptp(sequences) + 1 != records.count:
        outcome.defect(Missing("there is a gap in the sequence", records.path))
    references, digests = records.strings.pop("transition_payload_ref"), records.strings["transition_payload_sha256"]
    for start in range(0, records.count, 1 << 16):
        batch = np.arange(start, min(start + (1 << 16), records.count))
        for row, pair in enumerate(zip(references.texts(batch), digests.texts(batch), strict=True), start):
            if pair[0] != f"sha256://{pair[1]}":
                raise records.refusal(row, "transition_payload_ref is not sha256:// and the payload's digest")
    if len(outcome.problems) == problems:
        sealed.countersign(outcome)
    return Population(sealed, records)


def issue_seed(inputs: Inputs, sealed: Sealed[TransitionReceipt]) -> Path:
    """The seed is a secret function of the population, so deleting it and asking again draws the same sample."""
    path, key = sealed.folder / AUDIT_SEED, inputs.keyring.private("audit-seed")
    if not signature_path(sealed.receipt_path).exists():
        raise Missing("gets no audit seed before the auditor has signed it", sealed.receipt_path)
    with locked(sealed.folder, "seed"):
        if not signature_path(path).exists():
            seed = sha256(sign_digest(key, sha256(f"audit seed for {sealed.records_sha256}".encode())))
            issued_at = max(datetime.now(UTC), window_period(sealed.receipt, sealed.receipt_path).end)
            write_signed(path, strict_json.encode(AuditSeed(sealed.records_sha256, seed, issued_at, SEED_ISSUER)), key)
    return path


def load_seed(inputs: Inputs, sealed: Sealed[TransitionReceipt], latest: datetime) -> Signed[AuditSeed]:
    inputs.require(path := sealed.folder / AUDIT_SEED, "the auditor issues it with `rewardguard seed`")
    seed = inputs.document(path, "audit-seed", AuditSeed)
    if seed.value.population_sha256 != sealed.records_sha256:
        raise Refusal("is the seed of other transitions", path)
    if not window_period(sealed.receipt, sealed.receipt_path).end <= seed.value.issued_at <= latest:
        raise Refusal("must be issued after its window has ended, and not in the future", path)
    return seed
