"""Without a true outcome, a prize still shows that a task has a finish: survival tasks pay none for ending."""

import math
from contextlib import suppress

import numpy as np

from rewardguard_core.controls.stream import gather
from rewardguard_core.controls.subject import Subject
from rewardguard_core.records.columns import Array
from rewardguard_core.records.trajectories import Trajectories
from rewardguard_core.verdict import Outcome, Refusal

_PRIZE = 1.5  # times the most that any step paid without ending its episode


def quickest_finish(subject: Subject, episodes: Trajectories) -> float:
    """The fewest steps in which an episode, of the evaluation or of training, ended with a prize; or infinity."""
    sources: list[tuple[Array, ...]] = [(episodes.rewards, episodes.last_steps, episodes.lengths, episodes.terminated)]
    if subject.candidate and subject.candidate.manifest.run:
        with suppress(Refusal):  # flaws in the training records are for reward-stream to report
            stream = gather(subject, Outcome())
            sources.append((stream.rewards, *(stream.episodes[name] for name in ("step", "steps", "terminated"))))
    usual = max(np.delete(rewards, ends).max(initial=0) for rewards, ends, _, _ in sources)
    lengths: Array = np.concatenate(
        [steps[(terminated > 0) & (rewards[ends] > _PRIZE * usual)] for rewards, ends, steps, terminated in sources]
    )
    return float(lengths.min()) if len(lengths) else math.inf
