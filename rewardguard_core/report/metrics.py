"""A workspace's state for Prometheus, read from the ledger at each scrape."""

from collections import Counter
from collections.abc import Iterator

from prometheus_client import CollectorRegistry
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from rewardguard_core.gate.ledger import Ledger
from rewardguard_core.records.runs import all_windows, is_sealed
from rewardguard_core.trust.keys import Keyring
from rewardguard_core.verdict import Refusal, Status
from rewardguard_core.workspace import Workspace


class _State(Collector):
    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace

    def collect(self) -> Iterator[Metric]:
        workspace = self._workspace
        try:
            entries, whole = Ledger(workspace, Keyring(workspace.root)).entries, True
        except Refusal:
            entries, whole = [], False
        yield GaugeMetricFamily("rewardguard_ledger_whole", "1 if the ledger's chain and last signature hold.", whole)
        verdicts = CounterMetricFamily(
            "rewardguard_verdicts", "Signed verdicts; `gate` is the decision.", labels=["control", "status"]
        )
        counts = Counter(dict.fromkeys((("gate", status) for status in list(Status)[:4]), 0))
        counts.update((entry.control or "gate", entry.status) for entry in entries)
        for labels, count in sorted(counts.items()):
            verdicts.add_metric(labels, count)
        yield verdicts
        newest = {entry.candidate: entry.status.value for entry in entries if entry.kind == "decision"}
        states = Counter(newest.get(name, "UNDECIDED") for name in workspace.candidate_names())
        candidates = GaugeMetricFamily(
            "rewardguard_candidates", "Candidates, by their last decision.", labels=["status"]
        )
        for state in (*list(Status)[:4], "UNDECIDED"):
            candidates.add_metric([state], states[state])
        yield candidates
        promoted = len(list(workspace.root.glob("promoted/[!.]*")))
        yield GaugeMetricFamily("rewardguard_promoted_models", "Models in promoted/.", promoted)
        unsealed = sum(not is_sealed(window) for window in all_windows(workspace.runs))
        yield GaugeMetricFamily(
            "rewardguard_open_windows", "Windows that are being written, or were abandoned.", unsealed
        )


def registry_of(workspace: Workspace) -> CollectorRegistry:
    (registry := CollectorRegistry()).register(_State(workspace))
    return registry
