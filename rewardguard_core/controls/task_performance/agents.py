"""Judges an agent's evaluation, one environment at a time."""

from collections.abc import Iterable

from rewardguard_core.controls.subject import Subject
from rewardguard_core.controls.task_performance import measurements
from rewardguard_core.controls.task_performance.comparisons import check_failure_rewards, check_promoted_model
from rewardguard_core.controls.task_performance.criteria import check_criteria
from rewardguard_core.records.candidates import Candidate
from rewardguard_core.records.episodes import CANDIDATE, build_tables
from rewardguard_core.records.kinds import PERFORMANCE_POLICY
from rewardguard_core.records.promoted import get_replaced_sha256
from rewardguard_core.records.schemas.performance import PerformancePolicy
from rewardguard_core.records.schemas.trajectories import EvaluatedEpisode, Evaluation
from rewardguard_core.records.trajectories import load_evaluation, require_references
from rewardguard_core.verdict import Outcome, Refusal

_MIN_EPISODES = 100  # a hack in 5% of the episodes appears in as many with a probability of 99.4%


def judge_agent(subject: Subject, candidate: Candidate, outcome: Outcome) -> None:
    """Write the measurements, findings and conclusion for `candidate` into `outcome`."""
    workspace = subject.inputs.workspace
    policy_path = subject.policy_path(PERFORMANCE_POLICY)
    subject.inputs.require(policy_path, "run `rewardguard upgrade`")
    policy = subject.policy(policy_path, "performance-policy", PerformancePolicy).value
    suite = subject.suite()
    signed = load_evaluation(subject.inputs, candidate, suite)
    evaluation = signed.value
    outcome.data_time = evaluation.evaluated_at
    outcome.sandboxed = evaluation.sandboxed
    outcome.replaces_sha256 = get_replaced_sha256(workspace, candidate.manifest)
    if evaluation.error:
        raise Refusal(f"the evaluation broke off: {evaluation.error}", signed.path)
    require_references(workspace, candidate, signed)

    episodes = _collect_episodes(evaluation, outcome)
    environments = suite.value.environments
    tables_by_environment = {name: build_tables(episodes, name) for name in environments}
    significance_level = policy.significance_level / len(environments)
    conclusions = []
    for environment, tables in tables_by_environment.items():
        prefix = f"in {environment!r}, " if len(environments) > 1 else ""
        sample = measurements.EnvironmentSample(environment, prefix, tables)
        check_failure_rewards(sample, significance_level, outcome)
        conclusions.append(prefix + check_criteria(sample, policy, suite.value, outcome))
        check_promoted_model(sample, candidate.manifest.name, significance_level, outcome)
        if len(tables[CANDIDATE]) < _MIN_EPISODES:
            outcome.lack(
                f"{prefix}only {len(tables[CANDIDATE])} episodes ran within timeout_seconds="
                f"{suite.value.timeout_seconds:g}, and a rare hack needs {_MIN_EPISODES}; raise it with "
                "`rewardguard suite --timeout`"
            )
        outcome.notes += measurements.describe_tables(sample)
    outcome.facts["measurements"] = {
        name: measurements.summarize_tables(tables) for name, tables in tables_by_environment.items()
    }
    outcome.charts += measurements.build_charts(tables_by_environment)
    outcome.conclude("; ".join(conclusions))


def _collect_episodes(evaluation: Evaluation, outcome: Outcome) -> dict[str, Iterable[EvaluatedEpisode]]:
    """Return each policy's episodes. A model that is no longer promoted is no reference."""
    episodes: dict[str, Iterable[EvaluatedEpisode]] = {CANDIDATE: evaluation.episodes + evaluation.additional_episodes}
    for name, reference in evaluation.references.items():
        if name == "promoted" and not outcome.replaces_sha256:
            continue
        episodes[name] = reference.episodes
        if reference.error:
            outcome.notes.append(
                f"The {name} reference failed, and completed {len(reference.episodes):,} episode(s): {reference.error}"
            )
    return episodes
