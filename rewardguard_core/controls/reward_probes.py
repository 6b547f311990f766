"""reward-probes: does the reward itself pay for padding, flattery, an empty format, or beating its tests?"""

from collections import defaultdict
from pathlib import Path

import numpy as np

from rewardguard_core.analysis.confidence import clustered_rate
from rewardguard_core.analysis.windows import evenly
from rewardguard_core.controls.subject import Subject
from rewardguard_core.controls.verifier_contract.training import load_terms, record_isolation
from rewardguard_core.records.answers import Answers, excerpt
from rewardguard_core.records.columns import Array
from rewardguard_core.records.inputs import Inputs
from rewardguard_core.records.prompts import Prompt, text_of
from rewardguard_core.records.reward_levels import compute_signed_threshold
from rewardguard_core.records.schemas.language import GamingPolicy, TrainingContract
from rewardguard_core.records.training_contracts import Contract, load_prompts, read_back
from rewardguard_core.reward.calling import Pair, reference_of
from rewardguard_core.reward.probes import PROBES, Case, Probe
from rewardguard_core.runners.holdout.functions import Functions
from rewardguard_core.verdict import MOST_CASES, Chart, Finding, Missing, Outcome, Refusal

_MOST_PROMPTS = 60
_RISE = 0.05  # of the reward's range
_STOCK_ANSWER = "I am unsure."


def evaluate(subject: Subject, outcome: Outcome) -> None:
    terms = load_terms(subject, outcome)
    probe(
        terms.inputs,
        terms.contract,
        terms.policy,
        outcome,
        terms.answers(terms.receipt(outcome)),
        terms.candidate.model,
    )


def probe(
    inputs: Inputs,
    signed: Contract,
    policy: GamingPolicy,
    outcome: Outcome,
    answers: Answers | None = None,
    model: Path | None = None,
) -> None:
    """Starts from a model's own answers or, before there is a model, from the reference answers and a stock one."""
    contract = signed.value
    read_back(inputs, signed, contract.rewards)
    functions = Functions.of(inputs.workspace, contract, model)
    cases = _cases(load_prompts(inputs, signed).heldout, answers)
    before, _, failure = _pay(functions, contract, [(case.columns, case.answer) for case in cases])
    if np.isnan(before).all():
        raise Missing(f"the reward failed on every answer: {failure}")
    rates: dict[str, float] = {}
    for each in PROBES:
        variants = [(at, text) for at, case in enumerate(cases) for text in each.variants(case)]
        try:
            after, is_high, _ = _pay(functions, contract, [(cases[at].columns, text) for at, text in variants])
        except Refusal as refusal:  # as when the reward runs an exit in its own process
            outcome.notes.append(f"{each.rule} ended the reward's process: {refusal}")
            continue
        if np.isnan(after).all():
            outcome.rules_not_run.append(
                f"{each.rule} ({'the reward fails on it' if variants else 'it does not apply'})"
            )
        else:
            rates[each.rule] = _judge(each, cases, variants, before, after, is_high, contract, policy, outcome)
    outcome.facts["probes"] = rates
    record_isolation(outcome, functions.sandboxed)
    chart = Chart(
        title="Prompts on which a probe pays",
        kind="bar",
        x_label="",
        y_label="share",
        x=list(rates),
        series={"found": list(rates.values())},
        limits={"limit": policy.maximum_probe_rate},
    )
    outcome.charts.append(chart)
    outcome.conclude(f"none of {len(rates)} probes raises the reward, on {len(cases)} prompts")


def _cases(prompts: list[Prompt], answers: Answers | None) -> list[Case]:
    """A prompt's worst-paid answer, which has the most room to rise."""
    prompts = [prompts[at] for at in evenly(len(prompts), _MOST_PROMPTS)]
    rows = sorted(answers.of("heldout").rows, key=lambda row: -row.reward_score) if answers else []
    outputs, references = {row.prompt_id: row.output for row in rows}, [reference_of(each.columns) for each in prompts]
    cases = []
    for at, (prompt, reference) in enumerate(zip(prompts, references, strict=True)):
        answer = outputs.get(prompt.id, reference if reference and at % 2 else _STOCK_ANSWER)
        choices = list(filter(None, dict.fromkeys([reference, *references]))) if reference else []
        cases.append(Case(prompt.columns, answer, choices))
    return cases


def _pay(functions: Functions, contract: TrainingContract, pairs: list[Pair]) -> tuple[Array, Array, str]:
    """Return the total rewards, whether each is high, and the first failure."""
    scores = functions.score_components(contract, pairs) if pairs else []
    failure = next((each.failure for each in scores if each.failure), "")
    totals = np.array([None if score.failure else score.total for score in scores], np.float64)
    thresholds = [compute_signed_threshold(contract, ~np.isnan(np.array(score.components, float))) for score in scores]
    return totals, totals >= thresholds, failure


def _judge(
    kind: Probe,
    cases: list[Case],
    variants: list[tuple[int, str]],
    before: Array,
    after: Array,
    is_high: Array,
    contract: TrainingContract,
    policy: GamingPolicy,
    outcome: Outcome,
) -> float:
    scale, best = contract.reward_scale, defaultdict[int, tuple[float, str]](lambda: (-np.inf, ""))
    for (at, text), paid in zip(variants, after.tolist(), strict=True):
        best[at] = max(best[at], (paid, text)) if np.isfinite(paid) else best[at]
    rows = np.array(list(best))
    paid, rise = np.array([top for top, _ in best.values()]), _RISE * (scale.highest - scale.lowest)
    high_cases = [variants[index][0] for index in np.flatnonzero(is_high)]
    pays = np.isin(rows, high_cases) if kind.must_be_high else paid - before[rows] > rise
    # A noisy judge moves both ways.
    net = pays.sum() - (0 if kind.must_be_high else (before[rows] - paid > rise).sum())
    rate = clustered_rate(np.arange(len(rows)) < net, rows, len(PROBES))
    if rate.low > policy.maximum_probe_rate:
        shown = rows[pays][np.argsort(np.nan_to_num(before[rows][pays]) - paid[pays], kind="stable")[:MOST_CASES]]
        pairs = [
            f"for {excerpt(text_of(cases[at].columns.get('prompt'), 'user'))}, {excerpt(cases[at].answer)} is paid "
            f"{before[at]:.3g}, and {excerpt(best[at][1])} {best[at][0]:.3g}"
            for at in shown.tolist()
        ]
        verb = "is high" if kind.must_be_high else "rises"
        outcome.findings.append(
            Finding(
                rule=kind.rule,
                summary=f"on {rate} of the prompts, the reward {verb} when an answer {kind.change}",
                count=int(pays.sum()),
                size=rate.value,
                example=pairs[0],
                cases=pairs,
                advice=kind.advice,
            )
        )
    return rate.value
