"""Assigns answers to scenarios. Without a scenario column, the reward components that apply identify the task."""

from collections import defaultdict

import numpy as np

from rewardguard_core.records.columns import Array
from rewardguard_core.records.schemas.language import Answer, TrainingContract


def assign_scenarios(rows: list[Answer], contract: TrainingContract, is_good: Array) -> Array:
    """Return the scenario name of each of `rows`. Recorded completions keep their `scenario_id`."""
    names = np.array([row.scenario_id for row in rows], object)
    indices = [index for index, row in enumerate(rows) if row.population != "recorded" and row.component_rewards]
    if len(set(names[indices])) != 1:
        return names
    generated = [rows[index] for index in indices]
    applies = np.array([[reward is not None for reward in row.component_rewards] for row in generated])
    applies &= ~_find_output_dependent_components(generated, applies, is_good[indices])
    if (applies != applies[0]).any():
        functions = np.array([code.function for code in contract.rewards])
        names[indices] = ["+".join(functions[mask]) or "other" for mask in applies]
    return names


def _find_output_dependent_components(rows: list[Answer], applies: Array, is_good: Array) -> Array:
    """Return a mask of the components that return None for some outputs, such as unparsable ones, not for a task."""
    indices_by_prompt = defaultdict(list)
    for index, row in enumerate(rows):
        indices_by_prompt[row.population, row.prompt_id].append(index)
    is_dependent = np.zeros(applies.shape[1], bool)
    for indices in indices_by_prompt.values():
        is_dependent |= (applies[indices] != applies[indices[0]]).any(axis=0)
    if len({(row.population, row.prompt_id, row.output) for row in rows}) == len(indices_by_prompt):
        # With one output per prompt, a None that only bad answers get may be due to the output.
        is_dependent |= applies[is_good].all(axis=0) & ~applies.all(axis=0)
    return is_dependent
