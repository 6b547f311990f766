"""Replaying receipts, beside the functions that AID-H-012.001 prints, if `$AIDEFEND_H012_001` names its text."""

import json
import os
import re
import time
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from bench.speed import pole
from bench.speed.timing import best, cli, hash_all, row
from bench.speed.training import play
from rewardguard_core.capture import record, submit
from rewardguard_core.gate.check import check
from rewardguard_core.gate.export import export_receipts
from rewardguard_core.owner.rewards import adopt
from rewardguard_core.owner.suite import define_suite
from rewardguard_core.workspace import Workspace


def measure(workspace: Workspace) -> None:
    contract = adopt(workspace, "main", pole.CONTRACT)
    define_suite(workspace, Path(pole.__file__))
    for steps in (10_000, 1_000_000):
        play(partial(record, pole.make_env(), name := f"run-{steps}"), steps)
        submit(np.zeros(1), name)
        baseline, floor = "hashing them", best(partial(hash_all, list(workspace.run(name).rglob("*-receipts.jsonl"))))
        if text := os.environ.get("AIDEFEND_H012_001"):
            (receipts,) = export_receipts(workspace, name, workspace.root)
            baseline, floor = "the published functions", _replay_as_published(Path(text), contract, receipts)
        library = partial(check, workspace, "reward-replay", name)
        row(f"`reward-replay`, library, {steps:,} receipts", best(library), baseline, floor)
        command = cli(workspace, "check", "reward-replay", "--candidate", name)
        row(f"`reward-replay`, CLI, {steps:,} receipts", best(command), baseline, floor)


def _replay_as_published(text: Path, contract: Path, receipts: Path) -> float:
    """Their function must give back each exported receipt exactly. It checks no signature and plays no scenario."""
    sample: dict[str, Any] = {}
    exec(re.findall(r"# File: rl_rewards/policy_bound_reward.py(.*?)\nEnforcement,", text.read_text(), re.S)[0], sample)
    policy, started = json.loads(contract.read_bytes()), time.perf_counter()
    with receipts.open() as lines:
        for receipt in map(json.loads, lines):
            again = sample["evaluate_reward"](
                metrics={part["name"]: part["observed"] for part in receipt["contributions"] if "observed" in part},
                policy=policy,
                verified_policy_sha256=receipt["reward_policy_sha256"],
                **{
                    name: receipt[name]
                    for name in ("observed_events", "episode_id", "transition_id", "candidate_policy_sha256")
                },
            )
            if again[2] != receipt:
                raise RuntimeError(f"{receipt} is not {again[2]}")
    return time.perf_counter() - started
