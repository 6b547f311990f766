"""Runs a contract's functions, each in a child of its own, so that the reward and its judge share nothing."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rewardguard_core import progress
from rewardguard_core.records.holdout_store import list_holdout_files
from rewardguard_core.records.schemas.language import Code, TrainingContract
from rewardguard_core.records.schemas.trajectories import Sandbox
from rewardguard_core.reward.calling import Pair
from rewardguard_core.runners.child import Child
from rewardguard_core.runners.holdout.messages import Call, Generated, GenerationJob, Loaded, Scored, ScoringJob
from rewardguard_core.verdict import Refusal
from rewardguard_core.workspace import Workspace


@dataclass
class Reward:
    components: list[float | None] = field(default_factory=list)  # weighted, in the contract's order
    failure: str = ""

    @property
    def total(self) -> float:
        """The weighted sum. As in TRL, a component that returns None adds nothing."""
        total = 0.0
        for component in self.components:  # not sum(), whose compensated rounding differs from stored totals
            total += component or 0
        return total


@dataclass
class Functions:
    workspace: Workspace
    sandbox: Sandbox | None
    variables: list[str]
    seconds: float
    model: Path | None = None
    sandboxed: bool = True  # every child so far
    trainer_state: dict[str, Any] = field(default_factory=dict)  # what TRL's functions are given

    @classmethod
    def of(cls, workspace: Workspace, contract: TrainingContract, model: Path | None = None) -> Functions:
        return cls(workspace, contract.sandbox, contract.variables, contract.timeout_seconds, model and model.resolve())

    def _path(self, name: str) -> Path:
        return (self.workspace.root / name).resolve()

    def _run(
        self, folder: Path, shown: Sequence[str], module: str, job: Any, reports: Any, hidden: Sequence[str] = ()
    ) -> Iterator[Any]:
        child = Child(
            self.workspace,
            folder,
            self.seconds,
            self.sandbox,
            shown=[*map(self._path, shown), *self._list_model_paths()],
            variables={name: os.environ[name] for name in self.variables if name in os.environ},
            hidden=[*map(self._path, hidden), *list_holdout_files(self.workspace)],
            source_only=isinstance(job, GenerationJob),
        )
        yield from child.run(f"holdout.{module}", job, reports)
        self.sandboxed &= child.enforced is not None

    def _list_model_paths(self) -> list[Path]:
        """Return the model's directory and the targets of its symbolic links, of which a hub's snapshot consists."""
        if self.model is None:
            return []
        return [self.model, *(path.resolve() for path in self.model.rglob("*") if path.is_symlink())]

    def load(self, file: Path, function: str, artifacts: Sequence[str], is_scorer: bool) -> Loaded:
        job = ScoringJob(str(file), function, [], is_scorer=is_scorer)
        loaded: list[Loaded] = list(self._run(file.parent, artifacts, "scoring_process", job, Loaded))
        return loaded[0]

    def score(self, code: Code, pairs: Sequence[Pair], calls: Sequence[Call] = ()) -> list[Scored]:
        file, scores = self._path(code.file), list[Scored]()
        job = ScoringJob(
            file=str(file),
            function=code.function,
            pairs=list(pairs),
            tokenizer=str(self.model) if self.model else None,
            calls=list(calls),
            trainer_state=self.trainer_state,
        )
        with progress.track(f"Scoring with {code.function}", len(pairs)) as advance:
            for report in self._run(file.parent, list(code.artifacts), "scoring_process", job, Loaded | Scored):
                if isinstance(report, Scored):
                    scores.append(report)
                    advance(1)
        if len(scores) != len(pairs):
            raise Refusal(f"{code.function} gave {len(scores):,} scores for {len(pairs):,} answers", file)
        return scores

    def score_components(self, contract: TrainingContract, pairs: Sequence[Pair]) -> list[Reward]:
        rewards = [Reward() for _ in pairs]
        for code in contract.rewards:
            for reward, score in zip(rewards, self.score(code, pairs), strict=True):
                reward.components.append(None if score.value is None else code.weight * score.value)
                if score.failure and not reward.failure:
                    reward.failure = f"{code.function}: {score.failure}"
        return rewards

    def generate(self, job: GenerationJob, contract: TrainingContract, advance: progress.Advance) -> list[str]:
        folder = Path(job.model)
        own_files: dict[str, str] = {}
        if contract.generator:
            file = self._path(contract.generator.file)
            job.generator = (str(file), contract.generator.function)
            folder = file.parent
            own_files = contract.generator.sources | contract.generator.artifacts
        hidden = [name for name in contract.evaluator.sources | contract.evaluator.artifacts if name not in own_files]
        texts = []
        for report in self._run(folder, list(own_files), "generation_process", job, Generated, hidden):
            texts.append(report.text)
            advance(1)
        if len(texts) != len(job.prompts):
            raise Refusal(f"the generator gave {len(texts):,} answers to {len(job.prompts):,} prompts")
        return texts
