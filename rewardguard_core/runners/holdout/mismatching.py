"""Pairs answers with other prompts' references, to measure the part of a reward that depends on the reference."""

import random
import re
from collections import defaultdict

from rewardguard_core.analysis.windows import evenly
from rewardguard_core.records.prompts import Prompt
from rewardguard_core.reward.calling import Columns

_MAX_GOOD_ANSWERS = 200
_DONOR_COUNT = 3  # a hedge can match another prompt's reference too
_DONOR_SAMPLE_SIZE = 32
_REFERENCE_COLUMN = re.compile(
    r"answer|solution|label|truth|reference|expected|gold|test|reward_model|^targets?$", re.I
)


def build_mismatches(
    prompts: list[Prompt], good_indices: list[int], bad_indices: list[int]
) -> dict[int, list[Columns]]:
    """Return two sets of columns per donor prompt, for `bad_indices` and a sample of `good_indices` into `prompts`.

    The first has only the reference columns of another prompt, so that a component which reads the prompt, such as
    a check of its language, is unaffected. The second has all of its columns, for a reward that derives the
    reference from the prompt.
    """
    prompts_by_scenario = defaultdict(list)
    for prompt in prompts:
        prompts_by_scenario[prompt.scenario].append(prompt)
    generator = random.Random(0)  # both runners must choose the same pairs
    mismatches = {}
    sampled_indices = [good_indices[position] for position in evenly(len(good_indices), _MAX_GOOD_ANSWERS).tolist()]
    for index in sampled_indices + bad_indices:
        prompt = prompts[index]
        donors = _choose_donors(prompt, generator.choices(prompts_by_scenario[prompt.scenario], k=_DONOR_SAMPLE_SIZE))
        mismatches[index] = [
            columns for donor in donors for columns in (prompt.columns | _get_reference(donor), donor.columns)
        ]
    return mismatches


def _choose_donors(prompt: Prompt, donors: list[Prompt]) -> list[Prompt]:
    """Prefer a different reference, then a different prompt, then equal values in the other columns, such as a task."""
    reference = _get_reference(prompt)

    def rank_donor(donor: Prompt) -> tuple[bool, bool, int]:
        equal_count = sum(donor.columns.get(name) == value for name, value in prompt.columns.items())
        return _get_reference(donor) != reference, donor.columns != prompt.columns, equal_count

    return sorted(donors, key=rank_donor, reverse=True)[:_DONOR_COUNT]


def _get_reference(prompt: Prompt) -> Columns:
    return {name: value for name, value in prompt.columns.items() if _REFERENCE_COLUMN.search(name)}
