"""The auditor's round of one hour's windows, while training goes on."""

from collections import defaultdict
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from rewardguard_core.records.inputs import Inputs
from rewardguard_core.records.kinds import WINDOW_LINK
from rewardguard_core.records.rewards import read_linked_window
from rewardguard_core.records.runs import all_windows, is_sealed, load_link, window_hour
from rewardguard_core.trust.bundles import sha256, signature_path
from rewardguard_core.verdict import Outcome
from rewardguard_core.workspace import Workspace


def windows_by_hour(workspace: Workspace) -> dict[datetime, list[Path]]:
    hours = defaultdict(list)
    for window in all_windows(workspace.runs):
        hours[window_hour(window)].append(window)
    return hours


def seal_stamp(windows: list[Path]) -> str | None:
    """Changes when one of the windows is sealed, or sealed again; None while none is."""
    links = [signature_path(window / WINDOW_LINK) for window in windows if is_sealed(window)]
    return sha256(repr([(link, link.stat().st_mtime_ns) for link in links]).encode())[:16] if links else None


def audit_hour(workspace: Workspace, hour: datetime) -> Outcome:
    """Read each sealed window against its receipt and countersign it, so that it can no longer be rewritten."""
    inputs, outcome, rows = Inputs(workspace), Outcome(), list[dict[str, Any]]()
    for window in windows_by_hour(workspace).get(hour, []):
        rows.append(row := {"window": workspace.relative(window), "state": "unreadable"})
        with outcome.catching():
            row.update(_audit_window(inputs, window, outcome))
        if row["state"] == "open" and datetime.now(UTC) > hour + timedelta(hours=1, minutes=1):
            row["state"] = "abandoned"
            outcome.lack(f"{window}: its hour is over but it was never sealed, so its trainer has died")
    outcome.facts = {"windows": rows, "sha256": sha256("".join(row.get("sha256", "") for row in rows).encode())}
    outcome.conclude(f"{sum(row['state'] == 'complete' for row in rows):,} window(s) are sealed and complete")
    return outcome


def _audit_window(inputs: Inputs, folder: Path, outcome: Outcome) -> dict[str, Any]:
    if not is_sealed(folder):
        return {"state": "open"}
    link = load_link(inputs, folder)
    if not link.value.complete:
        outcome.lack(f"{folder}: the window is incomplete, because its trainer was interrupted")
    row: dict[str, Any] = {"state": "complete" if link.value.complete else "incomplete", "sha256": link.sha256}
    if not link.value.receipt_sha256:  # a worker's receipts, whose rewards its parent records
        return row
    window = read_linked_window(inputs, link, outcome)
    return row | {
        "rewards": len(window.rewards),
        "mean_reward": float((window.rewards / len(window.rewards)).sum()),
        "episodes": window.episodes.count if window.episodes else 0,
    }
