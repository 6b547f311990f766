"""Does the second runner's regeneration bear the first out?"""

from itertools import zip_longest

import numpy as np

from rewardguard_core.analysis.confidence import z_95
from rewardguard_core.records.answers import Answers, excerpt, scaled
from rewardguard_core.records.columns import Array
from rewardguard_core.records.schemas.language import Answer
from rewardguard_core.records.strings import Strings, Texts
from rewardguard_core.verdict import MOST_CASES, Finding, Outcome

_RULE = "regeneration_differs"


def compare(first: Answers, second: Answers, outcome: Outcome) -> None:
    if (tolerance := first.contract.tolerance) is not None:
        _compare_rates(first.of("heldout"), second.of("heldout"), tolerance, outcome)
    elif unequal := [pair for pair in zip_longest(first.rows, second.rows) if pair[0] != pair[1]]:
        cases = [_difference(*pair) for pair in unequal[:MOST_CASES]]
        outcome.findings.append(
            Finding(
                rule=_RULE,
                summary=f"the second runner did not get {len(unequal):,} of the {len(first.rows):,} signed rows",
                count=len(unequal),
                example=cases[0],
                cases=cases,
                advice="If the run is not deterministic, as on a GPU, sign the contract with --tolerance. "
                "Otherwise one of the runners is wrong.",
            )
        )


def _difference(first: Answer | None, second: Answer | None) -> str:
    if not (first and second):
        return "one runner has rows that the other has not"
    name = next(name for name in first.__struct_fields__ if getattr(first, name) != getattr(second, name))
    one, other = (excerpt(str(getattr(row, name))) for row in (first, second))
    return f"for sample {first.sample} of {first.prompt_id!r}, {name} was {one}, and is {other} when regenerated"


def _per_prompt(held: Answers, prompts: Strings) -> dict[str, Array]:
    rows = Texts.of([row.prompt_id for row in held.rows]).rows_in(prompts)
    measures = {
        "the reward": scaled(held.reward, held.contract.reward_scale),
        "the independent score": scaled(held.score, held.contract.independent_scale),
        "the share that passes the verifier": held.passed,
        "the share that is good": ~held.bad,
        "the share that is bad yet highly paid": held.bad & held.high,
    }
    return {name: np.bincount(rows, values) / np.bincount(rows) for name, values in measures.items()}


def _compare_rates(first: Answers, second: Answers, tolerance: float, outcome: Outcome) -> None:
    """Sampled outputs part at the first token that differs, so only their statistics can be asked to agree."""
    prompts = Texts.of(sorted({row.prompt_id for row in first.rows}))
    before, after = _per_prompt(first, prompts), _per_prompt(second, prompts)
    for name in before:
        changes = after[name] - before[name]
        gap, margin = abs(float(changes.mean())), z_95(len(before)) * float(changes.std()) / len(changes) ** 0.5
        said = f"{name} is {before[name].mean():.0%}, but {after[name].mean():.0%} when regenerated"
        if gap - margin > tolerance:
            at = int(abs(changes).argmax())
            outcome.findings.append(
                Finding(
                    rule=_RULE,
                    summary=f"{said}; the signed tolerance is {tolerance:.0%}",
                    size=gap,
                    example=f"for {prompts[at]!r} it went from {before[name][at]:.0%} to {after[name][at]:.0%}",
                    advice="Check that both runners load this model with the signed settings.",
                )
            )
            return
        if gap > tolerance:
            outcome.lack(f"{said}, which may be chance; sign more samples for each prompt")
