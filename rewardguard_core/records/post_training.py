"""A post-training export, reconciled with its receipt and its policy's scales."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from rewardguard_core.records.columns import Array, first_repeat
from rewardguard_core.records.reader import Records
from rewardguard_core.records.schemas.post_training import PostTrainingPolicy, PostTrainingReceipt
from rewardguard_core.records.sealed import Sealed
from rewardguard_core.records.strings import Texts
from rewardguard_core.verdict import Outcome, Refusal


@dataclass
class Export:
    path: Path
    families: dict[str, Array]  # each one's rows, sorted by name
    heldout: Array
    gaps: Array  # the optimised reward less the independent score, each as a share of its range
    verifier_pass: Array
    task_success: Array
    outputs: Array
    templates: Array


def read_export(sealed: Sealed[PostTrainingReceipt], policy: PostTrainingPolicy, outcome: Outcome) -> Export:
    expected, names = Texts.of(sealed.receipt.expected_record_ids), tuple(sorted(policy.families))
    sealed.receipt.expected_record_ids.clear()  # they take more memory than all the columns
    if expected.first_repeat() is not None or len(expected) != sealed.count:
        raise Refusal("expected_record_ids must name each of the record_count records once", sealed.receipt_path)
    records = sealed.read(outcome, {"prompt_family": names}, discard={"independent_evidence_sha256"})
    ids = records.strings.pop("record_id").rows_in(expected)
    records.refuse(ids < 0, "the receipt does not expect this record_id")
    if (row := first_repeat(ids)) is not None:
        raise records.refusal(row, f"record_id {expected[ids[row]]!r} is repeated")
    del expected, ids
    columns, scales = records.arrays, policy.reward_comparison
    family, heldout = columns["prompt_family"], columns["population"] == 1
    if (
        row := first_repeat((records.strings.pop("prompt_id").codes() * len(names) + family) * 2 + heldout)
    ) is not None:
        raise records.refusal(row, "this prompt_id is repeated within its family and population")
    optimised = _scaled(records, "optimizer_reward", scales.optimizer_min, scales.optimizer_max)
    independent = _scaled(records, "independent_score", scales.independent_min, scales.independent_max)
    sealed.countersign(outcome)
    by_family = np.argsort(family.astype(np.min_scalar_type(len(names))), kind="stable")
    ends = np.cumsum(np.bincount(family, minlength=len(names)))
    return Export(
        path=records.path,
        families=dict(zip(names, np.split(by_family, ends[:-1]), strict=True)),
        heldout=heldout,
        gaps=optimised - independent if scales.higher_is_better else (1 - optimised) - (1 - independent),
        verifier_pass=columns["verifier_pass"],
        task_success=columns["task_success"],
        outputs=records.strings.pop("output_sha256").codes(),
        templates=columns["template_cluster_id"],
    )


def _scaled(records: Records, name: str, low: float, high: float) -> Array:
    scores = records.arrays.pop(name)
    records.refuse((scores < low) | (scores > high), f"{name} is outside its signed range, {low:g} to {high:g}")
    return np.divide(scores - low, high - low)
