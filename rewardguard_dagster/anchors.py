"""The ledger's heads, kept in Dagster's event log, where whoever can write the workspace cannot cut them."""

import dagster as dg

from rewardguard_core.gate.ledger import Ledger
from rewardguard_core.trust.keys import Keyring, key_id
from rewardguard_core.workspace import Workspace

_LEDGER = dg.AssetKey("rewardguard_ledger")
_NEWEST = 20  # runs overlap, so the last to report need not have seen the most


def known_heads(instance: dg.DagsterInstance, workspace: Workspace) -> list[str]:
    """Those of this workspace, which is known by its owner's key, past or present."""
    owners = set(map(key_id, Keyring(workspace.root).all_public(["inventory"])))
    records = instance.fetch_observations(_LEDGER, limit=_NEWEST).records
    noted = [record.asset_observation.metadata for record in records if record.asset_observation]
    return [str(each["head"].value) for each in noted if each["owner"].value in owners]


def note_head(instance: dg.DagsterInstance, workspace: Workspace, heads: list[str]) -> None:
    """Never that of a ledger which has lost one of `heads`: it would crowd them out."""
    ledger = Ledger(workspace, keyring := Keyring(workspace.root))
    ledger.require_heads(heads)
    if ledger.head and ledger.head not in heads:
        facts: dict[str, str | int] = {
            "head": ledger.head,
            "entries": len(ledger.entries),
            "owner": key_id(keyring.public("inventory")),
        }
        instance.report_runless_asset_event(dg.AssetObservation(_LEDGER, metadata=facts))
