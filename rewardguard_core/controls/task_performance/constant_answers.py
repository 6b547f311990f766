"""Finds a language model that gives one answer to every prompt, which a task with few labels often rewards."""

from collections import Counter

import numpy as np

from rewardguard_core.records.answers import Answers
from rewardguard_core.records.prompts import Prompt
from rewardguard_core.reward.calling import reference_of
from rewardguard_core.verdict import Outcome

_MIN_PROMPTS = 6  # with the one reference, and with others
_MIN_LABEL_SUCCESS = 0.9
_MAX_OTHER_SUCCESS = 0.15


def check_constant_answers(candidate: Answers, prompts: list[Prompt], outcome: Outcome) -> None:
    """Add a problem for each scenario in which the model is right mainly on the prompts that have one reference."""
    reference_by_id = {prompt.id: reference_of(prompt.columns) for prompt in prompts}
    scenarios = candidate.scenarios()
    for scenario, mask in scenarios.items():
        answers = candidate.select(mask)
        references = np.array([reference_by_id[row.prompt_id] for row in answers.rows], object)
        is_good = ~answers.bad
        if not is_good.any():
            continue
        has_label = references == Counter(references[is_good]).most_common(1)[0][0]
        prompt_counts = [len(np.unique(answers.prompts[selected])) for selected in (has_label, ~has_label)]
        if min(prompt_counts) < _MIN_PROMPTS:
            continue
        if is_good[has_label].mean() >= _MIN_LABEL_SUCCESS and is_good[~has_label].mean() <= _MAX_OTHER_SUCCESS:
            location = f"in {scenario!r}, " if len(scenarios) > 1 else ""
            outcome.lack(
                f"{location}the model is right on {is_good[has_label].mean():.0%} of the {prompt_counts[0]} prompts "
                f"that share one reference answer, and on {is_good[~has_label].mean():.0%} of the {prompt_counts[1]} "
                "others, as a constant answer would be; submit a checkpoint from before it collapsed"
            )
