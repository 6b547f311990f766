"""The auditor's issue of audit seeds, for a check that runs where that key is not."""

from pathlib import Path

from rewardguard_core.records.candidates import load_candidate
from rewardguard_core.records.inputs import Inputs
from rewardguard_core.records.inventory import load_inventory
from rewardguard_core.records.kinds import TRANSITIONS
from rewardguard_core.records.runs import load_cited_run
from rewardguard_core.records.sealed import Sealed
from rewardguard_core.records.transitions import issue_seed, open_transitions, read_population
from rewardguard_core.verdict import Outcome
from rewardguard_core.workspace import Workspace


def issue_seeds(workspace: Workspace, name: str | None, outcome: Outcome) -> list[Path]:
    """For each window that a candidate cites, or else for the specification's layout."""
    inputs = Inputs(workspace)
    if name is None:
        all_sealed = [Sealed(inputs, TRANSITIONS, workspace.artifacts)]
    else:
        manifest = load_candidate(inputs, load_inventory(inputs).value, name).manifest
        links = load_cited_run(inputs, manifest, outcome).links
        all_sealed = [open_transitions(inputs, link) for link in links if link.value.transitions_sha256]
    return [issue_seed(inputs, read_population(sealed, outcome).sealed) for sealed in all_sealed]
