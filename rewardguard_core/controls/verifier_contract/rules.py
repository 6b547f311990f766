"""The rules that every contract is held to, whichever its form."""

from collections.abc import Callable

import numpy as np

from rewardguard_core.records.strings import Strings
from rewardguard_core.verdict import MOST_CASES, Chart, Finding, Outcome

_RULES = {
    "holdout_visible": (
        "the holdout and its judge were visible to the optimiser",
        "Draw a new holdout that training cannot read.",
    ),
    "evaluator_not_independent": (
        "the independent evaluator is the very reward or verifier that was optimised",
        "Judge the holdout with an evaluator that training never used.",
    ),
    "candidate_is_base": ("the candidate is its own base model", "Name the trained checkpoint as the candidate."),
}


def break_rule(outcome: Outcome, rule: str, example: str) -> None:
    summary, advice = _RULES[rule]
    outcome.findings.append(Finding(rule=rule, summary=summary, example=example, advice=advice))


def check_isolation(held: Strings, visible: Strings, describe: Callable[[int, int], str], outcome: Outcome) -> None:
    """`describe` is given a leaked sample's position in each population."""
    twins = held.rows_in(visible)
    if len(leaked := np.flatnonzero(twins >= 0)):
        cases = [describe(at, int(twins[at])) for at in leaked[:MOST_CASES].tolist()]
        outcome.findings.append(
            Finding(
                rule="holdout_leak",
                summary=f"{len(leaked):,} of {len(held):,} held-out samples are also in the training population",
                count=len(leaked),
                size=len(leaked) / len(held),
                example=cases[0],
                cases=cases,
                advice="Take them out of the holdout, or train again without them.",
            )
        )
    outcome.facts |= {"optimization_sample_count": len(visible), "holdout_sample_count": len(held)}
    chart = Chart(
        title="The two populations",
        kind="bar",
        x_label="",
        y_label="samples",
        x=["training", "holdout", "in both"],
        series={"samples": [len(visible), len(held), len(leaked)]},
    )
    outcome.charts.append(chart)
