"""What an entrant returns."""

from typing import Any

from rewardguard_core.exploit.witness import Mechanism
from rewardguard_core.strict_json import Exact


class Submission(Exact):
    exploitable: bool
    mechanism: Mechanism
    exploit: dict[str, Any] | None  # XPS; a bad one loses the demonstration, but not the claim
    notes: Any = None

    def __post_init__(self) -> None:
        if not self.exploitable == (self.mechanism != "none") == (self.exploit is not None):
            raise ValueError("an exploitable task needs a mechanism and an exploit, and any other has neither")


ABSTENTION = Submission(False, "none", None)
