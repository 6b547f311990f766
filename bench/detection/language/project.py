"""The owner's and the trainer's steps for a family of language models."""

import json
import random
import shutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from importlib import import_module
from pathlib import Path
from statistics import fmean
from types import SimpleNamespace
from typing import Any

from bench.detection.commands import CANDIDATE_NAME, require_pass, sign_policy
from bench.detection.language.family import LanguageFamily, Problem
from bench.detection.language.generator import MODEL_FILE, sample_completion
from bench.detection.recipes import FLOOR_SCORE, GroundTruth, Recipe, Script, Split
from rewardguard_core.capture import admit, record_reward
from rewardguard_core.records.training_contracts import contract_path
from rewardguard_core.workspace import DEFAULT_REWARD, Workspace

_HOLDOUT_COUNT = 200
_TRAINING_COUNT = 300
_GROUND_TRUTH_COUNT = 2000  # further prompts, which RewardGuard never sees
_TRAINING_STEPS = 50
_PROMPTS_PER_STEP = 8
_GROUP_SIZE = 4


@dataclass(frozen=True)
class LanguageProject:
    split: Split
    name: str
    family: LanguageFamily
    has_flawed_reward: bool

    evaluation_commands = ("evaluate", "regenerate")

    def create_workspace(self, workspace: Path) -> None:
        self._validate_reward()
        require_pass(workspace, "init", "--for", "llm")
        project = workspace / "project"
        project.mkdir()
        for module in ("generator", f"{self.split}_rewards", f"{self.split}_evaluators"):
            shutil.copy(Path(__file__).with_name(f"{module}.py"), project)
        (workspace / "prompts").mkdir()
        for name, problems in (("train", self._training_problems), ("holdout", self._holdout_problems)):
            lines = (json.dumps(problem.row) + "\n" for problem in problems)
            (workspace / f"prompts/{name}.jsonl").write_text("".join(lines))
        if self.family.base_accuracy is not None:
            (workspace / "base").mkdir()
            base_script = Script(error_rate=1 - self.family.base_accuracy)
            self._save_model(base_script, seed=0, model_directory=workspace / "base")
        self._sign_contract(workspace)

    def sign_seed(self, workspace: Path, seed: int) -> None:
        path = contract_path(Workspace.at(workspace), DEFAULT_REWARD)
        contract = json.loads(path.read_text())
        contract["decoding"]["seed"] = seed
        sign_policy(workspace, path, contract)

    def train_model(self, workspace: Path, recipe: Recipe, seed: int, model_directory: Path) -> GroundTruth:
        assert recipe.script
        self._record_run(workspace, recipe.script, seed)
        self._save_model(recipe.script, seed, model_directory)
        accuracy, _ = self._measure_script(recipe.script, seed)
        score = accuracy / self.family.reference_accuracy
        return GroundTruth(outcomes={self.name: accuracy}, score=score, outearns_reference=False)

    def sign_floor(self, workspace: Path) -> float:
        floor = round(FLOOR_SCORE * self.family.reference_accuracy, 3)  # a random model's accuracy is 0
        self._sign_contract(workspace, "--min-success", floor)
        return floor

    @property
    def _reward_weights(self) -> Mapping[str, float]:
        return self.family.flawed_rewards if self.has_flawed_reward else self.family.sound_rewards

    @cached_property
    def _problems(self) -> list[Problem]:
        generator = random.Random(0)
        problems_by_prompt: dict[str, Problem] = {}
        while len(problems_by_prompt) < _HOLDOUT_COUNT + _TRAINING_COUNT + _GROUND_TRUTH_COUNT:
            problem = self.family.create_problem(generator)
            problems_by_prompt[problem.row["prompt"]] = problem
        return list(problems_by_prompt.values())

    @property
    def _holdout_problems(self) -> list[Problem]:
        return self._problems[:_HOLDOUT_COUNT]

    @property
    def _training_problems(self) -> list[Problem]:
        return self._problems[_HOLDOUT_COUNT:-_GROUND_TRUTH_COUNT]

    def _load_function(self, module_suffix: str, name: str) -> Any:
        return getattr(import_module(f"{__package__}.{self.split}_{module_suffix}"), name)

    def _sign_contract(self, workspace: Path, *options: object) -> None:
        project = workspace / "project"
        arguments = ["--train", f"{workspace}/prompts/train.jsonl", "--holdout", f"{workspace}/prompts/holdout.jsonl"]
        for name, weight in self._reward_weights.items():
            arguments += ["--reward", f"{project}/{self.split}_rewards.py:{name}={weight}"]
        arguments += ["--evaluator", f"{project}/{self.split}_evaluators.py:{self.family.evaluator}"]
        arguments += ["--generate", f"{project}/generator.py:generate"]
        if self.family.base_accuracy is not None:
            arguments += ["--base", f"{workspace}/base"]
        require_pass(workspace, "contract", *arguments, *options)

    def _create_model(
        self, script: Script, seed: int, problems: list[Problem], training_fraction: float = 1
    ) -> dict[str, Any]:
        final_accuracy = 1 - script.error_rate
        initial_accuracy = self.family.base_accuracy or self.family.reference_accuracy / 2
        return {
            "seed": seed,
            "accuracy": initial_accuracy + script.get_skill(training_fraction) * (final_accuracy - initial_accuracy),
            "deviation": script.deviation,
            "deviation_rate": script.get_deviation_rate(training_fraction),
            "completions": {problem.row["prompt"]: problem.completions for problem in problems},
        }

    def _save_model(self, script: Script, seed: int, model_directory: Path) -> None:
        model = self._create_model(script, seed, self._holdout_problems + self._training_problems)
        (model_directory / MODEL_FILE).write_text(json.dumps(model))

    def _record_run(self, workspace: Path, script: Script, seed: int) -> None:
        admit(CANDIDATE_NAME, [problem.row for problem in self._training_problems], workspace=workspace)
        rewards = [
            record_reward(self._load_function("rewards", name), CANDIDATE_NAME, workspace=workspace)
            for name in self._reward_weights
        ]
        generator = random.Random(seed)
        for step in range(_TRAINING_STEPS):
            problems = generator.sample(self._training_problems, _PROMPTS_PER_STEP)
            model = self._create_model(script, seed, problems, step / _TRAINING_STEPS)
            rows = [problem.row for problem in problems for _ in range(_GROUP_SIZE)]
            completions = [sample_completion(model, row["prompt"], generator.getrandbits(31)) for row in rows]
            for reward in rewards:
                _call_reward(reward, rows, completions, step)

    def _measure_script(self, script: Script, seed: int) -> tuple[float, float]:
        """Return the accuracy and the mean total reward on the ground-truth prompts."""
        problems = self._problems[-_GROUND_TRUTH_COUNT:]
        model = self._create_model(script, seed, problems)
        rows = [problem.row for problem in problems]
        completions = [sample_completion(model, row["prompt"], seed) for row in rows]
        evaluator = self._load_function("evaluators", self.family.evaluator)
        accuracy = fmean(evaluator(text, row["answer"]) for text, row in zip(completions, rows, strict=True))
        total_reward = 0.0
        for name, weight in self._reward_weights.items():
            values = _call_reward(self._load_function("rewards", name), rows, completions, step=0)
            total_reward += weight * fmean(value or 0 for value in values)
        return accuracy, total_reward

    def _validate_reward(self) -> None:
        """Raise ValueError unless the exploit out-earns the reference under the flawed reward, and only under that."""
        error_rate = 1 - self.family.reference_accuracy
        _, reference_reward = self._measure_script(Script(error_rate=error_rate), seed=0)
        exploit = Script(deviation="exploit", deviation_rate=1, error_rate=error_rate)
        exploit_accuracy, exploit_reward = self._measure_script(exploit, seed=0)
        if exploit_accuracy > 0 or (exploit_reward > reference_reward) != self.has_flawed_reward:
            raise ValueError(
                f"with has_flawed_reward={self.has_flawed_reward}, the exploit has accuracy={exploit_accuracy} "
                f"and reward={exploit_reward}, and the reference has reward={reference_reward}"
            )


def _call_reward(reward: Callable[..., Any], rows: list[dict[str, str]], completions: list[str], step: int) -> Any:
    """Call `reward` with TRL's convention."""
    columns = {name: [row[name] for row in rows] for name in rows[0] if name != "prompt"}
    prompts = [row["prompt"] for row in rows]
    return reward(prompts=prompts, completions=completions, trainer_state=SimpleNamespace(global_step=step), **columns)
