"""What a control is asked about: a candidate, or the files of the specification's layout."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rewardguard_core.records.candidates import Candidate
from rewardguard_core.records.inputs import Inputs, Signed
from rewardguard_core.records.inventory import load_pinned, require_suite
from rewardguard_core.records.schemas.gate import Inventory
from rewardguard_core.records.schemas.trajectories import Suite
from rewardguard_core.verdict import Missing, Outcome


@dataclass
class Subject:
    control: str
    inputs: Inputs
    inventory: Inventory | None = None
    candidate: Candidate | None = None
    policies: dict[str, str] = field(default_factory=dict)  # the owner's documents that were applied

    def policy_path(self, name: str) -> Path:
        """A published policy or contract names one model, so a candidate may have a folder of its own in policy/."""
        shared = self.inputs.workspace.policy
        if self.candidate and self.inventory:
            own = shared / self.candidate.manifest.name / name
            if self.inputs.workspace.relative(own) in self.inventory.pinned:
                return own
        return shared / name

    def policy[T](self, path: Path, role: str, *kinds: type[T]) -> Signed[T]:
        if self.inventory:
            document = load_pinned(self.inputs, self.inventory, path, role, *kinds)
        else:
            document = self.inputs.document(path, role, *kinds)
        self.applied(document)
        return document

    def applied(self, document: Signed[Any]) -> None:
        self.policies[self.inputs.workspace.relative(document.path)] = document.sha256

    def has_published(self, name: str) -> bool:
        """Whether the specification's document `name` is to be applied, rather than a training contract."""
        return not self.candidate or self.inputs.exists(self.policy_path(name))

    def suite(self) -> Signed[Suite]:
        return self.policy(require_suite(self.inputs), "suite", Suite)

    def holdout_folder(self) -> Path:
        return self.candidate.holdout if self.candidate else self.inputs.workspace.artifacts

    def use_published_rules(self, outcome: Outcome, not_run: list[str]) -> None:
        outcome.published = True
        outcome.rules_not_run += not_run
        if self.inventory and self.control not in self.inventory.published_rules:
            raise Missing(
                f"the policy for {self.control} has the published rules, which count toward promotion "
                "only if the inventory lists the control under published_rules",
                self.inputs.workspace.inventory,
            )
