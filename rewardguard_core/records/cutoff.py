"""Locates a candidate's training step in the windows of its run. Later records do not count against it."""

import numpy as np

from rewardguard_core.records.blocks import Period
from rewardguard_core.records.columns import Array
from rewardguard_core.records.inputs import Inputs
from rewardguard_core.records.rewards import cited_receipt, window_period
from rewardguard_core.records.runs import CitedRun, load_cited_run
from rewardguard_core.records.schemas.runs import Manifest
from rewardguard_core.verdict import Outcome


def order_events(chains: list[str], periods: list[Period], event_counts: list[int]) -> Array | None:
    """Return the order in time of the concatenated events of some windows, or None if they are of one chain.

    The events of a window are taken to be evenly spaced in its period.
    """
    if len(set(chains)) < 2:
        return None
    times = [
        np.linspace(period.start.timestamp(), period.end.timestamp(), event_count, endpoint=False)
        for period, event_count in zip(periods, event_counts, strict=True)
    ]
    return np.argsort(np.concatenate(times), kind="stable")


def load_judged_run(inputs: Inputs, manifest: Manifest, outcome: Outcome) -> CitedRun:
    """Return the cited run, with `judged_counts` set if it continues past `manifest.step`."""
    run = load_cited_run(inputs, manifest, outcome)
    if manifest.step is None:
        return run
    links = [link for link in run.links if link.value.receipt_sha256]
    receipts = [cited_receipt(inputs, link) for link in links]
    event_counts = [receipt.event_count for receipt in receipts]
    if manifest.step >= sum(event_counts):
        return run
    periods = [window_period(receipt, link.path) for receipt, link in zip(receipts, links, strict=True)]
    order = order_events([link.value.chain for link in links], periods, event_counts)
    offsets = np.cumsum([0, *event_counts])
    if order is None:
        judged_counts = np.diff(offsets.clip(max=manifest.step))
    else:
        judged_counts = np.diff(np.searchsorted(np.sort(order[: manifest.step]), offsets))
    digests = [link.sha256 for link in links]
    return CitedRun(
        links=run.links,
        explained=run.explained,
        event_counts=dict(zip(digests, event_counts, strict=True)),
        judged_counts=dict(zip(digests, judged_counts.tolist(), strict=True)),
    )
