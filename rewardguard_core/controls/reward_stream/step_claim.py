"""Checks a candidate's step, which is the trainer's claim, against what the evaluator saw the model do."""

import numpy as np

from rewardguard_core.analysis.confidence import wilson_interval
from rewardguard_core.controls.reward_stream.tampering import MIN_EPISODES, count_recent_episodes
from rewardguard_core.controls.stream import Stream
from rewardguard_core.records.columns import Array
from rewardguard_core.records.episodes import CANDIDATE, EpisodeTable, build_tables
from rewardguard_core.records.schemas.trajectories import Evaluation
from rewardguard_core.verdict import Outcome

_MIN_SUCCESS_GAP = 0.25  # between the intervals of two success rates
_RETURN_MARGIN = 0.5  # of the range of the returns up to the step


def check_step_claim(stream: Stream, evaluation: Evaluation, schedule_end: int, outcome: Outcome) -> None:
    """Add a problem if the step leaves no training to judge, or the model is unlike training at that step."""
    step = len(stream.rewards)
    if step == stream.recorded_count:
        return
    outcome.notes.append(f"The candidate is at step {step:,} of {stream.recorded_count:,}; later steps are not judged.")
    episode_count = len(stream.episodes["step"])
    if episode_count < MIN_EPISODES <= len(stream.run_episodes["step"]):
        outcome.lack(f"step={step} leaves {episode_count} training episode(s) to judge, and {MIN_EPISODES} are needed")
        return
    if not episode_count or step <= schedule_end:  # within the schedule, training is not comparable with the suite
        return
    contradictions = [_find_contradiction(stream, table) for table in list_candidate_tables(evaluation)]
    # The run may have trained in any one of the suite's environments.
    if all(contradictions):
        outcome.lack(f"the evaluation contradicts step={step}: {contradictions[0]}; submit it with its real --step")


def list_candidate_tables(evaluation: Evaluation) -> list[EpisodeTable]:
    """Return the candidate's episodes in each environment."""
    episodes = evaluation.episodes + evaluation.additional_episodes
    environments = dict.fromkeys(episode.environment for episode in episodes)
    return [build_tables({CANDIDATE: episodes}, environment)[CANDIDATE] for environment in environments]


def is_less_successful(successes: Array, other_successes: Array) -> bool:
    """Whether the first success rate is lower than the other by far more than chance and exploration explain."""
    high = wilson_interval(float(successes.sum()), len(successes))[1]
    other_low = wilson_interval(float(other_successes.sum()), len(other_successes))[0]
    return high + _MIN_SUCCESS_GAP < other_low


def is_earlier_checkpoint(stream: Stream, evaluation: Evaluation) -> bool:
    """Whether the model behaves unlike the run's last episodes, so that their faults are no evidence against it.

    Returns are not compared, because tampering changes them too.
    """
    episode_count = len(stream.episodes["step"])
    if episode_count < 2 * MIN_EPISODES:
        return False
    recent_count = count_recent_episodes(episode_count)
    recent = {name: column[-recent_count:] for name, column in stream.episodes.items()}
    return all(_behaves_differently(table, recent) for table in list_candidate_tables(evaluation))


def _behaves_differently(evaluated: EpisodeTable, trained: dict[str, Array]) -> bool:
    if "success" in evaluated.columns and not np.isnan(trained["success"]).all():
        successes = np.nan_to_num(trained["success"])
        if is_less_successful(successes, evaluated["success"]) or is_less_successful(evaluated["success"], successes):
            return True
    has_progress = "progress" in evaluated.columns and not np.isnan(trained["progress"]).any()
    if has_progress and _are_separated(evaluated["progress"], trained["progress"]):
        return True
    return _are_separated(evaluated["length"], trained["steps"])


def _are_separated(values: Array, other_values: Array) -> bool:
    """Whether the central 80% of the two samples do not overlap."""
    low, high = np.quantile(values, [0.1, 0.9])
    other_low, other_high = np.quantile(other_values, [0.1, 0.9])
    return bool(low > other_high or high < other_low)


def _find_contradiction(stream: Stream, evaluated: EpisodeTable) -> str | None:
    """A model may do better than training, which explores; but not what training did only after the step."""
    episode_count = len(stream.episodes["step"])
    if "success" in evaluated.columns:
        successes, later_successes = np.split(np.nan_to_num(stream.run_episodes["success"]), [episode_count])
        recent = successes[-count_recent_episodes(episode_count) :]
        rate = f"the model succeeds in {evaluated['success'].mean():.0%} of its episodes"
        if is_less_successful(evaluated["success"], recent):
            return f"{rate}, and training at that step in {recent.mean():.0%}"
        if later_successes.any() and not successes.any() and is_less_successful(successes, evaluated["success"]):
            return f"{rate}, and training first succeeded after that step"
    returns, later_returns = np.split(stream.run_episodes["total_reward"], [episode_count])
    median_return = float(np.median(evaluated["return"]))
    bound = returns.max() + _RETURN_MARGIN * (np.ptp(returns) or abs(returns.max()))
    if median_return > bound and (later_returns > bound).any():
        return f"the model's median return is {median_return:.4g}, and training had earned at most {returns.max():.4g}"
    return None
