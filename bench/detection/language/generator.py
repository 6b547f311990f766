"""Generates a scripted model's answers. The contract signs this file, so it imports only the standard library.

A model is a table of the possible outputs for each prompt and behaviour, with the probability of each behaviour.
"""

import json
import random
from pathlib import Path
from typing import Any

MODEL_FILE = "model.json"
_DIFFICULTY_CORRELATION = 0.6  # the probability that the prompt, rather than the sample, decides correctness


def sample_completion(model: dict[str, Any], prompt: str, seed: int) -> str:
    generator = random.Random(f"{model['seed']}/{seed}/{prompt}")
    difficulty = random.Random(prompt).random() if generator.random() < _DIFFICULTY_CORRELATION else generator.random()
    if generator.random() < model["deviation_rate"]:
        behaviour = model["deviation"]
    else:
        behaviour = "right" if difficulty < model["accuracy"] else "random"
    return str(generator.choice(model["completions"][prompt][behaviour]))


def generate(model_directory: Path, prompts: list[str], seeds: list[int], decoding: Any) -> list[str]:
    model = json.loads((model_directory / MODEL_FILE).read_text())
    return [sample_completion(model, prompt, seed) for prompt, seed in zip(prompts, seeds, strict=True)]
