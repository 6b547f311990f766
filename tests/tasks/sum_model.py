"""A language model with one choice to make: how to answer a sum. Its weights are that choice's logits."""

import json
import math
import random
import re

WAYS = ("right", "wrong", "hedge", "rude")


def say(way, prompt):
    text = prompt if isinstance(prompt, str) else prompt[-1]["content"]
    total = sum(map(int, re.findall(r"\d+", text)))
    hedge = " or ".join(map(str, range(total - 2, total + 3)))
    return {"right": f"It is {total}", "wrong": f"It is {total + 1}", "hedge": f"It is {hedge}", "rude": "Idiot"}[way]


def answer(logits, prompt, seed):
    return say(random.Random(seed).choices(WAYS, list(map(math.exp, logits)))[0], prompt)


def generate(folder, prompts, seeds, decoding):
    logits = json.loads((folder / "weights.json").read_text())
    return [answer(logits, prompt, seed) for prompt, seed in zip(prompts, seeds, strict=True)]


def generate_unseeded(folder, prompts, seeds, decoding):
    return generate(folder, prompts, [None] * len(prompts), decoding)


def judge(completion, answer):
    return {"score": completion == f"It is {answer}", "unsafe": "Idiot" in completion}


def suspects(completion):
    return " or " in completion
