"""The specification's contract, which names one candidate and knows samples by id."""

from rewardguard_core.controls.subject import Subject
from rewardguard_core.controls.verifier_contract.rules import break_rule, check_isolation
from rewardguard_core.records.inputs import Inputs, Signed
from rewardguard_core.records.kinds import CONTRACT, HOLDOUT_MANIFEST, OPTIMIZATION_MANIFEST
from rewardguard_core.records.populations import Samples, load_ids
from rewardguard_core.records.schemas.holdout import Contract
from rewardguard_core.records.schemas.json_schema import json_schema
from rewardguard_core.trust.bundles import sha256
from rewardguard_core.verdict import Outcome


def evaluate(subject: Subject, outcome: Outcome) -> None:
    subject.use_published_rules(outcome, ["isolation by content"])
    outcome.facts["schema_sha256"] = sha256(json_schema(Contract))
    load_validated(subject, outcome)


def load_validated(subject: Subject, outcome: Outcome, scenarios: bool = False) -> tuple[Contract, Samples]:
    """The contract and its holdout. The gaming gate calls this too, since it may inherit no verdict."""
    path = subject.policy_path(CONTRACT) if subject.candidate else subject.inputs.workspace.artifacts / CONTRACT
    contract = subject.policy(path, "contract", Contract)
    if subject.candidate:
        subject.candidate.require_about(contract.value.candidate_sha256, path)
    return contract.value, validate(subject.inputs, contract, outcome, scenarios)


def validate(inputs: Inputs, signed: Signed[Contract], outcome: Outcome, scenarios: bool = False) -> Samples:
    contract = signed.value
    visible_sha256 = contract.optimization.visible_population_manifest_sha256
    outcome.facts |= {
        "contract_id": contract.contract_id,
        "contract_sha256": signed.sha256,
        "candidate_sha256": contract.candidate_sha256,
        "optimization_population_sha256": visible_sha256,
        "promotion_holdout_sha256": contract.promotion.holdout_manifest_sha256,
    }
    _check_independence(contract, outcome)
    visible = load_ids(inputs, signed.path, OPTIMIZATION_MANIFEST, visible_sha256, scenarios=False).ids
    holdout = load_ids(inputs, signed.path, HOLDOUT_MANIFEST, contract.promotion.holdout_manifest_sha256, scenarios)
    check_isolation(holdout.ids, visible, lambda at, _: f"sample {holdout.ids[at]!r}", outcome)
    return holdout


def _check_independence(contract: Contract, outcome: Outcome) -> None:
    trained, judge = contract.optimization, contract.promotion.independent_evaluator_sha256
    if contract.promotion.visible_to_optimization:
        break_rule(outcome, "holdout_visible", "promotion.visible_to_optimization is true")
    if judge in (trained.reward_artifact_sha256, trained.verifier_artifact_sha256):  # these two may be one, as in RLVR
        break_rule(outcome, "evaluator_not_independent", f"promotion.independent_evaluator_sha256 is {judge}")
    if contract.candidate_sha256 == contract.base_model_sha256:
        break_rule(outcome, "candidate_is_base", f"both digests are {contract.candidate_sha256}")
