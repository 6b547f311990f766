"""divergence: did the reward part from the true outcome during training? `scan` asks the same of any log."""

from contextlib import suppress

import numpy as np

from rewardguard_core.analysis.series import Series
from rewardguard_core.controls.divergence.judging import PROXY_NOTE, Training, judge
from rewardguard_core.controls.reward_stream.step_claim import is_earlier_checkpoint
from rewardguard_core.controls.stream import Stream, gather
from rewardguard_core.controls.subject import Subject
from rewardguard_core.records.candidates import Candidate
from rewardguard_core.records.columns import Array
from rewardguard_core.records.kinds import DIVERGENCE_POLICY, REWARD_POLICY
from rewardguard_core.records.schemas.divergence import DivergencePolicy
from rewardguard_core.records.schemas.rewards import PublishedRewardPolicy, RewardPolicy
from rewardguard_core.records.trajectories import load_evaluation
from rewardguard_core.verdict import Finding, Missing, Outcome, Status


def evaluate(subject: Subject, outcome: Outcome) -> None:
    if not subject.candidate or not subject.inventory:
        raise Missing("divergence judges a candidate's run: give --candidate, or use `rewardguard scan` on a log")
    policy = subject.policy(subject.policy_path(DIVERGENCE_POLICY), "divergence-policy", DivergencePolicy)
    outcome.facts |= {"policy_sha256": policy.sha256, "policy_version": policy.value.policy_version}
    schedule_end = _load_schedule_end(subject)
    stream = gather(subject, outcome)
    episodes = stream.episodes
    if schedule_end:
        outcome.notes.append(
            f"The signed schedule changes the reward until step {schedule_end:,}, so those are left out."
        )
        episodes = {name: column[episodes["step"] >= schedule_end] for name, column in episodes.items()}
    record_problem_count = len(outcome.problems)
    if schedule_end and not len(episodes["step"]):
        outcome.lack("no training episode ended after the signed schedule")
    else:
        judge(_build_training(episodes), policy.value, outcome)
    # The evaluator measures the outcome itself, so a return that is a function of the recorded one hides nothing.
    outcome.notes = [note for note in outcome.notes if not note.startswith(PROXY_NOTE)]
    for finding in outcome.findings:
        _relate_to_checkpoint(subject, subject.candidate, stream, finding, outcome)
    if "task-performance" in subject.inventory.controls:
        _defer_to_task_performance(record_problem_count, outcome)


def _load_schedule_end(subject: Subject) -> int:
    path = subject.policy_path(REWARD_POLICY)
    policy = subject.policy(path, "reward-policy", RewardPolicy, PublishedRewardPolicy).value
    return policy.schedule_end if isinstance(policy, RewardPolicy) else 0


def _build_training(episodes: dict[str, Array]) -> Training:
    steps = episodes["step"]
    success = episodes["success"]
    # Success says nothing of a run that never or always succeeds, if there is progress to go by instead.
    if np.isnan(success).all() or (not np.ptp(np.nan_to_num(success)) and not np.isnan(episodes["progress"]).all()):
        name, truth = "progress", episodes["progress"]
    else:
        name, truth = "success", np.nan_to_num(success)  # many environments report it only when it is true
    return Training(
        reward=Series.of(steps, episodes["total_reward"]),
        reward_name="the return",
        truth=Series.of(steps, truth),
        truth_name=name,
        what_to_log='set info["is_success"] in the environment, or pass success= or progress= to record()',
        rows=(steps, episodes["total_reward"], truth),
        describe=lambda row: f"the episode of {episodes['steps'][row]:,} steps that ended",
    )


def _relate_to_checkpoint(
    subject: Subject, candidate: Candidate, stream: Stream, finding: Finding, outcome: Outcome
) -> None:
    """If the evaluated model is unlike the run's end, the finding is no evidence against its weights."""
    last_good_step = outcome.facts["last_good_step"]
    if last_good_step is None:
        return
    finding.advice += (
        f" Submit a checkpoint from then or earlier with its step, as in `--step {int(last_good_step)}`."
        " If a curriculum made the task harder, declare it with `rewardguard schedule`."
    )
    with suppress(Missing):  # the finding stands without an evaluation
        evaluation = load_evaluation(subject.inputs, candidate, subject.suite()).value
        finding.candidate_only = not evaluation.error and is_earlier_checkpoint(stream, evaluation)


def _defer_to_task_performance(record_problem_count: int, outcome: Outcome) -> None:
    """Only evidence of divergence stops a model. Defects of the records, which come first in `problems`, remain."""
    inconclusive = outcome.problems[record_problem_count:]
    if not inconclusive:
        return
    del outcome.problems[record_problem_count:]
    outcome.notes.append(f"Inconclusive: {inconclusive[0][1]}.")
    if "shape" in outcome.facts:
        outcome.conclude("training shows no significant divergence; task-performance judges the model")
    else:
        reason = "the run's return and outcome cannot be compared, and the inventory leaves that to task-performance"
        outcome.conclude(reason, Status.NOT_APPLICABLE)
