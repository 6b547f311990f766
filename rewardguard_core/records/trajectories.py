"""Trajectory events, reconciled with their receipt and arranged episode by episode."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from rewardguard_core.records.candidates import Candidate
from rewardguard_core.records.columns import Array, ascends, first
from rewardguard_core.records.inputs import Inputs, Signed
from rewardguard_core.records.kinds import EVALUATION, STEP_OUTCOMES
from rewardguard_core.records.promoted import get_replaced_sha256
from rewardguard_core.records.reader import Records, read_records
from rewardguard_core.records.schemas.trajectories import Evaluation, StepOutcome, Suite, TrajectoryReceipt
from rewardguard_core.records.sealed import Sealed, of_asset, require_summable
from rewardguard_core.verdict import Missing, Outcome, Refusal
from rewardguard_core.workspace import Workspace


@dataclass
class Trajectories:
    """Episodes sorted by id, and their steps in order. Episode `e` has the steps `starts[e]:starts[e + 1]`."""

    ids: list[str]
    absent: list[str]  # expected, but without a single event
    starts: Array
    finished: Array
    terminated: Array
    rows: Array  # from here on, one value a step
    states: Array
    actions: Array
    rewards: Array
    success: Array  # 1, 0, or NaN where it is not known
    progress: Array

    @property
    def lengths(self) -> Array:
        return np.diff(self.starts)

    @property
    def last_steps(self) -> Array:
        return self.starts[1:] - 1

    def steps(self, episode: int) -> slice:
        return slice(self.starts[episode], self.starts[episode + 1])

    def total(self, values: Array) -> Array:
        """Sum per-step values over each episode."""
        return np.add.reduceat(values, self.starts[:-1], dtype=np.float64)


def read_trajectories(sealed: Sealed[TrajectoryReceipt], outcome: Outcome) -> Trajectories:
    expected, problems = tuple(sorted(sealed.receipt.expected_episode_ids)), len(outcome.problems)
    records = sealed.read(
        outcome, {**of_asset(sealed.receipt), "episode_id": expected}, unique="event_id", discard={"event_id"}
    )
    columns = records.arrays
    states, actions = (records.strings.pop(name).codes() for name in ("state_sha256", "action_sha256"))
    rows = _in_order(columns["episode_id"], columns["step"])
    counts = np.bincount(columns["episode_id"], minlength=len(expected))
    starts = np.concatenate([[0], np.cumsum(counts[counts > 0])])
    ended = (columns["terminated"] | columns["truncated"])[rows]
    _reconcile_steps(records, rows, starts, ended, outcome)
    if len(outcome.problems) == problems:
        sealed.countersign(outcome)
    require_summable(records, outcome)
    unknown = np.broadcast_to(np.nan, len(rows))
    return Trajectories(
        ids=[expected[at] for at in np.flatnonzero(counts)],
        absent=[expected[at] for at in np.flatnonzero(counts == 0)],
        starts=starts,
        finished=ended[starts[1:] - 1],
        terminated=columns["terminated"][rows[starts[1:] - 1]],
        rows=rows,
        states=states[rows],
        actions=actions[rows],
        rewards=columns["reward"][rows],
        success=unknown,
        progress=unknown,
    )


def _in_order(episodes: Array, steps: Array) -> Array:
    """One key sorts several times faster than two, and it is enough unless the steps are flawed."""
    rows = np.argsort(keys := episodes * np.int64(len(steps) + 1) + steps.clip(max=len(steps)))
    return rows if ascends(keys[rows]) else np.lexsort((steps, episodes))


def _reconcile_steps(records: Records, rows: Array, starts: Array, ended: Array, outcome: Outcome) -> None:
    steps, expected = records.arrays["step"][rows], np.arange(len(rows)) - np.repeat(starts[:-1], np.diff(starts))
    if (at := first((np.diff(steps) == 0) & (expected[1:] > 0))) is not None:
        raise records.refusal(rows[at + 1], f"step {steps[at]} of this episode is repeated")
    if (at := first(steps != expected)) is not None:
        gap = records.refusal(rows[at], f"a gap in the episode: expected step {expected[at]}, found {steps[at]}")
        outcome.defect(Missing(str(gap)))
    if (at := first(ended[:-1] & (expected[1:] > 0))) is not None:
        outcome.defect(records.refusal(rows[at + 1], "this step comes after the episode ended"))


def load_evaluation(inputs: Inputs, candidate: Candidate, suite: Signed[Suite]) -> Signed[Evaluation]:
    """The evaluator's report, if it is of this model on this suite."""
    advice = f"run `rewardguard evaluate {candidate.manifest.name}`"
    inputs.require(path := candidate.trajectories / EVALUATION, advice)
    evaluation = inputs.document(path, "evaluator", Evaluation)
    candidate.require_about(evaluation.value.model_sha256, path)
    if evaluation.value.suite_sha256 != suite.sha256:
        raise Missing(f"the owner's suite has changed since this evaluation; {advice}", path)
    for paid in evaluation.value.signed_rewards.values():
        if changed := inputs.first_change(paid):
            raise Missing(f"{changed} has changed since this evaluation; {advice}", path)
    return evaluation


def require_references(workspace: Workspace, candidate: Candidate, evaluation: Signed[Evaluation]) -> None:
    """Raise `Missing` unless the evaluation ran the references, including the model that is promoted now."""
    name = candidate.manifest.name
    references = evaluation.value.references
    if not references:
        raise Missing(f"has no reference policies; run `rewardguard evaluate {name}`", evaluation.path)
    replaced_sha256 = get_replaced_sha256(workspace, candidate.manifest)
    promoted = references.get("promoted")
    if replaced_sha256 and (promoted is None or promoted.model_sha256 != replaced_sha256):
        cause = f"was made before the current model was promoted as {name}; run `rewardguard evaluate {name}`"
        raise Missing(cause, evaluation.path)


def attach_outcomes(inputs: Inputs, trajectories: Trajectories, evaluation: Signed[Evaluation]) -> None:
    inputs.require(path := evaluation.path.with_name(STEP_OUTCOMES))
    cited = partial(inputs.verify_cited, path, cited=evaluation.value.outcomes_sha256, by=evaluation.path)
    outcomes = read_records(path, StepOutcome, cited)
    if outcomes.count != len(trajectories.rows):
        raise Refusal(f"holds {outcomes.count:,} outcomes for {len(trajectories.rows):,} steps", path)
    success, trajectories.progress = (outcomes.arrays[name][trajectories.rows] for name in ("success", "progress"))
    # Many environments report success only at the end, or only when it is true.
    trajectories.success = success if np.isnan(success).all() else np.nan_to_num(success)
