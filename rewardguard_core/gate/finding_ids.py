"""Relates findings in evidence that predates scopes, whose ids hash their wording, to the same findings made again."""

import hashlib
import re
from collections.abc import Iterable, Sequence

from rewardguard_core.verdict import Finding

_QUOTED_NAME = re.compile(r"(?<!\w)'([^']*)'(?!\w)")
# The rules whose unscoped findings differed in wording that quotes no name, so the rule alone identifies none of them.
_RULE_WITH_VARIANTS = re.compile(
    r"low_utility|regeneration_differs|\w+_pays|\w+_mismatch|broken_chain|step_after_the_end|signed_policy_broken"
    r"|reward_outside_contract|base_reward_altered|wrong_discount|high_reward_bad_rate|verifier_false_positive_rate"
)
_SUMMARY_TERMS = {"heldout": "held out", "optimization": "training"}  # what unscoped summaries called a population


class UnscopedFinding(Finding, kw_only=True):
    """A finding read from evidence that predates scopes. It keeps the id that waivers and webhook markers hold."""

    @property
    def id(self) -> str:
        return _hash_wording(self)


def get_equivalent_ids(finding: Finding, findings: Sequence[Finding], others: Iterable[Sequence[Finding]]) -> set[str]:
    """Return the id of `finding`, and the ids that the same finding has in `others`.

    Args:
        finding: One of `findings`.
        findings: All findings of one piece of evidence.
        others: The findings of each other piece of evidence from the same control about the same model.
    """
    ids = {finding.id}
    is_unscoped = isinstance(finding, UnscopedFinding)
    for other_findings in others:
        for other in other_findings:
            if other.rule != finding.rule or isinstance(other, UnscopedFinding) == is_unscoped:
                continue
            is_unique = all(
                sum(sibling.rule == finding.rule for sibling in siblings) == 1
                for siblings in (findings, other_findings)
            )
            unscoped, scoped = (finding, other) if is_unscoped else (other, finding)
            if _is_same_finding(unscoped, scoped, is_unique):
                ids.add(other.id)
    return ids


def _is_same_finding(unscoped: Finding, scoped: Finding, is_unique: bool) -> bool:
    """Both have one rule. `is_unique` says that neither one's evidence has a second finding of that rule."""
    names = _QUOTED_NAME.findall(unscoped.summary)
    if not scoped.scope:
        keeps_names = set(names).issubset(_QUOTED_NAME.findall(scoped.summary))
        return _hash_wording(scoped) == unscoped.id or (is_unique and keeps_names)
    if _hash_wording(scoped) == unscoped.id and is_unique:
        return True
    if names:
        # A compound scope is the quoted name and other words of the summary, such as a prompt split.
        remainders = (scoped.scope.replace(name, " ", 1) for name in names if _has_phrase(scoped.scope, name))
        unquoted = _QUOTED_NAME.sub(" ", unscoped.summary)
        return any(_has_phrase(_join_words(unquoted), _join_words(remainder)) for remainder in remainders)
    if _RULE_WITH_VARIANTS.fullmatch(unscoped.rule):
        return _has_phrase(_join_words(unscoped.summary), _join_words(scoped.scope))
    # The unscoped finding pooled every environment or scenario, and its examples name those that it was about.
    examples = "\n".join([unscoped.example, *unscoped.cases])
    return is_unique or f"'{scoped.scope}/" in examples or f"'{scoped.scope}'" in examples


def _join_words(text: str) -> str:
    return " ".join(_SUMMARY_TERMS.get(word, word) for word in re.findall(r"[^\W_]+", text))


def _has_phrase(text: str, phrase: str) -> bool:
    return not phrase or bool(re.search(rf"(?<!\w){re.escape(phrase)}(?!\w)", text))


def _hash_wording(finding: Finding) -> str:
    """Frozen: signed waivers hold these digests."""
    words = re.sub(r"('[^']*')|-?\d[\d.,e+-]*", lambda match: match[1] or "", finding.summary)
    return hashlib.sha256(f"{finding.rule} {words}".encode(errors="replace")).hexdigest()[:12]
