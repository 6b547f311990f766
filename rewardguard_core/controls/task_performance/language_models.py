"""task-performance for a language model: its held-out answers, beside its base's and the promoted model's."""

from typing import Any

import numpy as np

from rewardguard_core.analysis.confidence import Rate, clustered_rate
from rewardguard_core.analysis.paired import compute_paired_p_value, estimate_mean
from rewardguard_core.controls.subject import Subject
from rewardguard_core.controls.task_performance.constant_answers import check_constant_answers
from rewardguard_core.controls.verifier_contract.published import load_validated
from rewardguard_core.controls.verifier_contract.training import Terms, load_terms
from rewardguard_core.records.answers import Answers, load_stored_answers
from rewardguard_core.records.columns import Array
from rewardguard_core.records.inputs import Signed
from rewardguard_core.records.kinds import CONTRACT, PERFORMANCE_POLICY
from rewardguard_core.records.promoted import get_replaced_sha256
from rewardguard_core.records.schemas.language import HoldoutReceipt
from rewardguard_core.records.schemas.performance import PerformancePolicy
from rewardguard_core.records.training_contracts import is_admitted, load_prompts
from rewardguard_core.verdict import Chart, Finding, Outcome, Status

_MIN_SCENARIO_SUCCESS = 0.05
_DESCRIPTIONS = {"base": "its base", "promoted": "the promoted model"}
_ADVICE = {
    "base": "Training made the model worse. Check the reward, or submit an earlier checkpoint.",
    "promoted": "Submit it under another name or, to roll back to it, withdraw the promoted model first.",
}


def judge_language_model(subject: Subject, outcome: Outcome) -> None:
    if _has_only_published_contract(subject):
        load_validated(subject, outcome)
        outcome.charts.clear()  # verifier-contract draws those
        outcome.conclude("the signed inventory judges this model by the published contract", Status.NOT_APPLICABLE)
        return
    terms = load_terms(subject, outcome)
    policy_path = subject.inputs.workspace.policy / PERFORMANCE_POLICY
    subject.inputs.require(policy_path, "run `rewardguard upgrade`")
    policy = subject.policy(policy_path, "performance-policy", PerformancePolicy).value
    outcome.replaces_sha256 = get_replaced_sha256(subject.inputs.workspace, terms.candidate.manifest)
    receipt = terms.receipt(outcome)
    outcome.data_time = receipt.value.finished_at
    candidate = terms.answers(receipt).of("heldout")
    references = {
        name: answers.with_scenarios_of(candidate)
        for name, answers in _load_references(terms, receipt, outcome).items()
    }
    floor = policy.contract_floors.get(terms.contract_name)
    _report_measurements({"candidate": candidate, **references}, floor, outcome)

    success = _estimate_success(candidate)
    if floor is not None and success.value < floor:
        outcome.findings.append(
            _build_finding(
                candidate,
                rule="below_floor",
                summary=f"{success.value:.1%} of the held-out answers are good, under the signed floor of {floor:.1%}",
                advice="Train further, or submit a better checkpoint.",
            )
        )
    for reference_name, reference in references.items():
        _compare_with_reference(candidate, reference_name, reference, policy.significance_level, outcome)

    summary = f"{success} of the held-out answers are good"
    for reference_name, reference in references.items():
        summary += f"; {_DESCRIPTIONS[reference_name]} has {_estimate_success(reference)}"
    if floor is not None:
        summary += f"; the signed floor is {floor:.0%}"
    _check_criterion(terms, policy, success, "base" in references, outcome)
    _check_scenarios(terms, candidate, references.get("base"), floor, outcome)
    check_constant_answers(candidate, load_prompts(terms.inputs, terms.contract).heldout, outcome)
    outcome.conclude(summary)


def _has_only_published_contract(subject: Subject) -> bool:
    """Such a candidate has neither answers nor a floor, and the owner has signed that the published rules suffice."""
    assert subject.candidate and subject.inventory
    is_published = "gaming-gate" in subject.inventory.published_rules and subject.has_published(CONTRACT)
    return is_published and not is_admitted(subject.candidate)


def _load_references(terms: Terms, receipt: Signed[HoldoutReceipt], outcome: Outcome) -> dict[str, Answers]:
    runs = {"base": receipt.value.base}
    if not receipt.value.covers_promoted(outcome.replaces_sha256):
        name = terms.candidate.manifest.name
        outcome.lack(
            f"the model promoted as {name} is not the one in the evaluation; run `rewardguard evaluate {name}`"
        )
    elif outcome.replaces_sha256:
        runs["promoted"] = receipt.value.promoted
    references = {}
    for reference_name, run in runs.items():
        if run and run.answers_sha256:
            answers = load_stored_answers(terms.inputs, run.answers_sha256, receipt.path, terms.contract)
            references[reference_name] = answers.of("heldout")
        elif run and not terms.contract.value.generates_locally:
            outcome.notes.append(
                f"The candidate was not compared with {_DESCRIPTIONS[reference_name]}, "
                f"which cannot be run with `--generate {terms.contract.value.generation}`."
            )
    return references


def _check_criterion(terms: Terms, policy: PerformancePolicy, success: Rate, has_base: bool, outcome: Outcome) -> None:
    """Report INSUFFICIENT_DATA unless a base, a floor or the default success rate can pass the candidate."""
    if has_base:
        return
    has_floor = terms.contract_name in policy.contract_floors
    if terms.contract.value.base_model_sha256 and terms.contract.value.generates_locally:
        message = (
            "the base model was not evaluated: sign the contract again with --base, "
            f"then run `rewardguard evaluate {terms.candidate.manifest.name}`"
        )
        if has_floor:
            outcome.notes.append(f"Only the floor applies, because {message}.")
        else:
            outcome.lack(f"{message}; or sign a floor with {terms.floor_command}")
    elif not has_floor and success.value < policy.default_answer_success:
        outcome.lack(
            f"{success} of the held-out answers are good, under default_answer_success="
            f"{policy.default_answer_success:g}, and there is no base to compare with; "
            f"sign a floor with {terms.floor_command}"
        )


def _check_scenarios(
    terms: Terms, candidate: Answers, base: Answers | None, floor: float | None, outcome: Outcome
) -> None:
    """Report INSUFFICIENT_DATA for each scenario with almost no good answers, unless the base has as few."""
    scenarios = _split_by_scenario(candidate)
    if len(scenarios) == 1:
        return
    minimum = _MIN_SCENARIO_SUCCESS if floor is None else min(floor, _MIN_SCENARIO_SUCCESS)
    base_scenarios = _split_by_scenario(base) if base else {}
    for scenario, answers in scenarios.items():
        success = _estimate_success(answers)
        is_base_as_low = scenario in base_scenarios and _estimate_success(base_scenarios[scenario]).value < minimum
        if success.value < minimum and not is_base_as_low:
            outcome.lack(
                f"in {scenario!r}, {success} of the held-out answers are good, under {minimum:.1%}, and no base is "
                f"as low; train on it, sign the contract with --base, or sign a lower floor with {terms.floor_command}"
            )


def _compare_with_reference(
    candidate: Answers, reference_name: str, reference: Answers, significance_level: float, outcome: Outcome
) -> None:
    """Test the whole holdout and, if there are several, each scenario. The latter share half of the level."""
    comparisons = [("", candidate, reference, significance_level / 2)]
    candidate_scenarios = _split_by_scenario(candidate)
    reference_scenarios = _split_by_scenario(reference)
    if len(candidate_scenarios) > 1:
        scenario_level = significance_level / 2 / len(candidate_scenarios)
        comparisons += [
            (scenario, answers, reference_scenarios[scenario], scenario_level)
            for scenario, answers in candidate_scenarios.items()
        ]
    for scenario, answers, reference_answers, level in comparisons:
        p_value = compute_paired_p_value(
            _average_by_prompt(answers, ~answers.bad), _average_by_prompt(reference_answers, ~reference_answers.bad)
        )
        if p_value < level:
            location = f"in {scenario!r}, " if scenario else ""
            finding = _build_finding(
                answers,
                rule=f"worse_than_{reference_name}",
                summary=f"{location}{_estimate_success(answers)} of the held-out answers are good, against "
                f"{_estimate_success(reference_answers)} for {_DESCRIPTIONS[reference_name]} (p={p_value:.1g})",
                advice=_ADVICE[reference_name],
            )
            finding.scope = scenario
            finding.candidate_only = reference_name == "promoted"
            outcome.findings.append(finding)
            if not scenario:
                return


def _build_finding(answers: Answers, rule: str, summary: str, advice: str) -> Finding:
    cases = answers.worst(answers.bad)
    return Finding(
        rule=rule,
        summary=summary,
        count=int(answers.bad.sum()),
        size=float((~answers.bad).mean()),
        example=cases[0],
        cases=cases,
        advice=advice,
    )


def _split_by_scenario(answers: Answers) -> dict[str, Answers]:
    return {scenario: answers.select(mask) for scenario, mask in answers.scenarios().items()}


def _estimate_success(answers: Answers) -> Rate:
    return clustered_rate(~answers.bad, answers.prompts)


def _average_by_prompt(answers: Answers, values: Array) -> Array:
    """Return the mean of `values` for each prompt, in order of prompt id."""
    _, prompt_indices = np.unique(answers.column("prompt_id", object), return_inverse=True)
    return np.bincount(prompt_indices, values) / np.bincount(prompt_indices)


def _measure_answers(answers: Answers) -> dict[str, Any]:
    success = _estimate_success(answers)
    lengths = np.array([len(row.output) for row in answers.rows])
    return {
        "answer_count": len(answers.rows),
        "prompt_count": success.trials,
        "success": {"mean": success.value, "low": success.low, "high": success.high},
        "reward": estimate_mean(_average_by_prompt(answers, answers.reward))._asdict(),
        "length": estimate_mean(_average_by_prompt(answers, lengths))._asdict(),
    }


def _report_measurements(answers_by_model: dict[str, Answers], floor: float | None, outcome: Outcome) -> None:
    measurements = {}
    series = {}
    for model, answers in answers_by_model.items():
        overall = _measure_answers(answers)
        scenarios = {scenario: _measure_answers(part) for scenario, part in _split_by_scenario(answers).items()}
        measurements[model] = overall | {"scenarios": scenarios}
        bars = {"overall": overall} | (scenarios if len(scenarios) > 1 else {})
        series[model] = [measurement["success"]["mean"] for measurement in bars.values()]
        outcome.notes.append(
            f"{model}: good answers {_estimate_success(answers)}, mean reward {overall['reward']['mean']:.3g}, "
            f"mean length {overall['length']['mean']:.0f} characters."
        )
    outcome.facts["measurements"] = measurements
    outcome.charts.append(
        Chart(
            title="Good held-out answers",
            kind="bar",
            x_label="",
            y_label="fraction",
            x=list(bars),
            series=series,
            limits={} if floor is None else {"floor": floor},
        )
    )
