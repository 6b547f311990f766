"""The contents of `holdouts/`, which only the owner, the evaluator and the auditor may read."""

from pathlib import Path

from rewardguard_core import strict_json
from rewardguard_core.files import FileChange, read_bounded, write_atomic
from rewardguard_core.strict_json import Exact
from rewardguard_core.trust.bundles import sha256
from rewardguard_core.workspace import Workspace, checked_name

_DIRECTORY_MODE = 0o770
_FILE_MODE = 0o640


class Locations(Exact):
    """Where a contract's inputs are, as absolute paths or relative to the workspace.

    Not signed: the contract binds the base by digest, and the holdout file is named only to hide it from workers.
    """

    base_directory: str | None = None
    holdout_file: str | None = None


def create_private_directory(workspace: Workspace, directory: Path) -> None:
    """Create `directory`, which is `holdouts/` or a child of it, without access for others and ignored by git."""
    workspace.holdouts.mkdir(mode=_DIRECTORY_MODE, exist_ok=True)
    ignore_path = workspace.holdouts / ".gitignore"
    if not ignore_path.exists():
        write_atomic(ignore_path, b"*\n", _FILE_MODE)
    directory.mkdir(mode=_DIRECTORY_MODE, exist_ok=True)


def get_answers_path(workspace: Workspace, answers_sha256: str) -> Path:
    return workspace.holdouts / "answers" / f"{answers_sha256}.jsonl"


def store_answers(workspace: Workspace, content: bytes) -> str:
    """Store an answers file under its digest, and return the digest."""
    answers_sha256 = sha256(content)
    path = get_answers_path(workspace, answers_sha256)
    create_private_directory(workspace, path.parent)
    write_atomic(path, content, _FILE_MODE)
    return answers_sha256


def plan_private_write(workspace: Workspace, path: Path, content: bytes) -> FileChange:
    create_private_directory(workspace, path.parent)
    return FileChange(path, content, _FILE_MODE)


def plan_locations(workspace: Workspace, contract_name: str, base: Path | None, holdout: Path | None) -> FileChange:
    locations = Locations(base_directory=_format_path(workspace, base), holdout_file=_format_path(workspace, holdout))
    return plan_private_write(workspace, _get_locations_path(workspace, contract_name), strict_json.encode(locations))


def find_base_directory(workspace: Workspace, contract_name: str) -> Path | None:
    path = _get_locations_path(workspace, contract_name)
    base_directory = _read_locations(path).base_directory if path.exists() else None
    return workspace.root / base_directory if base_directory else None


def list_holdout_files(workspace: Workspace) -> list[Path]:
    """Return the owner's holdout files, of every contract."""
    locations = map(_read_locations, sorted(workspace.holdouts.glob("locations/*.json")))
    return [workspace.root / location.holdout_file for location in locations if location.holdout_file]


def _get_locations_path(workspace: Workspace, contract_name: str) -> Path:
    return workspace.holdouts / "locations" / f"{checked_name(contract_name)}.json"


def _read_locations(path: Path) -> Locations:
    return strict_json.decode(read_bounded(path), path, Locations)


def _format_path(workspace: Workspace, path: Path | None) -> str | None:
    if path is None:
        return None
    return str(path.resolve()).removeprefix(f"{workspace.root}/")
