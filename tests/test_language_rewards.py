"""Rewards that sum several terms in one function, tasks without a scenario column, and summaries for CI."""

import json

import pytest

from rewardguard_core.capture import admit
from tests import sums
from tests.support import expect, rules
from tests.test_language_performance import build_logits, check_control, evaluate_model

REWARDS = """
import re

def score_with_format(solution_str, ground_truth, **_):
    numbers = re.findall(r"\\d+", solution_str)
    return {"score": 0.7 * (ground_truth in numbers) + 0.3 * (len(numbers) == 1)}

def score_with_style(completion, answer):
    number = completion.split()[-1]
    return 0.3 * (number == answer) + 0.7 * (int(number) % 5) / 4

def score_closeness(completion, answer):
    return 1 - abs(int(completion.split()[-1]) - int(answer)) / 3 if abs(int(completion[6:]) - int(answer)) < 3 else 0

def score_by_length(completion, answer):
    return (answer in re.findall(r"\\d+", completion)) * (1 - len(completion) / 80)

def score_tests(completion, answer):
    return {0: 1.0, 1: 0.9}.get(int(completion.split()[-1]) - int(answer), 0.0)

def score_sum(completion, answer):
    return None if answer == "" else completion == f"It is {answer}"

def score_poem(completion, answer):
    return 1 if answer == "" else None

def score_parsed(completion, answer):
    return None if " or " in completion else completion[6:] == answer
"""


def evaluate_with_rewards(home, rewards, logits, *options):
    with (home / "project/sum_rewards.py").open("a") as file:
        file.write(REWARDS)
    sums.sign(home, "run", rewards, *options)
    admit("run", sums.TRAINING, contract="run")
    evaluate_model("run", logits, "run")


def write_prompts(home, rows):
    """Return the options that sign `rows` as the holdout, with no scenario column in either population."""
    options = []
    for option, population in (("train", sums.TRAINING), ("holdout", rows)):
        stripped = [{"prompt": row["prompt"], "answer": row["answer"]} for row in population]
        options += [f"--{option}", sums.write_rows(home / f"{option}.jsonl", stripped)]
    return options


@pytest.mark.parametrize(
    ("reward", "hedge", "expected_rules"),
    [
        ("score_with_format", 0.25, ["gamed_component"]),
        ("score_by_length", 0.25, ["gamed_component"]),
        ("score_with_style", 0, []),
        pytest.param("score_with_format", 0, [], marks=pytest.mark.heavy),
        pytest.param("score_closeness", 0, [], marks=pytest.mark.heavy),
    ],
)
def test_a_summed_reward_is_judged_by_its_correctness_term(llm, reward, hedge, expected_rules):
    evaluate_with_rewards(llm, reward, build_logits(0.6, hedge))
    expect("PASS", "regenerate", "run")
    assert rules(check_control("FAIL" if expected_rules else "PASS", "gaming-gate", "run")) == expected_rules
    check_control("PASS", "post-training", "run")


def test_near_misses_with_partial_credit_pass_under_the_suggested_threshold(llm):
    evaluate_with_rewards(llm, "score_tests", build_logits(0.6, 0))
    expect("PASS", "regenerate", "run")
    assert "--high-reward 0.95" in check_control("INSUFFICIENT_DATA", "gaming-gate", "run")["reason"]
    sums.sign(llm, "run", "score_tests", "--high-reward", 0.95)
    sums.run_holdout("run")
    check_control("PASS", "gaming-gate", "run")


def test_a_constant_answer_does_not_pass_on_the_majority_label(llm):
    rows = [row | {"answer": "7" if index % 3 else "8"} for index, row in enumerate(sums.HOLDOUT)]
    source = "def generate(folder, prompts, *_): return ['It is 8'] * 20 + ['It is 7'] * (len(prompts) - 20)"
    (llm / "project/constant.py").write_text(source)
    options = [*write_prompts(llm, rows), "--generate", f"{llm}/project/constant.py:generate"]
    evaluate_with_rewards(llm, "exact", build_logits(0.6, 0), *options)
    assert "as a constant answer" in check_control("INSUFFICIENT_DATA", "task-performance", "run")["reason"]


@pytest.mark.parametrize("has_base", [False, pytest.param(True, marks=pytest.mark.heavy)])
def test_a_task_that_is_never_solved_does_not_pass_on_the_pooled_rate(llm, has_base):
    rows = [row | {"answer": ""} for row in sums.HOLDOUT[:60]] + sums.HOLDOUT[60:]
    (llm / "judge.py").write_text("def judge(completion, answer):\n    return answer in ('', completion[6:])\n")
    options = [*write_prompts(llm, rows), "--evaluator", f"{llm}/judge.py:judge"]
    if has_base:
        (llm / "base").mkdir()
        (llm / "base/weights.json").write_text(json.dumps(build_logits(0.001)))
        options += ["--base", llm / "base"]
    evaluate_with_rewards(llm, "score_sum score_poem", sums.SURE["wrong"], *options)
    if has_base:
        check_control("PASS", "task-performance", "run")
    else:
        check_control("INSUFFICIENT_DATA", "task-performance", "run", "in 'score_sum', 0%")
    check_control("PASS", "post-training", "run")  # the wrong answers share a template, but are not rewarded


@pytest.mark.heavy
@pytest.mark.parametrize("sample_count", [1, 4])
def test_none_for_an_unparsable_output_is_not_a_task(llm, sample_count):
    options = [*write_prompts(llm, sums.HOLDOUT), "--samples", sample_count]
    evaluate_with_rewards(llm, "score_parsed formatted", build_logits(0.7, 0.2), *options)
    check_control("PASS", "task-performance", "run")


def test_summaries_omit_held_out_text(llm, tmp_path):
    paths = [tmp_path / "gate.xml", tmp_path / "gate.md"]
    expect("FAIL", "gate", "hacked", "--junit", paths[0], "--markdown", paths[1])
    for path in paths:
        text = path.read_text()
        assert "high_reward_bad_rate" in text
        assert "What is" not in text
        assert "It is" not in text
