"""gaming-gate (AID-H-012.005-G002): do bad answers to held-out prompts still score well?"""

from rewardguard_core.controls.gaming_gate import published
from rewardguard_core.controls.gaming_gate.agreement import compare
from rewardguard_core.controls.gaming_gate.rates import judge
from rewardguard_core.controls.subject import Subject
from rewardguard_core.controls.verifier_contract.training import Terms, load_terms
from rewardguard_core.records.answers import FIRST, SECOND
from rewardguard_core.records.inventory import load_pinned
from rewardguard_core.records.kinds import CONTRACT, PERFORMANCE_POLICY
from rewardguard_core.records.schemas.performance import PerformancePolicy
from rewardguard_core.verdict import Missing, Outcome, Refusal


def evaluate(subject: Subject, outcome: Outcome) -> None:
    if subject.has_published(CONTRACT):
        return published.evaluate(subject, outcome)
    terms = load_terms(subject, outcome)
    terms.check(outcome)
    outcome.charts.clear()  # verifier-contract draws those
    first = terms.receipt(outcome)
    answers = terms.answers(first)
    outcome.data_time = first.value.finished_at
    floor = _load_floor(subject, terms)
    judge(answers, terms, floor, outcome)
    name = terms.candidate.manifest.name
    if not answers.has_components and len(terms.contract.value.rewards) > 1:
        raise Missing(f"has no reward for each component; run `rewardguard evaluate {name}`", first.path)
    second = terms.receipt(outcome, SECOND)
    regenerated = terms.answers(second)
    if terms.contract.value.generation == "logs" and first.value.origin == second.value.origin:
        raise Refusal("was imported from the same log as the first run; evaluate the model again", second.path)
    if answers.has_components != regenerated.has_components:
        runner, receipt = (SECOND, second) if answers.has_components else (FIRST, first)
        raise Missing(f"was made by an earlier release; run `rewardguard {runner.command} {name}`", receipt.path)
    compare(answers, regenerated, outcome)
    if regenerated.rows != answers.rows and not outcome.findings:
        # Agreement within a tolerance must not carry the first run over a limit.
        again = Outcome()
        judge(regenerated, terms, floor, again)
        outcome.findings += again.findings
        outcome.problems = outcome.problems or again.problems
    if terms.contract.value.generation in ("endpoint", "logs"):
        outcome.notes.append("The model ran elsewhere, so the two runners vouch that it was this one.")
    return None


def _load_floor(subject: Subject, terms: Terms) -> float | None:
    """The policy counts as applied only if it has a floor for this contract, so no other floor lifts a FAIL."""
    path = subject.inputs.workspace.policy / PERFORMANCE_POLICY
    if not subject.inventory or not subject.inputs.exists(path):
        return None
    policy = load_pinned(subject.inputs, subject.inventory, path, "performance-policy", PerformancePolicy)
    floor = policy.value.contract_floors.get(terms.contract_name)
    if floor is not None:
        subject.applied(policy)
    return floor
