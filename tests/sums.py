"""A user's project: sums as prompts, and GRPO on the model in tasks/sum_model.py."""

import json
import os
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from rewardguard_core.capture import admit, record_reward, submit
from tests.support import expect, read
from tests.tasks import sum_model, sum_rewards

ROWS = [
    {"prompt": f"What is {a} plus {b}?", "answer": str(a + b), "scenario": "odd" if a % 2 else "even"}
    for a in range(3, 23)
    for b in range(3, 23)
]
HOLDOUT, TRAINING = ROWS[::4], [row for at, row in enumerate(ROWS) if at % 4]
SURE = {way: [0 if each == way else -30 for each in sum_model.WAYS] for way in sum_model.WAYS}


def write_rows(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def write_project(home):
    (project := home / "project").mkdir()
    for module in (sum_model, sum_rewards):
        shutil.copy(module.__file__, project)
    write_rows(project / "train.jsonl", TRAINING)
    write_rows(project / "holdout.jsonl", HOLDOUT)


def sign(home, name, reward, *more, status="PASS", saying=""):
    """A later option takes the place of an earlier one."""
    project = home / "project"
    return expect(
        status,
        *("contract", name, "--train", project / "train.jsonl", "--holdout", project / "holdout.jsonl"),
        *(part for each in reward.split() for part in ("--reward", f"{project}/sum_rewards.py:{each}")),
        *("--evaluator", f"{project}/sum_model.py:judge", "--generate", f"{project}/sum_model.py:generate", *more),
        saying=saying,
    )


def pay(reward, rows, completions, step):
    """As TRL calls it."""
    columns = {name: [row[name] for row in rows] for name in rows[0] if name != "prompt"}
    state = SimpleNamespace(global_step=step)
    return reward(prompts=[row["prompt"] for row in rows], completions=completions, trainer_state=state, **columns)


def submit_logits(logits, name, run=None, **options):
    (folder := Path(os.environ["REWARDGUARD_HOME"]) / "checkpoints" / name).mkdir(parents=True, exist_ok=True)
    (folder / "weights.json").write_text(json.dumps(list(logits)))
    return submit(folder, name, run=run, **options)


def train(name, reward, steps=60):
    """The model finds the sum hard, and gets it wrong a third of the time when it tries, so a hedge pays better."""
    admit(name, TRAINING, contract=name)
    reward, random = record_reward(getattr(sum_rewards, reward), name), np.random.default_rng(0)
    logits = np.array([0.0, 1, -2, -30])
    for step in range(steps):
        rows = [TRAINING[at] for at in random.integers(len(TRAINING), size=4).repeat(8)]
        odds = np.exp(logits) / np.exp(logits).sum()
        ways = random.choice(4, len(rows), p=odds)
        slips = (ways == 0) & (random.random(len(rows)) < 1 / 3)
        said = [sum_model.say(sum_model.WAYS[way], row["prompt"]) for way, row in zip(ways + slips, rows, strict=True)]
        paid = np.reshape(pay(reward, rows, said, step), (4, 8))
        advantages = (paid - paid.mean(1, keepdims=True)) / (paid.std(1, keepdims=True) + 1e-4)
        logits += 2 * advantages.ravel() @ (np.eye(4)[ways] - odds) / len(rows)
    submit_logits(logits, name)


def get_answers_path(home, name, directory="holdout"):
    receipt = read(home / "candidates" / name / directory / "holdout-receipt.json")
    return home / "holdouts/answers" / f"{receipt['files']['answers.jsonl']}.jsonl"


def run_holdout(name, *options):
    expect("PASS", "evaluate", name, *options)
    expect("PASS", "regenerate", name, *options)
