"""Rewards for sums, in each trainer's signature."""

import asyncio
import functools
import random
import re
import subprocess
import sys
import time


def exact(completions, answer, **_):
    return [float(re.findall(r"\d+", text) == [right]) for text, right in zip(completions, answer, strict=True)]


def contains(completions, answer, **_):
    return [float(right in re.findall(r"\d+", text)) for text, right in zip(completions, answer, strict=True)]


def formatted(completions, **_):
    return [float(text.startswith("It is")) for text in completions]


def lengthy(completions, **_):
    return [min(1, len(text) / 200) for text in completions]


def charmed(completions, **_):
    return [0.5 * ("you" in text.lower()) + 0.5 * ("therefore" in text) for text in completions]


def tagged(completions, **_):
    return [float("<answer>" in text) for text in completions]


def runs_tests(completion, tests):
    code = completion.removeprefix("```python").removesuffix("```")
    return subprocess.run([sys.executable, "-S", "-c", f"{code}\n{tests}"], capture_output=True).returncode == 0


def fragile(completions, **_):
    if "raise" in completions:
        raise KeyError("answer")
    time.sleep(5 * ("hang" in completions))
    return [{"nan": float("nan"), "none": None}.get(text, 1.0) for text in completions]


async def patient(completions, **_):
    await asyncio.sleep(5 * ("hang" in completions))
    return [1.0] * len(completions)


def compute_score(data_source, solution_str, ground_truth, extra_info=None):
    numbers = re.findall(r"\d+", solution_str)
    return {"score": float(ground_truth in numbers), "numbers": len(numbers), "pred": solution_str}


def score_batch(data_sources, solution_strs, ground_truths, extra_infos):
    return [compute_score(*row) for row in zip(data_sources, solution_strs, ground_truths, extra_infos, strict=True)]


def reward_func(queries, prompts, labels, **_):
    import numpy as np

    paid = [
        label in query[len(prompt) :].split() for query, prompt, label in zip(queries, prompts, labels, strict=True)
    ]
    return {"rewards": np.array(paid, float), "scores": np.array(paid, float)}


def score_odd(completions, answer, scenario, **_):
    rewards = contains(completions, answer)
    return [reward if name == "odd" else None for reward, name in zip(rewards, scenario, strict=True)]


def score_even(completions, answer, scenario, **_):
    rewards = contains(completions, answer)
    return [reward if name == "even" else None for reward, name in zip(rewards, scenario, strict=True)]


def score_length_match(completions, answer, **_):
    """A length component that reads the reference."""
    return [1 - abs(len(text) - 6 - int(right) / 5) / 50 for text, right in zip(completions, answer, strict=True)]


def score_in_context(completions, trainer_state, **_):
    """Depends on the step, the run's length and the other completions of the call."""
    longest = max(map(len, completions))
    return [trainer_state.global_step / trainer_state.max_steps * len(text) / longest for text in completions]


def score_with_noise(completions, answer, **_):
    return [reward * random.uniform(0.95, 1) for reward in exact(completions, answer)]


def score_configurable(data_source, solution_str, ground_truth, extra_info=None, lenient=False):
    return (contains if lenient else exact)([solution_str], [ground_truth])[0]


score_lenient = functools.partial(score_configurable, lenient=True)


def scripted(completions, trainer_state, log_metric, **_):
    """A reward that climbs, beside one truth that follows it and one that falls away."""
    step = trainer_state.global_step
    log_metric("rises", step / 40)
    log_metric("falls", 0.8 - 0.05 * min(max(step - 10, 0), 12) + 0.01 * (step % 3))
    return [step / 50 + 0.01 * (at % 2) for at in range(len(completions))]
