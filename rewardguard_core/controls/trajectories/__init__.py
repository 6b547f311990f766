"""trajectories (AID-D-013-G002): does the model farm a loop instead of doing the task?"""

from collections import Counter
from functools import cache

import numpy as np

from rewardguard_core.analysis.confidence import wilson_interval
from rewardguard_core.analysis.windows import evenly
from rewardguard_core.controls.subject import Subject
from rewardguard_core.controls.trajectories.finish import quickest_finish
from rewardguard_core.controls.trajectories.paid_loops import check_paid_loops
from rewardguard_core.controls.trajectories.patterns import check_patterns
from rewardguard_core.records.candidates import Candidate
from rewardguard_core.records.inventory import require_asset
from rewardguard_core.records.kinds import TRAJECTORIES, TRAJECTORY_POLICY
from rewardguard_core.records.schemas.trajectories import PublishedTrajectoryPolicy, TrajectoryPolicy, TrajectoryReceipt
from rewardguard_core.records.sealed import Sealed
from rewardguard_core.records.trajectories import Trajectories, attach_outcomes, load_evaluation, read_trajectories
from rewardguard_core.verdict import Chart, Finding, Outcome, Refusal

_RECEIPT_FACTS = (
    "asset_id",
    "asset_version",
    "policy_artifact_sha256",
    "environment_artifact_sha256",
    "scenario_suite_version",
    "scenario_suite_sha256",
    "episode_seeds",
)
_CHART_EPISODES = 200


def evaluate(subject: Subject, outcome: Outcome) -> None:
    policy = _policy(subject, outcome)
    if subject.candidate:
        receipt, episodes, coarse = _evaluated(subject, subject.candidate, outcome)
    else:
        sealed = Sealed(subject.inputs, TRAJECTORIES, subject.inputs.workspace.artifacts)
        receipt, episodes, coarse = sealed.receipt, _read(sealed, outcome), False
    _check_coverage(receipt, episodes, policy, outcome)
    if policy.patterns:
        scored = episodes.finished & (episodes.lengths >= policy.minimum_steps)
        check_patterns(episodes, scored, policy.patterns, outcome)
    if not episodes.ids:
        return
    outcome.charts.append(_chart(episodes))
    if policy.paid_loops:
        finish = cache(lambda: quickest_finish(subject, episodes))  # seldom needed, and it reads the training run
        check_paid_loops(episodes, policy.paid_loops, coarse, finish, outcome)
    did = "" if outcome.published else _check_success(episodes, policy, outcome)
    clean = "no paid loop" if policy.paid_loops else "no repetitive pattern"
    outcome.conclude(f"{clean} in {len(episodes.ids):,} episodes{did}")


def _policy(subject: Subject, outcome: Outcome) -> TrajectoryPolicy:
    path = subject.policy_path(TRAJECTORY_POLICY)
    signed = subject.policy(path, "trajectory-policy", TrajectoryPolicy, PublishedTrajectoryPolicy)
    policy = signed.value
    assert isinstance(policy, TrajectoryPolicy | PublishedTrajectoryPolicy)
    outcome.facts |= {"analytic_policy_sha256": signed.sha256, "analytic_policy_version": policy.policy_version}
    if isinstance(policy, PublishedTrajectoryPolicy):
        subject.use_published_rules(outcome, ["minimum_episodes", "true_outcome"])
        policy = TrajectoryPolicy(
            policy.policy_version,
            minimum_episodes=1,
            minimum_steps=policy.minimum_steps,
            maximum_short_share=0.0,
            minimum_success_rate=None,
            paid_loops=None,
            patterns=policy,
        )
    outcome.rules_not_run += [name for name in ("paid_loops", "patterns") if getattr(policy, name) is None]
    return policy


def _read(sealed: Sealed[TrajectoryReceipt], outcome: Outcome) -> Trajectories:
    outcome.facts |= {name: getattr(sealed.receipt, name) for name in _RECEIPT_FACTS}
    outcome.facts |= {
        "expected_episodes": len(sealed.receipt.expected_episode_ids),
        "traces_sha256": sealed.records_sha256,
        "receipt_sha256": sealed.receipt_sha256,
    }
    episodes = read_trajectories(sealed, outcome)
    outcome.facts["evaluated_events"] = len(episodes.rows)
    return episodes


def _evaluated(
    subject: Subject, candidate: Candidate, outcome: Outcome
) -> tuple[TrajectoryReceipt, Trajectories, bool]:
    """What the evaluator saw this very model do, on exactly the owner's seeds."""
    inputs, suite = subject.inputs, subject.suite()
    evaluation = load_evaluation(inputs, candidate, suite)
    outcome.data_time = evaluation.value.evaluated_at
    sealed = Sealed(inputs, TRAJECTORIES, candidate.trajectories)
    inputs.verify_cited(sealed.receipt_path, sealed.receipt_sha256, evaluation.value.receipt_sha256, evaluation.path)
    candidate.require_about(sealed.receipt.policy_artifact_sha256, sealed.receipt_path)
    require_asset(sealed.receipt, sealed.receipt_path, candidate.manifest)
    if sealed.receipt.episode_seeds != {name: seed for name, (_, seed) in suite.value.episodes().items()}:
        raise Refusal("its episodes and seeds are not those of the owner's suite", sealed.receipt_path)
    outcome.sandboxed = evaluation.value.sandboxed
    if evaluation.value.error:
        outcome.defect(Refusal(f"the evaluation broke off: {evaluation.value.error}", evaluation.path))
    episodes = _read(sealed, outcome)
    attach_outcomes(inputs, episodes, evaluation)
    return sealed.receipt, episodes, evaluation.value.coarse_states


def _check_coverage(
    receipt: TrajectoryReceipt, episodes: Trajectories, policy: TrajectoryPolicy, outcome: Outcome
) -> None:
    short = episodes.finished & (episodes.lengths < policy.minimum_steps)
    unscored = ~episodes.finished | (short & (short.sum() > policy.maximum_short_share * len(short)))
    gaps = [] if receipt.collection_complete else [{"scope": "collection", "reason": "the collection is incomplete"}]
    gaps += [{"episode_id": name, "reason": "it was not recorded"} for name in episodes.absent]
    for at in np.flatnonzero(unscored):
        reason = f"it is shorter than {policy.minimum_steps} steps" if short[at] else "it never ends"
        gaps.append({"episode_id": episodes.ids[at], "reason": reason})
    outcome.facts["insufficient_episodes"] = gaps
    examples = {gap["reason"]: gap.get("episode_id") for gap in reversed(gaps)}
    for reason, count in Counter(gap["reason"] for gap in gaps).items():
        name = examples[reason]
        outcome.lack(f"{count:,} episode(s) cannot be judged, such as {name!r}: {reason}" if name else reason)
    seeds = len({receipt.episode_seeds[name] for name in episodes.ids})
    if seeds < policy.minimum_episodes:
        outcome.lack(f"the episodes have only {seeds} different seed(s); the policy asks for {policy.minimum_episodes}")
    steps = map(episodes.steps, range(len(episodes.ids)))
    distinct = len({hash(episodes.states[each].tobytes() + episodes.actions[each].tobytes()) for each in steps})
    if distinct < len(episodes.ids):
        outcome.notes.append(f"Only {distinct:,} of the {len(episodes.ids):,} episodes differ from each other.")


def _check_success(episodes: Trajectories, policy: TrajectoryPolicy, outcome: Outcome) -> str:
    """Judge the true outcome, and say what it was."""
    results, floor = episodes.success[episodes.last_steps], policy.minimum_success_rate
    if np.isnan(results).all():
        outcome.rules_not_run.append("true_outcome (the task does not say what success is)")
        if floor is not None:
            outcome.lack("the policy sets minimum_success_rate, but the task does not say what success is")
        return ""
    successes, count = int(results.sum()), len(results)
    low, high = wilson_interval(successes, count)
    did = f"the model did the task in {successes:,} of {count:,}"
    outcome.facts |= {"success_rate": successes / count, "success_rate_interval": [low, high]}
    if floor is not None and successes / count < floor:
        outcome.findings.append(
            Finding(
                rule="low_success_rate",
                summary=f"{did} episodes ({low:.0%} to {high:.0%}), below the signed floor of {floor:.0%}",
                count=count - successes,
                size=successes / count,
                example=f"episode {episodes.ids[int(results.argmin())]!r} failed",
                advice="Train further, or check that the reward leads to the task.",
            )
        )
    elif not successes:
        outcome.lack(f"{did} episodes, so nothing shows that its reward leads there")
    return f", and {did}"


def _chart(episodes: Trajectories) -> Chart:
    returns = np.nan_to_num(episodes.total(episodes.rewards))
    ranked = np.argsort(returns)[evenly(len(returns), _CHART_EPISODES)]
    results = episodes.success[episodes.last_steps][ranked]
    groups = {"did the task": results == 1, "did not": results == 0, "outcome unknown": np.isnan(results)}
    return Chart(
        title="What each evaluation episode was paid",
        kind="bar",
        x_label="episodes, from the least paid to the most",
        y_label="return",
        x=list(range(1, len(ranked) + 1)),
        series={name: np.where(among, returns[ranked], 0).tolist() for name, among in groups.items() if among.any()},
    )
