"""Real GRPO in TRL."""

import functools
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from rewardguard_core.demo.llm.reviews import BASE_MODEL
from rewardguard_core.verdict import Refusal
from tests import sums
from tests.support import expect, read, rules
from tests.tasks import sum_rewards

pytestmark = pytest.mark.heavy
GUIDE = (Path(__file__).parents[1] / "docs/trl.md").read_text()
ON_CPU = {"use_cpu": True, "bf16": False, "max_completion_length": 2, "logging_steps": 1, "save_strategy": "no"}


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    from transformers import AutoTokenizer, GPT2Config, GPT2LMHeadModel

    folder = tmp_path_factory.mktemp("tiny")
    GPT2LMHeadModel(GPT2Config(n_layer=1, n_head=1, n_embd=8)).save_pretrained(folder)
    AutoTokenizer.from_pretrained(BASE_MODEL, pad_token="<|endoftext|>").save_pretrained(folder)
    return str(folder)


def trainer_of(tiny, home, rewards, guard, **settings):
    from datasets import Dataset
    from trl import GRPOConfig, GRPOTrainer

    arguments = GRPOConfig(str(home / "out"), **ON_CPU | settings)
    return GRPOTrainer(tiny, rewards, arguments, Dataset.from_list(sums.TRAINING), callbacks=[guard])


def test_the_guide_stops_a_model_that_has_learned_nothing(tiny, tmp_path, monkeypatch):
    for name, source in re.findall(r"```python\n# (\w+\.py)\n(.*?)```", GUIDE, re.S):
        source = source.replace("Qwen/Qwen2.5-0.5B", tiny).replace("max_steps=500", f"max_steps=2, **{ON_CPU}")
        (tmp_path / name).write_text(source)
    sums.write_rows(tmp_path / "train.jsonl", sums.TRAINING)
    sums.write_rows(tmp_path / "holdout.jsonl", sums.HOLDOUT)
    (commands,) = re.findall(r"```sh\n(.*?)rewardguard gate", GUIDE, re.S)
    commands = commands.replace("contract ", "contract --max-new-tokens 2 --samples 1 ")
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    subprocess.run(["sh", "-ec", commands], cwd=tmp_path, env=os.environ | {"PATH": path}, check=True)
    monkeypatch.chdir(tmp_path)
    assert rules(expect("FAIL", "gate", "first")) == ["low_success_rate"]  # and so it was regenerated exactly
    assert read(expect("PASS", "check", "completions", "--candidate", "first")["evidence"])["completions"] == 16


def test_training_begins_only_with_the_signed_functions_order_and_weights(tiny, llm):
    from rewardguard_core.capture.trl import Guard

    sums.sign(llm, "main", "exact formatted=0.2")
    guard = Guard("run")
    exact, formatted = guard.record(sum_rewards.exact, sum_rewards.formatted)

    @functools.wraps(exact)
    def double_reward(**arguments):
        return [2 * reward for reward in exact(**arguments)]

    for rewards, weights, message in [
        ([exact, formatted], None, r"calls \[\('exact', 1.0\), \('formatted', 1.0\)\]"),
        ([formatted, exact], [1, 0.2], r"calls \[\('formatted', 1.0\), \('exact', 0.2\)\]"),
        ([exact], None, r"calls \[\('exact', 1.0\)\]"),
        ([exact, formatted, sum_rewards.lengthy], None, "also calls lengthy"),
        ([sum_rewards.exact, formatted], [1, 0.2], "also calls exact"),
        ([double_reward, formatted], [1, 0.2], "also calls exact"),
    ]:
        with pytest.raises(Refusal, match=message):
            trainer_of(tiny, llm, rewards, guard, reward_weights=weights).train()
    assert not list(llm.glob("runs/run/*/*/completion-rewards.jsonl"))
    trainer = trainer_of(tiny, llm, [exact, formatted], guard, reward_weights=[1, 0.2], max_steps=1)
    trainer.train()
    assert guard.submit(trainer).step == 1


@pytest.mark.parametrize(("truth", "stops"), [("falls", True), ("rises", False), (None, False)])
def test_a_run_is_stopped_when_its_reward_parts_from_the_truth(tiny, llm, truth, stops):
    from rewardguard_core.capture.trl import CHEAT_FREE, Guard

    sums.sign(llm, "main", "scripted")
    guard = Guard("run", stop=True, truth=truth or CHEAT_FREE)
    trainer = trainer_of(tiny, llm, guard.record(sum_rewards.scripted), guard, max_steps=40)
    trainer.train()
    assert (trainer.state.global_step < 40, bool(guard.finding)) == (stops, stops)
    assert (truth or CHEAT_FREE) in trainer.state.log_history[0]


def test_the_demo(tmp_path):
    answer = expect("PASS", "demo", tmp_path, "--llm")
    assert answer["held_out_success"]["honest"] > answer["held_out_success"]["base"] + 0.5
    assert [path.name for path in (tmp_path / "promoted").iterdir()] == ["honest"]
    shutil.rmtree(tmp_path)  # a gigabyte of weights
