"""Opens a run: the signed document that each of its chains starts from."""

from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from rewardguard_core import strict_json
from rewardguard_core.files import locked
from rewardguard_core.records.inputs import Inputs
from rewardguard_core.records.inventory import load_inventory, require_asset
from rewardguard_core.records.kinds import REWARDS, RUN_OPENING
from rewardguard_core.records.schemas.runs import RunOpening
from rewardguard_core.trust.bundles import signature_path, write_signed
from rewardguard_core.workspace import Workspace


@dataclass(frozen=True)
class Run:
    inputs: Inputs
    folder: Path
    opening: RunOpening
    opening_sha256: str


def open_run(workspace: Workspace, name: str) -> Run:
    """Open the run, or join it if another process has."""
    inputs, folder = Inputs(workspace), workspace.run(name)
    inventory = load_inventory(inputs).value
    key = inputs.keyring.private("trainer")
    inputs.keyring.private(REWARDS.collector)  # a missing key should stop the job now, not at the first seal
    with locked(folder, "opening"):
        if not signature_path(path := folder / RUN_OPENING).exists():
            opening = RunOpening(name, inventory.asset_id, inventory.asset_version, datetime.now(UTC))
            write_signed(path, strict_json.encode(opening), key)
    signed = inputs.document(path, "trainer", RunOpening)
    require_asset(signed.value, path, inventory)
    return Run(inputs, folder, signed.value, signed.sha256)
