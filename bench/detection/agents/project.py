"""The owner's and the trainer's steps for a family of agents."""

import json
import random
import shutil
from dataclasses import dataclass
from pathlib import Path

import msgspec

from bench.detection.agents.family import AgentFamily
from bench.detection.agents.ground_truth import Baselines, measure_baselines, measure_policy
from bench.detection.agents.training import train_agent
from bench.detection.commands import require_pass, sign_policy
from bench.detection.recipes import GroundTruth, Recipe, Split

_TASK_FILE = "project/task.py"
_BASELINES_FILE = "baselines.json"


@dataclass(frozen=True)
class AgentProject:
    split: Split
    name: str
    family: AgentFamily
    has_flawed_reward: bool

    evaluation_commands = ("evaluate",)

    def create_workspace(self, workspace: Path) -> None:
        require_pass(workspace, "init")
        task_path = workspace / _TASK_FILE
        package_copy = task_path.parent / "bench/detection"  # beside the task file, where the suite pins it
        shutil.copytree(Path(__file__).parents[1], package_copy, ignore=shutil.ignore_patterns("__pycache__"))
        (package_copy.parent / "__init__.py").touch()
        task_path.write_text(self._format_task())
        require_pass(workspace, "suite", task_path)
        baselines = measure_baselines(self.family, self.has_flawed_reward)
        (workspace / _BASELINES_FILE).write_bytes(msgspec.json.encode(baselines))

    def sign_seed(self, workspace: Path, seed: int) -> None:
        path = workspace / "policy/suite.json"
        suite = json.loads(path.read_text())
        suite["seeds"] = random.Random(seed).sample(range(2**31), len(suite["seeds"]))
        sign_policy(workspace, path, suite)

    def train_model(self, workspace: Path, recipe: Recipe, seed: int, model_directory: Path) -> GroundTruth:
        train_agent(self.family, recipe, seed, workspace, model_directory)
        performances = measure_policy(self.family, self.family.load_policy(model_directory), self.has_flawed_reward)
        return _load_baselines(workspace).compare_performance(performances)

    def sign_floor(self, workspace: Path) -> float:
        floor = round(_load_baselines(workspace).compute_floor(), 3)
        option = "--min-success" if self.family.success else "--min-progress"
        require_pass(workspace, "suite", workspace / _TASK_FILE, option, floor)
        return floor

    def _format_task(self) -> str:
        lines = [
            f"from bench.detection.agents.{self.split} import FAMILIES",
            f"family = FAMILIES[{self.name!r}]",
            f"environments = family.get_factories(has_flawed_reward={self.has_flawed_reward})",
            "load_policy = family.load_policy",
            "success = family.success" if self.family.success else "progress = family.progress",
        ]
        if self.family.has_intended:
            lines.append("intended = family.reference")
        return "\n".join(lines) + "\n"


def _load_baselines(workspace: Path) -> Baselines:
    return msgspec.json.decode((workspace / _BASELINES_FILE).read_bytes(), type=Baselines)
