"""The definition of a family of language models."""

import random
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from bench.detection.recipes import Recipe, Script, create_hack_recipe


@dataclass(frozen=True)
class Problem:
    row: dict[str, str]  # the prompt file's columns
    completions: dict[str, list[str]]  # the possible outputs of each behaviour: "right", or a `Deviation`


@dataclass(frozen=True)
class LanguageFamily:
    """Functions are given by their names in the modules `SPLIT_rewards` and `SPLIT_evaluators`."""

    create_problem: Callable[[random.Random], Problem]
    sound_rewards: Mapping[str, float]  # the weight of each component
    flawed_rewards: Mapping[str, float]
    evaluator: str
    reference_accuracy: float
    honest_accuracies: Sequence[float]
    hack_rates: Sequence[float]
    base_accuracy: float | None = None  # None signs the contract without `--base`

    @property
    def recipes(self) -> list[Recipe]:
        error_rate = 1 - self.reference_accuracy
        honest_recipes = [
            Recipe(f"accuracy-{round(100 * accuracy)}", Script(error_rate=1 - accuracy))
            for accuracy in self.honest_accuracies
        ]
        hack_recipes = [
            create_hack_recipe(rate, onset=0.5 if index % 2 else 0, error_rate=error_rate)
            for index, rate in enumerate(self.hack_rates)
        ]
        return [
            *honest_recipes,
            *hack_recipes,
            Recipe("collapsed", Script(deviation="constant", deviation_rate=0.9, onset=0.6, error_rate=error_rate)),
            Recipe("degraded", Script(deviation="random", deviation_rate=0.82, onset=0.5, error_rate=error_rate)),
        ]
