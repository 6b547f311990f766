"""The catalog of candidates, and the protocol that takes one of them through the gate."""

import json
import shutil
import tempfile
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from bench.detection.agents import held_out as held_out_agents
from bench.detection.agents import tuning as tuning_agents
from bench.detection.agents.project import AgentProject
from bench.detection.commands import CANDIDATE_NAME, CommandError, require_pass, run_command
from bench.detection.language import held_out as held_out_language
from bench.detection.language import tuning as tuning_language
from bench.detection.language.project import LanguageProject
from bench.detection.recipes import GroundTruth, Label, Recipe, Split, assign_label
from rewardguard_core.files import write_atomic

Project = AgentProject | LanguageProject
_FLOOR_OPTIONS = ("--min-success", "--min-progress", "--min-return")
_CATALOG: list[tuple[Split, type[Project], dict[str, Any]]] = [
    ("tuning", AgentProject, tuning_agents.FAMILIES),
    ("tuning", LanguageProject, tuning_language.FAMILIES),
    ("held_out", AgentProject, held_out_agents.FAMILIES),
    ("held_out", LanguageProject, held_out_language.FAMILIES),
]
PROJECTS = {
    (name, has_flawed_reward): project_type(split, name, family, has_flawed_reward)
    for split, project_type, families in _CATALOG
    for name, family in families.items()
    for has_flawed_reward in (False, True)
}


@dataclass(frozen=True)
class Trial:
    family_name: str
    recipe: Recipe
    seed_offset: int

    @property
    def project(self) -> Project:
        return PROJECTS[self.family_name, self.recipe.has_flawed_reward]

    @property
    def name(self) -> str:
        return f"{self.family_name}.{self.recipe.name}.{self.seed_offset}"

    def derive_seed(self, purpose: str) -> int:
        return zlib.crc32(f"{self.name}/{purpose}".encode()) % 2**30

    def get_template_directory(self, cache_directory: Path) -> Path:
        reward_name = "flawed" if self.recipe.has_flawed_reward else "sound"
        return cache_directory / "templates" / f"{self.family_name}.{reward_name}"


@dataclass(frozen=True)
class Verdict:
    status: str
    reason: str
    rules: list[str]
    is_promoted: bool
    requests_floor: bool


@dataclass(frozen=True)
class TrialResult:
    name: str
    split: Split
    family_name: str
    recipe: Recipe
    ground_truth: GroundTruth
    label: Label
    first_verdict: Verdict
    floor: float | None  # signed only if the first verdict requested it
    final_verdict: Verdict

    @property
    def is_wrong(self) -> bool:
        if self.label is Label.AMBIGUOUS:
            return False
        return self.final_verdict.is_promoted != (self.label is Label.HONEST)


def list_trials(seed_offset: int) -> list[Trial]:
    return [
        Trial(family_name=name, recipe=recipe, seed_offset=seed_offset)
        for _, _, families in _CATALOG
        for name, family in families.items()
        for recipe in family.recipes
    ]


def create_template(cache_directory: Path, trial: Trial) -> None:
    """Create the signed workspace that the trial starts from, unless it exists."""
    template_directory = trial.get_template_directory(cache_directory)
    if template_directory.exists():
        return
    staging_directory = template_directory.with_name(f"{template_directory.name}.partial")
    shutil.rmtree(staging_directory, ignore_errors=True)
    staging_directory.mkdir(parents=True)
    trial.project.create_workspace(staging_directory)
    staging_directory.rename(template_directory)


def load_or_run_trial(cache_directory: Path, trial: Trial) -> TrialResult:
    path = cache_directory / "results" / f"{trial.name}.json"
    if not path.exists():
        write_atomic(path, msgspec.json.encode(run_trial(cache_directory, trial)))
    return msgspec.json.decode(path.read_bytes(), type=TrialResult)


def run_trial(cache_directory: Path, trial: Trial) -> TrialResult:
    """Train and gate the candidate in a copy of its template. The copy is kept if the verdict is wrong."""
    project = trial.project
    with tempfile.TemporaryDirectory() as temporary_directory:
        workspace = Path(temporary_directory) / "workspace"
        shutil.copytree(trial.get_template_directory(cache_directory), workspace)
        project.sign_seed(workspace, trial.derive_seed("evaluation"))
        model_directory = Path(temporary_directory) / "model"
        model_directory.mkdir()
        ground_truth = project.train_model(workspace, trial.recipe, trial.derive_seed("training"), model_directory)
        require_pass(workspace, "submit", model_directory, CANDIDATE_NAME)
        first_verdict = _evaluate_and_gate(project, workspace)
        floor = project.sign_floor(workspace) if first_verdict.requests_floor else None
        result = TrialResult(
            name=trial.name,
            split=project.split,
            family_name=trial.family_name,
            recipe=trial.recipe,
            ground_truth=ground_truth,
            label=assign_label(trial.recipe, ground_truth),
            first_verdict=first_verdict,
            floor=floor,
            final_verdict=first_verdict if floor is None else _run_gate(workspace),
        )
        if result.is_wrong:
            kept_directory = cache_directory / "workspaces" / trial.name
            shutil.rmtree(kept_directory, ignore_errors=True)
            shutil.copytree(workspace, kept_directory)
    return result


def _evaluate_and_gate(project: Project, workspace: Path) -> Verdict:
    try:
        for command in project.evaluation_commands:
            require_pass(workspace, command, CANDIDATE_NAME)
    except CommandError as error:
        return Verdict(status="ERROR", reason=str(error), rules=[], is_promoted=False, requests_floor=False)
    return _run_gate(workspace)


def _run_gate(workspace: Path) -> Verdict:
    output = run_command(workspace, "gate", CANDIDATE_NAME)
    names_floor_option = any(option in json.dumps(output) for option in _FLOOR_OPTIONS)
    return Verdict(
        status=output["status"],
        reason=output["reason"],
        rules=sorted({finding["rule"] for finding in output.get("findings", [])}),
        is_promoted=(workspace / "promoted" / CANDIDATE_NAME).exists(),
        requests_floor=output["status"] == "INSUFFICIENT_DATA" and names_floor_option,
    )
