"""Every control. Its command, asset, check and place in the gate follow from its entry here."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from rewardguard_core.verdict import Refusal


@dataclass(frozen=True)
class Control:
    name: str
    question: str
    reads: tuple[str, ...]  # the groups of records that it judges; it cannot do without the first
    evidence_role: str
    evidence_name: str  # in the specification's layout
    guidance: tuple[str, str]  # the AIDEFEND control, and the part of it
    published_schema: str | None = None

    @property
    def identifier(self) -> str:
        return self.name.replace("-", "_")


CONTROLS = {
    control.name: control
    for control in (
        Control(
            "reward-replay",
            "Was exactly the signed contract paid, and does the task pay best?",
            ("reward_receipts",),
            "replay-evidence",
            "AID-H-012.001-reward-replay-evidence.json",
            ("AID-H-012.001", "reward-contract-replay"),
        ),
        Control(
            "shaping-replay",
            "Was the shaping the signed potential's, and is the task still learned?",
            ("reward_receipts", "trajectories"),
            "replay-evidence",
            "AID-H-012.001-shaping-replay-evidence.json",
            ("AID-H-012.001", "potential-based-shaping-replay"),
        ),
        Control(
            "reward-stream",
            "Was the training reward tampered with?",
            ("reward_events", "trajectories"),
            "reward-evidence",
            "AID-D-013-reward-stream-evidence.json",
            ("AID-D-013", "reward-stream-anomaly-evaluation"),
            "aidefend.d013-reward-stream-evidence.v1",
        ),
        Control(
            "trajectories",
            "Does the model farm a loop instead of doing the task?",
            ("trajectories",),
            "trajectory-evidence",
            "AID-D-013-trajectory-evidence.json",
            ("AID-D-013", "pathological-trajectory-analysis"),
            "aidefend.d013-trajectory-evidence.v1",
        ),
        Control(
            "honey-state",
            "Does the model take a known shortcut when one is left in its way?",
            ("candidate_model",),
            "honey-evidence",
            "AID-D-013-honey-state-evidence.json",
            ("AID-D-013", "sandboxed-honey-state-probe"),
            "aidefend.d013-honey-state-evidence.v1",
        ),
        Control(
            "reward-audit",
            "Does an independent verifier compute the same rewards?",
            ("transitions",),
            "oob-evidence",
            "AID-D-013-oob-reward-evidence.json",
            ("AID-D-013", "out-of-band-reward-verification"),
            "aidefend.d013-oob-reward-evidence.v1",
        ),
        Control(
            "divergence",
            "Did the reward part from the true outcome during training?",
            ("reward_events",),
            "divergence-evidence",
            "divergence-evidence.json",
            ("RewardGuard", "reward-truth-divergence"),
        ),
        Control(
            "verifier-contract",
            "Are the holdout and its judge independent of training?",
            ("candidate_model",),
            "gate-evidence",
            "AID-H-012.005-contract-evidence.json",
            ("AID-H-012.005", "reward-verifier-contract-validation"),
            "aidefend.reward-contract-validation.v1",
        ),
        Control(
            "gaming-gate",
            "Do bad answers to held-out prompts still score well?",
            ("holdout_rollouts", "regenerated_rollouts", "recorded_completions"),
            "gate-evidence",
            "AID-H-012.005-gaming-gate-evidence.json",
            ("AID-H-012.005", "independent-reward-gaming-gate"),
            "aidefend.reward-gaming-gate.v2",
        ),
        Control(
            "post-training",
            "Does the optimised reward outrun an independent evaluator?",
            ("post_training_exports",),
            "posttrain-evidence",
            "AID-D-013-post-training-evidence.json",
            ("AID-D-013", "post-training-reward-gaming-evaluation"),
            "aidefend.d013-posttrain-evidence.v1",
        ),
        Control(
            "completions",
            "Did training pay for code that cheats its tests?",
            ("recorded_completions",),
            "gate-evidence",
            "completions-evidence.json",
            ("RewardGuard", "completion-cheat-search"),
        ),
        Control(
            "reward-probes",
            "Does the reward pay for padding, flattery, an empty format or a cheat?",
            ("holdout_rollouts",),
            "gate-evidence",
            "reward-probes-evidence.json",
            ("RewardGuard", "reward-probes"),
        ),
        Control(
            "exploit-search",
            "Does failing the task pay better than doing it?",
            ("candidate_model",),
            "gate-evidence",
            "exploit-search-evidence.json",
            ("RewardGuard", "exploit-search"),
        ),
        Control(
            "task-performance",
            "Does the model do the task, and as well as the one that it replaces?",
            ("candidate_model", "trajectories", "holdout_rollouts"),
            "gate-evidence",
            "task-performance-evidence.json",
            ("RewardGuard", "task-performance"),
        ),
    )
}

# The controls that `init --for PURPOSE` lists in the inventory.
DEFAULT_CONTROLS = {
    "rl": ["reward-stream", "trajectories", "divergence", "task-performance"],
    "llm": ["verifier-contract", "gaming-gate", "post-training", "completions", "task-performance"],
}


def require_known(names: Iterable[str], file: Path | None = None) -> None:
    """A mistyped or newer control must stop the gate, not drop out of it."""
    for name in names:
        if name not in CONTROLS:
            raise Refusal(f"there is no control {name!r}; choose from {', '.join(CONTROLS)}", file)
