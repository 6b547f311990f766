"""One file of reward events in the published JSON Lines, under the default policy."""

import shutil
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any

import numpy as np

from bench.speed.timing import best, cli, hash_all, peak_mib, row
from rewardguard_core.gate.check import check
from rewardguard_core.records.kinds import REWARDS
from rewardguard_core.records.schemas.rewards import Binding, RewardEvent
from rewardguard_core.records.writer import RecordFile, seal
from rewardguard_core.trust.keys import Keyring
from rewardguard_core.workspace import Workspace

_START, _DIGEST = datetime(2026, 1, 1, tzinfo=UTC), "0" * 64
_BINDING = "run", _DIGEST, _DIGEST, _DIGEST, _DIGEST
_BATCH = 10_000


def _write(workspace: Workspace, count: int) -> None:
    shutil.rmtree(workspace.artifacts, ignore_errors=True)
    records, chance = RecordFile(workspace.artifacts / REWARDS.records_name), np.random.default_rng(count)
    for start in range(0, count, _BATCH):
        rewards = enumerate(chance.normal(size=_BATCH).tolist(), start)
        records.append([RewardEvent(f"event-{at}", "a", "1", *_BINDING, at, _START, paid) for at, paid in rewards])
    window = {"window_start": _START.isoformat(), "window_end": (_START + timedelta(hours=1)).isoformat()}
    sequence = {"first_sequence": 0, "last_sequence": count - 1, "expected_bindings": [Binding(*_BINDING)]}
    receipt: dict[str, Any] = {"asset_id": "a", "asset_version": "1", "collection_complete": True, **window, **sequence}
    seal(REWARDS, records, Keyring(workspace.root), **receipt)


def measure(workspace: Workspace) -> None:
    for count in (1_000_000, 10_000_000):
        _write(workspace, count)
        floor = best(partial(hash_all, [workspace.artifacts / REWARDS.records_name]))
        size = f"{count:,} rewards in one JSON Lines file"
        row(f"`check`, library, {size}", best(partial(check, workspace, "reward-stream")), "hashing it", floor)
        size += f", in {peak_mib('check', 'reward-stream')} MiB"
        row(f"`check`, CLI, {size}", best(cli(workspace, "check", "reward-stream")), "hashing it", floor)
