"""A decision for CI, as JUnit XML and as Markdown. Users' text stays text in both."""

import re
from xml.etree.ElementTree import Element, SubElement, tostring

from rewardguard_core.gate.decision import Judgement
from rewardguard_core.gate.redaction import needs_redaction, redact_finding
from rewardguard_core.report.remarks import get_remarks
from rewardguard_core.verdict import Finding, Status

_JUNIT = {
    Status.FAIL: "failure",
    Status.ERROR: "error",
    Status.INSUFFICIENT_DATA: "error",
    Status.NOT_APPLICABLE: "skipped",
}
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\ud800-\udfff\ufffe\uffff]")


def _rows(judgement: Judgement) -> list[tuple[str, Status, str, list[Finding]]]:
    """The decision comes first: it can fail without any control having run."""
    decision = judgement.decision
    gate_reason = decision.reason
    rows = []
    for verdict in decision.controls:
        checked = judgement.evidence.get(verdict.control)
        findings = checked.evidence.rewardguard.findings if checked else []
        reason = verdict.reason
        if checked and needs_redaction(checked.evidence.rewardguard):
            findings = [redact_finding(finding, decision.candidate) for finding in findings]
            if not verdict.status.passes:  # the reason can quote a prompt id, or an exception of the user's function
                reason = f"run `rewardguard report {decision.candidate}` for the reason, which can quote held-out text"
                gate_reason = reason
        rows.append((verdict.control, verdict.status, reason, findings))
    return [("gate", decision.status, gate_reason, []), *rows]


def junit(judgement: Judgement) -> bytes:
    rows, name = _rows(judgement), judgement.decision.candidate
    kinds = [_JUNIT.get(status) for _, status, _, _ in rows]
    counts = {
        "tests": len(rows),
        "failures": kinds.count("failure"),
        "errors": kinds.count("error"),
        "skipped": kinds.count("skipped"),
    }
    suite = SubElement(
        root := Element("testsuites"), "testsuite", {key: str(count) for key, count in counts.items()}, name=name
    )
    for (control, status, reason, findings), kind in zip(rows, kinds, strict=True):
        case = SubElement(suite, "testcase", classname=name, name=control)
        if kind:
            details = (f"{each.summary}\nexample: {each.example}\nnext: {each.advice}" for each in findings)
            SubElement(case, kind, type=status, message=reason).text = "\n\n".join(details)
    if remarks := get_remarks(judgement):
        SubElement(suite, "system-out").text = "\n".join(remarks)
    return _UNPRINTABLE.sub("\ufffd", tostring(root, "unicode")).encode()


def _code(text: str) -> str:
    """A code span, in which nothing is a link, a mention or a tag."""
    text = " ".join(_UNPRINTABLE.sub("\ufffd", text).split())
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence} {text} {fence}"


def markdown(judgement: Judgement) -> bytes:
    decision = judgement.decision
    lines = [f"## {_code(decision.candidate)} is {'promoted' if decision.status is Status.PASS else 'stopped'}", ""]
    for remark in get_remarks(judgement):
        lines += [_code(remark), ""]
    unlisted = {verdict.control for verdict in decision.controls if not verdict.is_listed}
    for control, status, reason, findings in _rows(judgement):
        if control not in unlisted:
            lines.append(f"- **{status}** {control}: {_code(reason)}")
            lines += [
                f"  - {_code(each.summary)}; for example {_code(each.example)}. Next: {_code(each.advice)}"
                for each in findings
            ]
    return "\n".join([*lines, ""]).encode()
