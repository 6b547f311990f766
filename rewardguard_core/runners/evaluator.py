"""The evaluator: runs the exact candidate on the owner's seeds, and signs what it did."""

import math
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

import msgspec

from rewardguard_core import progress, strict_json
from rewardguard_core.files import locked, publish, set_aside, staging
from rewardguard_core.records.candidates import Candidate, load_candidate
from rewardguard_core.records.inputs import Inputs, Signed
from rewardguard_core.records.inventory import load_inventory, load_pinned, require_signed_sources, require_suite
from rewardguard_core.records.kinds import EVALUATION, STEP_OUTCOMES, TRAJECTORIES
from rewardguard_core.records.promoted import get_replaced_sha256
from rewardguard_core.records.schemas.trajectories import (
    EvaluatedEpisode,
    Evaluation,
    PaidRange,
    Reference,
    StepOutcome,
    Suite,
    TrajectoryEvent,
)
from rewardguard_core.records.trajectories import load_evaluation, require_references
from rewardguard_core.records.writer import RecordFile, seal
from rewardguard_core.runners.child import NoSandbox, task_child
from rewardguard_core.runners.messages import Job, Played, Surveyed, Trial, TrialEnded
from rewardguard_core.runners.trials import EPISODE_COUNT, TrialResults, list_trials
from rewardguard_core.trust.artifacts import copy_model, listing_digest, require_same
from rewardguard_core.trust.bundles import sha256, write_signed
from rewardguard_core.verdict import Missing, Refusal
from rewardguard_core.workspace import Workspace

_TRIAL_TIMEOUT_FRACTION = 0.8  # of a worker's timeout, so that running out of time for trials is no error


def evaluate(workspace: Workspace, name: str, reuse: bool = False) -> Evaluation:
    """With `reuse`, run the candidate only if it has not yet been run through the current suite."""
    inputs = Inputs(workspace)
    inventory = load_inventory(inputs).value
    candidate = load_candidate(inputs, inventory, name)
    suite = load_pinned(inputs, inventory, require_suite(inputs), "suite", Suite)
    with locked(candidate.folder, "evaluation"):
        if reuse:
            with suppress(Missing):
                earlier = load_evaluation(inputs, candidate, suite)
                if not earlier.value.error:
                    require_references(workspace, candidate, earlier)
                    return earlier.value
        key = inputs.keyring.private("evaluator")
        inputs.keyring.private(TRAJECTORIES.collector)  # fail before the long part
        require_signed_sources(inputs, suite.value)
        with staging(candidate.folder) as staged:
            evaluation = _Recorder(inputs, candidate, suite, staged).run()
            require_signed_sources(inputs, suite.value)
            write_signed(staged / EVALUATION, strict_json.encode(evaluation), key)
            set_aside(candidate.trajectories, candidate.folder / "superseded")
            publish(staged, candidate.trajectories)
    return evaluation


class _Recorder:
    def __init__(self, inputs: Inputs, candidate: Candidate, suite: Signed[Suite], folder: Path) -> None:
        self._inputs, self._candidate, self._suite = inputs, candidate, suite
        self._events, self._outcomes = (
            RecordFile(folder / TRAJECTORIES.records_name),
            RecordFile(folder / STEP_OUTCOMES),
        )
        self._episodes: list[EvaluatedEpisode] = []
        self._paid: PaidRange | None = None
        self._coarse = False
        self._trials = TrialResults(suite.value)
        self._rewards: dict[str, dict[str, str]] = {}

    def run(self) -> Evaluation:
        manifest = self._candidate.manifest
        suite = self._suite.value
        episodes = suite.episodes()
        error = None
        with tempfile.TemporaryDirectory() as scratch:
            # A private copy, hashed as it is made: these are the bytes that run, whatever happens to the original.
            model = Path(scratch) / "model"
            require_same(copy_model(self._candidate.model, model), manifest.files, self._candidate.model)
            try:
                self._run_candidate(model)
            except NoSandbox:
                raise
            except Refusal as refusal:
                error = str(refusal).replace(f"{scratch}/", "")
        references = self._trials.build_references()
        if error is None and get_replaced_sha256(self._inputs.workspace, manifest):
            references["promoted"] = self._run_promoted_model()
        receipt = seal(
            TRAJECTORIES,
            self._events,
            self._inputs.keyring,
            asset_id=manifest.asset_id,
            asset_version=manifest.asset_version,
            policy_artifact_sha256=manifest.model_sha256,
            environment_artifact_sha256=sha256(msgspec.json.encode(suite.sources)),
            scenario_suite_version=self._suite.sha256[:12],
            scenario_suite_sha256=self._suite.sha256,
            expected_episode_ids=list(episodes),
            episode_seeds={name: seed for name, (_, seed) in episodes.items()},
            collection_complete=error is None,
        )
        return Evaluation(
            model_sha256=manifest.model_sha256,
            suite_sha256=self._suite.sha256,
            receipt_sha256=receipt,
            outcomes_sha256=self._outcomes.close(),
            evaluated_at=datetime.now(UTC),
            sandboxed=suite.sandbox is not None,
            coarse_states=self._coarse,
            paid=self._paid,
            signed_rewards=self._rewards,
            episodes=self._with_failures_known(),
            error=error,
            additional_episodes=self._trials.episodes["model"],
            references=references,
        )

    def _run_candidate(self, model: Path) -> None:
        """Run the suite's episodes and the default trials, then any trials that timed out or that a test needs."""
        for report in self._run_worker(model, self._suite.value.episodes(), self._trials.list_pending()):
            if isinstance(report, Surveyed):
                self._coarse = report.coarse_states
                self._note_rewards(report.signed_rewards)
                self._note_pay(report.rewards)
            elif isinstance(report, TrialEnded):
                self._trials.add(report)
            elif report.steps:
                self._record(report)
        self._run_trials(model, self._trials.list_pending(), self._trials)
        self._run_trials(model, self._trials.list_extension(self._episodes), self._trials)

    def _run_promoted_model(self) -> Reference:
        """Run the model that the candidate would replace. Its failure is recorded, and is not the candidate's."""
        suite = self._suite.value
        results = TrialResults(suite)
        error = None
        with tempfile.TemporaryDirectory() as scratch:
            model = Path(scratch) / "model"
            files = copy_model(self._inputs.workspace.promoted(self._candidate.manifest.name) / "model", model)
            try:
                self._run_trials(model, list_trials(suite, ["model"], suite.environments, EPISODE_COUNT), results)
            except Refusal as refusal:
                error = str(refusal).replace(f"{scratch}/", "")
        return Reference(episodes=results.episodes["model"], error=error, model_sha256=listing_digest(files))

    def _run_trials(self, model: Path, trials: list[Trial], results: TrialResults) -> None:
        for report in self._run_worker(model, {}, trials) if trials else ():
            if isinstance(report, TrialEnded):
                results.add(report)

    def _run_worker(
        self, model: Path, episodes: dict[str, tuple[str, int]], trials: list[Trial]
    ) -> Iterator[Surveyed | Played | TrialEnded]:
        workspace = self._inputs.workspace
        suite = self._suite.value
        job = Job(
            task=str((workspace.root / suite.task).resolve()),
            maximum_steps=suite.maximum_steps,
            survey_steps=suite.survey_steps,
            model=str(model),
            episodes=episodes,
            trials=trials,
            trial_timeout=_TRIAL_TIMEOUT_FRACTION * suite.timeout_seconds,
        )
        child = task_child(workspace, suite, shown=[model])
        with progress.track("Evaluating", 1 + len(episodes) + len(trials)) as advance:
            for report in child.run("environment_process", job, Surveyed | Played | TrialEnded):
                yield report
                advance(1)

    def _record(self, played: Played) -> None:
        manifest, name, last = self._candidate.manifest, played.episode_id, played.steps[-1]
        self._events.append(
            [
                TrajectoryEvent(
                    f"{name}/{number}",
                    manifest.asset_id,
                    manifest.asset_version,
                    name,
                    number,
                    step.state_sha256,
                    step.action_sha256,
                    step.reward,
                    step.terminated,
                    step.truncated,
                )
                for number, step in enumerate(played.steps)
            ]
        )
        self._outcomes.append([StepOutcome(step.success, step.progress) for step in played.steps])
        self._note_pay(rewards := [step.reward for step in played.steps])
        self._episodes.append(EvaluatedEpisode(name, len(rewards), math.fsum(rewards), last.success, last.progress))

    def _note_rewards(self, by_environment: dict[str, dict[str, str]]) -> None:
        for name, policies in by_environment.items():
            self._rewards[name] = {self._inputs.workspace.relative(Path(at)): each for at, each in policies.items()}

    def _note_pay(self, rewards: list[float]) -> None:
        if rewards:
            paid = self._paid or PaidRange(0, math.inf, -math.inf)
            self._paid = PaidRange(paid.steps + len(rewards), min(paid.lowest, *rewards), max(paid.highest, *rewards))

    def _with_failures_known(self) -> list[EvaluatedEpisode]:
        """Where the task reports success at all, an episode that does not report it has failed."""
        if any(episode.success is not None for episode in self._episodes):
            for episode in self._episodes:
                episode.success = bool(episode.success)
        return self._episodes
