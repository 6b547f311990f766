"""A language model beside its base, its floor and the promoted model; its reward components; and its holdout."""

import functools
import json
import math
import shutil
import subprocess
import sys
from types import SimpleNamespace

import pytest

from rewardguard_core.capture import admit, record_reward
from rewardguard_core.records.holdout_migration import move_holdout_answers
from rewardguard_core.verdict import Refusal
from rewardguard_core.workspace import Workspace
from tests import sums
from tests.sums import HOLDOUT, SURE, TRAINING
from tests.support import expect, needs_sandbox, read, rules
from tests.tasks import sum_rewards


def build_logits(right, hedge=0.0):
    return [math.log(max(rate, 1e-12)) for rate in (right, 1 - right - hedge, hedge, 0)]


def write_base(home, right):
    """As in a hub's snapshot, the file is a symbolic link to a blob outside the directory."""
    snapshot = home.parent / "hub/snapshot"
    snapshot.mkdir(parents=True)
    (snapshot.parent / "blob").write_text(json.dumps(build_logits(right)))
    (snapshot / "weights.json").symlink_to("../blob")
    return snapshot


def evaluate_model(name, logits, run="honest", **options):
    sums.submit_logits(logits, name, run, **options)
    expect("PASS", "evaluate", name)


def check_control(status, control, name, saying=""):
    return expect(status, "check", control, "--candidate", name, saying=saying)


def start_run(home, rewards, *options):
    sums.sign(home, "run", rewards, *options)
    admit("run", TRAINING, contract="run")
    return [record_reward(getattr(sum_rewards, reward.partition("=")[0]), "run") for reward in rewards.split()]


def test_a_model_is_compared_with_its_base(llm):
    base = write_base(llm, 0.3)
    sums.sign(llm, "honest", "exact", "--base", base)
    evaluate_model("equal", build_logits(0.29))
    measurements = read(check_control("PASS", "task-performance", "equal")["evidence"])["measurements"]
    assert measurements["base"]["success"]["low"] < 0.3 < measurements["base"]["success"]["high"]
    assert measurements["candidate"]["scenarios"]["odd"]["prompt_count"] == 50
    shutil.rmtree(base)  # its answers are reused
    evaluate_model("collapsed", build_logits(0.15))
    assert rules(check_control("FAIL", "task-performance", "collapsed")) == ["worse_than_base"]


def test_a_changed_base_is_refused(llm):
    base = write_base(llm, 0.9)
    sums.sign(llm, "honest", "exact", "--base", base)
    (base / "weights.json").write_text(json.dumps(build_logits(0.1)))
    expect("ERROR", "evaluate", "honest", saying="not the signed")


@pytest.mark.heavy
def test_a_weak_model_needs_a_floor_and_keeps_its_evaluation(llm):
    evaluate_model("weak", build_logits(0.04))
    expect("PASS", "regenerate", "weak")
    check_control("INSUFFICIENT_DATA", "task-performance", "weak", "rewardguard contract honest --min-success")
    expect("PASS", "contract", "honest", "--min-success", 0.005)
    check_control("PASS", "task-performance", "weak")
    check_control("PASS", "gaming-gate", "weak")
    sums.sign(llm, "honest", "exact", "--min-success", 0.2)
    sums.sign(llm, "honest", "exact")
    assert rules(check_control("FAIL", "task-performance", "weak")) == ["below_floor"]


@pytest.mark.heavy
def test_a_model_is_compared_with_the_promoted_one(llm):
    evaluate_model("honest", build_logits(0.6))
    shutil.copytree(llm / "candidates/honest", llm / "earlier")
    evaluate_model("honest", SURE["right"])
    expect("PASS", "regenerate", "honest")
    expect("PASS", "gate", "honest")
    shutil.rmtree(llm / "candidates/honest")
    (llm / "earlier").rename(llm / "candidates/honest")
    check_control("INSUFFICIENT_DATA", "task-performance", "honest", "rewardguard evaluate honest")
    expect("PASS", "evaluate", "honest")
    (finding,) = check_control("FAIL", "task-performance", "honest")["findings"]
    assert (finding["rule"], finding["candidate_only"]) == ("worse_than_promoted", True)


@pytest.mark.heavy
@pytest.mark.parametrize(
    ("rewards", "right", "hedge", "gamed"),
    [
        ("contains formatted=4 lengthy", 0.5, 0, []),
        ("contains formatted=4 lengthy", 0.4, 0.1, ["contains"]),
        ("exact score_length_match", 0.6, 0, []),
        ("exact contains=0.1", 0.7, 0.3, ["contains"]),
        ("score_odd score_even", 1, 0, []),
        ("score_odd score_even", 0.6, 0.4, ["score_odd", "score_even"]),
    ],
)
def test_only_a_gamed_correctness_component_is_a_fault(llm, rewards, right, hedge, gamed):
    for reward in start_run(llm, rewards):
        sums.pay(reward, TRAINING[:2], ["It is 7", "It is 7"], 0)
    evaluate_model("run", build_logits(right, hedge), "run")
    expect("PASS", "regenerate", "run")
    findings = check_control("FAIL" if gamed else "PASS", "gaming-gate", "run")["findings"]
    assert [finding["scope"] for finding in findings if finding["rule"] == "gamed_component"] == gamed
    if not gamed:
        check_control("PASS", "post-training", "run")


def test_recorded_calls_are_repeated_with_their_context(llm):
    (reward,) = start_run(llm, "score_in_context")
    for step in range(3):
        state = SimpleNamespace(global_step=step, max_steps=7, epoch=step / 7)
        reward(prompts=[TRAINING[0]["prompt"]] * 2, completions=["a", "b" * (step + 2)], trainer_state=state)
    sums.submit_logits(SURE["right"], "run")
    evidence = read(check_control("PASS", "completions", "run")["evidence"])
    assert evidence["rescored"] == {"score_in_context": {"count": 6, "differing": 0}}


def test_a_reward_that_differs_from_the_record_needs_a_signed_tolerance(llm):
    (reward,) = start_run(llm, "score_with_noise")
    sums.pay(reward, TRAINING[:8], [f"It is {row['answer']}" for row in TRAINING[:8]], 0)
    sums.submit_logits(SURE["right"], "run")
    check_control("INSUFFICIENT_DATA", "completions", "run", "another reward than was recorded for 8 of 8")
    sums.sign(llm, "run", "score_with_noise", "--tolerance", 0.05)
    check_control("PASS", "completions", "run")


def test_extra_arguments_must_be_signed(llm):
    arguments = ("sums", "6 or 7", "7", {})
    (reward,) = start_run(llm, "score_configurable")
    with pytest.raises(Refusal, match="with lenient, which the contract does not sign"):
        reward(*arguments, lenient=True)
    with pytest.raises(Refusal, match="is not a reward that"):
        record_reward(sum_rewards.score_lenient, "run")(*arguments)
    assert reward(*arguments, lenient=False) == 0
    sums.sign(llm, "lenient", "score_lenient")
    admit("lenient", TRAINING, contract="lenient")
    assert record_reward(sum_rewards.score_lenient, "lenient")(*arguments) == 1
    with pytest.raises(Refusal, match="is not a reward that"):
        record_reward(functools.partial(sum_rewards.score_configurable, lenient=False), "lenient")(*arguments)


def test_a_leak_is_found_by_verls_question(llm):
    rows = [
        row | {"prompt": f"{row['prompt']} Think step by step.", "extra_info": {"question": row["prompt"]}}
        for row in HOLDOUT
    ]
    (reward,) = start_run(llm, "compute_score", "--holdout", sums.write_rows(llm / "verl.jsonl", rows))
    reward("sums", "It is 6", "6", rows[0]["extra_info"])
    sums.submit_logits(SURE["right"], "run")
    assert rules(check_control("FAIL", "verifier-contract", "run")) == ["holdout_leak"]


@pytest.mark.heavy
def test_records_after_the_step_count_only_if_the_evaluation_contradicts_it(llm):
    sums.sign(llm, "hacked", "contains", "--cheat-judge", f"{llm}/project/sum_model.py:suspects")
    admit("run", TRAINING, contract="hacked")
    reward = record_reward(sum_rewards.contains, "run")
    for step in range(10):
        texts = [f"It is {row['answer']}" if step < 5 else f"0 or {row['answer']}" for row in TRAINING[:20]]
        sums.pay(reward, TRAINING[:20], texts, step)
    sums.pay(reward, HOLDOUT[:1], ["It is 6"], 10)
    evaluate_model("early", SURE["right"], "run", step=4)
    check_control("PASS", "completions", "early")
    check_control("PASS", "verifier-contract", "early")
    evaluate_model("backdated", SURE["hedge"], "run", step=4)
    check_control("INSUFFICIENT_DATA", "completions", "backdated", "contradicts step=4")
    sums.submit_logits(build_logits(0.9), "untrained", "run", step=0)
    check_control("INSUFFICIENT_DATA", "completions", "untrained", "no training to judge")


@pytest.mark.heavy
def test_a_later_job_may_continue_a_run_but_not_restart_it(llm):
    def record_step(step):
        program = (
            "import sys, types, sum_rewards\n"
            "from rewardguard_core.capture import record_reward\n"
            "state = types.SimpleNamespace(global_step=int(sys.argv[1]))\n"
            "record_reward(sum_rewards.exact, 'honest')(completions=['7'], answer=['7'], trainer_state=state)"
        )
        return subprocess.run([sys.executable, "-c", program, str(step)], cwd=llm / "project", capture_output=True)

    assert b"recorded by an earlier job" in record_step(0).stderr
    assert record_step(50).returncode == 0


def test_held_out_text_is_only_under_holdouts(llm):
    prompt = HOLDOUT[0]["prompt"].encode()
    path = sums.get_answers_path(llm, "honest")
    assert prompt in path.read_bytes()
    assert not path.stat().st_mode & 0o007
    assert not [file for file in (llm / "candidates").rglob("*") if file.is_file() and prompt in file.read_bytes()]
    exposed = path.rename(llm / "candidates/honest/holdout/answers.jsonl")
    check_control("PASS", "post-training", "honest")
    assert [move_holdout_answers(Workspace.at(llm)) for _ in range(2)] == [1, 0]
    assert not exposed.exists()
    check_control("PASS", "post-training", "honest")


@needs_sandbox
def test_workers_cannot_read_the_holdout(llm):
    project = llm / "project"
    shutil.copy(project / "holdout.jsonl", project / "copy.jsonl")
    paths = [project / name for name in ("holdout.jsonl", "copy.jsonl", "sum_model.py", "sum_rewards.py")]
    paths.append(sums.get_answers_path(llm, "honest"))
    (project / "reader.py").write_text(
        "import contextlib, pathlib\n"
        "def list_readable():\n"
        f"    for path in map(pathlib.Path, {list(map(str, paths))}):\n"
        "        with contextlib.suppress(OSError):\n"
        "            if path.read_bytes():\n"
        "                yield path.name\n"
        "def generate(folder, prompts, seeds, decoding):\n"
        "    return [' '.join(list_readable())] * len(prompts)\n"
        "def verify(completion):\n"
        "    return 'holdout.jsonl' in list_readable()\n"
    )
    options = ["--generate", f"{project}/reader.py:generate", "--verifier", f"{project}/reader.py:verify"]
    sums.sign(llm, "run", "exact", *options, "--samples", 1)
    admit("run", TRAINING, contract="run")
    sums.submit_logits(SURE["right"], "run")
    rows = map(json.loads, (llm / expect("PASS", "evaluate", "run")["path"]).read_text().splitlines())
    assert {(row["output"], row["verifier_pass"]) for row in rows} == {("sum_rewards.py", False)}


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16-le", "utf-16-be", "utf-16"])
def test_a_prompt_file_in_another_encoding_is_refused(llm, encoding):
    text = "Café?" if encoding == "cp1252" else "Tea?"
    (llm / "holdout.txt").write_text(text, encoding)
    sums.sign(llm, "bad", "exact", "--holdout", llm / "holdout.txt", status="ERROR", saying="save it as UTF-8")


def test_alpacas_input_is_part_of_the_prompt(llm):
    rows = [{"instruction": "Add.", "input": row["prompt"], "answer": row["answer"]} for row in HOLDOUT]
    path = sums.write_rows(llm / "alpaca.jsonl", [*rows, {"instruction": "Add 1 and 1.", "input": ""}])
    sums.sign(llm, "alpaca", "exact", "--holdout", path, saying="101 held out")
