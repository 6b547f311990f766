"""What every presentation of a decision says besides its verdicts."""

from rewardguard_core.gate.decision import Judgement
from rewardguard_core.gate.promotion import ARCHIVED, WITHDRAWN
from rewardguard_core.verdict import Status

NO_SANDBOX = "The model was evaluated without a sandbox, so it could read the evaluator's files and use the network."


def get_remarks(judgement: Judgement) -> list[str]:
    """Return what the gate did to promoted/, and whether there was no sandbox."""
    decision = judgement.decision
    remarks = []
    if decision.replaces_sha256 and decision.status is Status.PASS:
        remarks.append(
            f"It replaces the promoted model {decision.replaces_sha256[:12]}…, which is kept in {ARCHIVED}/."
        )
    elif decision.replaces_sha256 and decision.candidate not in judgement.withdrawn:
        remarks.append(f"The model {decision.replaces_sha256[:12]}… stays promoted as {decision.candidate}.")
    if judgement.withdrawn:
        remarks.append(f"These weights were promoted as {', '.join(judgement.withdrawn)}; moved to {WITHDRAWN}/.")
    if decision.sandboxed is False:
        remarks.append(NO_SANDBOX)
    return remarks
