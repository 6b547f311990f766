"""A candidate's page, from the signed evidence as it stands. It signs nothing."""

from collections.abc import Sequence
from pathlib import Path

from rewardguard_core.gate.decision import Judgement
from rewardguard_core.report.page import Section, write_page
from rewardguard_core.report.remarks import NO_SANDBOX
from rewardguard_core.verdict import Status


def write_candidate_page(page: Path, judgement: Judgement, remarks: Sequence[str] = ()) -> None:
    decision, sections = judgement.decision, []
    for verdict in sorted(decision.controls, key=lambda each: list(Status).index(each.status)):
        if checked := judgement.evidence.get(verdict.control):
            audit = checked.evidence.rewardguard
            facts = {"evidence": checked.sha256, "checked": f"{checked.evidence.evaluated_at:%Y-%m-%d %H:%M} UTC"}
            sections.append(Section.of(verdict.control, verdict.status, verdict.reason, audit, facts | audit.policies))
        elif verdict.status is not Status.NOT_APPLICABLE:
            sections.append(Section(verdict.control, verdict.status, verdict.reason))
    idle = ", ".join(each.control for each in decision.controls if not each.is_listed)
    facts = {"model": decision.model_sha256 or "unknown", "not applicable": idle or "none"}
    summary = Section(decision.candidate, decision.status, decision.reason, remarks=list(remarks), facts=facts)
    if decision.sandboxed is False:
        summary.remarks.append(NO_SANDBOX)
    write_page(page, summary, sections)
