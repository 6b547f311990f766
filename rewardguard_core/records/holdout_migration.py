"""Moves the held-out answers of an older workspace from `candidates/` to `holdouts/`."""

from pathlib import Path

from rewardguard_core.files import read_bounded
from rewardguard_core.records.answers import MAX_ANSWERS_BYTES
from rewardguard_core.records.holdout_store import store_answers
from rewardguard_core.records.kinds import ANSWERS, HOLDOUT_RECEIPT
from rewardguard_core.workspace import Workspace

# Current and superseded evaluations, of current and superseded candidates.
_RUNNER_DIRECTORIES = [
    f"{candidate}/{runner}"
    for candidate in ("*", ".superseded/*")
    for runner in ("holdout", "regeneration", "superseded/*")
]


def list_exposed_answers(workspace: Workspace) -> list[Path]:
    """Return the answers files that are stored under `candidates/`."""
    paths = {path for pattern in _RUNNER_DIRECTORIES for path in workspace.candidates.glob(f"{pattern}/{ANSWERS}")}
    return sorted(path for path in paths if path.with_name(HOLDOUT_RECEIPT).exists())


def move_holdout_answers(workspace: Workspace) -> int:
    """Move each answers file, and return their count. Receipts cite answers by digest, so nothing is signed again."""
    paths = list_exposed_answers(workspace)
    for path in paths:
        store_answers(workspace, read_bounded(path, MAX_ANSWERS_BYTES))
        path.unlink()
    return len(paths)
