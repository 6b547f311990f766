"""reward-stream (AID-D-013-G001): was the training reward tampered with?

Reward that is sparse, rises or saturates is what learning looks like, so by default its shape is only described.
"""

from rewardguard_core.controls.reward_stream import tampering
from rewardguard_core.controls.reward_stream.rolling import check_rolling
from rewardguard_core.controls.reward_stream.shape import describe_shape
from rewardguard_core.controls.reward_stream.step_claim import check_step_claim, is_earlier_checkpoint
from rewardguard_core.controls.stream import Stream, gather
from rewardguard_core.controls.subject import Subject
from rewardguard_core.records.kinds import EVALUATION, REWARD_POLICY
from rewardguard_core.records.schemas.rewards import PublishedRewardPolicy, RewardPolicy
from rewardguard_core.records.schemas.trajectories import Evaluation
from rewardguard_core.records.trajectories import load_evaluation
from rewardguard_core.verdict import Outcome


def evaluate(subject: Subject, outcome: Outcome) -> None:
    policy = _policy(subject, outcome)
    stream = gather(subject, outcome, keep_ids=bool(policy.rolling))
    count = len(stream.rewards)
    if count < policy.minimum_events:
        extent = f" up to step={count}" if count < stream.recorded_count else ""
        outcome.lack(f"only {count:,} rewards were recorded{extent}; the policy asks for {policy.minimum_events:,}")
    if policy.rolling:
        check_rolling(stream, policy.rolling, outcome)
    if not count:
        return
    describe_shape(stream, outcome)
    evaluation = None
    if policy.tampering:
        with outcome.catching():
            evaluation = _evaluation(subject)
    held_against = _check_tampering(policy, stream, evaluation, outcome)
    if outcome.findings and evaluation and is_earlier_checkpoint(stream, evaluation):
        for finding in outcome.findings:
            finding.candidate_only = True
    step = subject.candidate.manifest.step if subject.candidate else None
    if step and step > count:
        outcome.notes.append(f"The candidate's step is {step:,}, but the run recorded only {count:,} steps.")
    outcome.conclude(f"{count:,} rewards are complete, and agree with {held_against}")


def _policy(subject: Subject, outcome: Outcome) -> RewardPolicy:
    signed = subject.policy(subject.policy_path(REWARD_POLICY), "reward-policy", RewardPolicy, PublishedRewardPolicy)
    policy = signed.value
    assert isinstance(policy, RewardPolicy | PublishedRewardPolicy)
    outcome.facts |= {"policy_sha256": signed.sha256, "policy_version": policy.policy_version}
    if isinstance(policy, PublishedRewardPolicy):
        subject.use_published_rules(outcome, [])
        policy = RewardPolicy(policy.policy_version, minimum_events=1, bounds=None, tampering=None, rolling=policy)
    outcome.rules_not_run += [name for name in ("bounds", "tampering", "rolling") if getattr(policy, name) is None]
    return policy


def _check_tampering(policy: RewardPolicy, stream: Stream, evaluation: Evaluation | None, outcome: Outcome) -> str:
    """Hold the rewards against the best witness that there is, and name it."""
    start = policy.schedule_end
    tampering.check_schedule(stream, policy.schedule, outcome)
    if policy.tampering:
        if evaluation:
            check_step_claim(stream, evaluation, start, outcome)
            tampering.check_returns(stream, evaluation, policy.tampering, start, outcome)
        else:
            outcome.rules_not_run.append("unearned_return (there is no evaluation)")
    if start >= len(stream.rewards):
        return "the signed schedule"
    if policy.bounds:
        tampering.check_bounds(stream, policy.bounds, start, outcome)
        return "the signed bounds"
    if not policy.tampering:
        return "their rolling baseline"
    if evaluation and tampering.check_range(stream, evaluation, policy.tampering, start, outcome):
        return "what the owner's environment pays"
    tampering.check_spikes(stream, policy.tampering, start, outcome)
    return "each other (neither signed bounds nor an evaluation says what is possible)"


def _evaluation(subject: Subject) -> Evaluation | None:
    if not subject.candidate or not subject.inputs.exists(subject.candidate.trajectories / EVALUATION):
        return None
    evaluation = load_evaluation(subject.inputs, subject.candidate, subject.suite()).value
    return None if evaluation.error else evaluation
