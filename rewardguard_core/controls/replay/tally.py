"""Merges what a replay finds in many processes into one finding for each fault."""

from collections.abc import Callable

import numpy as np

from rewardguard_core.records.columns import Array
from rewardguard_core.verdict import MOST_CASES, Finding, Outcome

_NOT_OURS = "The wrapper does not write this. Find what changed these records, and train again."
_RULES = {
    "broken_chain": ("receipt(s)", _NOT_OURS),
    "step_after_the_end": ("receipt(s)", _NOT_OURS),
    "receipt_mismatch": ("receipt(s)", _NOT_OURS),
    "manifest_mismatch": ("episode(s)", _NOT_OURS),
    "signed_policy_broken": ("transition(s)", "Mend the environment, or sign bounds that fit it, and train again."),
    "reward_outside_contract": (
        "episode(s)",
        "Enforce the contract in every environment, and change no reward after it.",
    ),
    "base_reward_altered": ("receipt(s)", "Put shape() directly around enforce()."),
    "admission_mismatch": (
        "rollout(s)",
        "Put no wrapper that changes rewards or ends episodes outside enforce() and shape(); VecNormalize is fine.",
    ),
    "wrong_discount": ("learner(s)", "Train with the signed discount."),
}


class Tally:
    def __init__(self, outcome: Outcome) -> None:
        self.outcome = outcome
        self._findings: dict[tuple[str, str], Finding] = {}

    def flag(self, wrong: Array, rule: str, what: str, example: Callable[[int], str]) -> None:
        """`what` goes on from "3 receipt(s)", and `example` describes the marked item at a position."""
        if not len(marked := np.flatnonzero(wrong)):
            return
        noun, advice = _RULES[rule]
        cases = [example(at) for at in marked[:MOST_CASES].tolist()]
        if (finding := self._findings.get((rule, what))) is None:
            finding = Finding(rule=rule, scope=what, summary="", example=cases[0], advice=advice, count=0)
            self.outcome.findings.append(self._findings.setdefault((rule, what), finding))
        finding.count += len(marked)
        finding.summary, finding.cases = f"{finding.count:,} {noun} {what}", (finding.cases + cases)[:MOST_CASES]
