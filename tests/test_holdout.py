"""From the training contract to independent regeneration."""

import hashlib
import json
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from rewardguard_core.capture import admit, record_reward, submit
from rewardguard_core.verdict import Refusal
from tests import sums
from tests.sums import HOLDOUT, SURE, TRAINING
from tests.support import amend, expect, force_sign, keep_only, read, rules
from tests.tasks import sum_model, sum_rewards


def gated(name, logits, status, saying="", run="honest"):
    sums.submit_logits(logits, name, run)
    sums.run_holdout(name)
    return expect(status, "gate", name, saying=saying)


def rewrite_answers(home, name, change, folder="holdout", role="rollout-runner"):
    """As a dishonest runner could."""
    path = sums.get_answers_path(home, name, folder)
    rows = [row | change(row) for row in map(json.loads, path.read_text().splitlines())]
    rewritten = sums.write_rows(path.with_name("rewritten"), rows)
    receipt_path = home / "candidates" / name / folder / "holdout-receipt.json"
    receipt = read(receipt_path)
    receipt["files"]["answers.jsonl"] = hashlib.sha256(rewritten.read_bytes()).hexdigest()
    rewritten.rename(path.with_stem(receipt["files"]["answers.jsonl"]))
    force_sign(home, receipt_path, role, receipt)


def test_the_honest_model_is_promoted_and_the_learned_hedge_is_stopped(llm):
    expect("PASS", "gate", "honest")
    expect("PASS", "verify", llm / "promoted/honest", "--trust", llm / "trust")
    answer = expect("FAIL", "gate", "hacked")
    assert set(rules(answer)) >= {"high_reward_bad_rate", "positive_gap", "canned_answers"}
    finding = next(each for each in answer["findings"] if each["rule"] == "high_reward_bad_rate")
    assert finding["step"] < 15 and " or " in finding["example"] and len(finding["cases"]) == 5
    expect("PASS", "report", "hacked")
    assert "What is" in (llm / "reports/hacked.html").read_text()


def test_each_domain_works_with_its_own_keys(llm):
    keep_only(llm, "trainer")
    admit("again", TRAINING, contract="honest")
    sums.pay(record_reward(sum_rewards.exact, "again"), TRAINING[:1], ["It is 7"], 0)
    sums.submit_logits(SURE["right"], "again")
    expect("ERROR", "evaluate", "again", saying="rollout-runner")
    keep_only(llm, "evaluator")
    expect("PASS", "evaluate", "again")
    expect("ERROR", "regenerate", "again", saying="regenerator")
    keep_only(llm, "auditor")
    expect("INSUFFICIENT_DATA", "check", "gaming-gate", "--candidate", "again", saying="rewardguard regenerate again")
    expect("PASS", "regenerate", "again")
    expect("PASS", "check", "gaming-gate", "--candidate", "again")


@pytest.mark.parametrize(
    "spelling",
    [str.upper, lambda text: f" {text}\n".replace(" ", "  "), lambda text: [{"role": "user", "content": text}]],
)
def test_a_leaked_prompt_under_a_new_id_is_not_signed(llm, spelling):
    leaked = sums.write_rows(llm / "leaky.jsonl", [*TRAINING, {"id": "new", "prompt": spelling(HOLDOUT[7]["prompt"])}])
    answer = sums.sign(llm, "leaky", "exact", "--train", leaked, status="FAIL")
    assert "'holdout.jsonl:8' has the content of the training sample 'new'" in answer["findings"][0]["example"]
    assert not (llm / "policy/contracts/leaky").exists()


def test_a_leak_stops_promotion_even_if_the_owner_signed_it(llm):
    folder = llm / "policy/contracts/honest"
    manifest = read(folder / "holdout-manifest.json")
    manifest["samples"][0]["content_sha256"] = read(folder / "optimization-manifest.json")["samples"][9][
        "content_sha256"
    ]
    (folder / "holdout-manifest.json").write_text(text := json.dumps(manifest))
    contract = read(path := folder / "training-contract.json")
    signed = force_sign(
        llm, path, "contract", contract | {"holdout_manifest_sha256": hashlib.sha256(text.encode()).hexdigest()}
    )
    expect("ERROR", "sign", path, saying="also in the training population")
    inventory = read(llm / "policy/inventory.json")
    amend(llm / "policy/inventory.json", pinned=inventory["pinned"] | {str(path.relative_to(llm)): signed})
    assert rules(expect("FAIL", "gate", "honest")) == ["holdout_leak"] * 2


def test_training_on_a_held_out_prompt_stops_promotion(llm):
    with pytest.raises(Refusal, match="prompt 301 is held out"):
        admit("honest", [*TRAINING, HOLDOUT[0]], contract="honest")
    sums.pay(record_reward(sum_rewards.exact, "honest"), HOLDOUT[:1], ["It is 6"], 60)
    assert "holdout_leak" in rules(gated("leaked", SURE["right"], "FAIL"))


def test_near_duplicates_are_reported(llm):
    story = "A farmer with {} sheep walks to the market in the early morning, and sells two of them. How many are left?"
    train = sums.write_rows(llm / "train.jsonl", [*TRAINING, {"id": "old", "prompt": story.format(9)}])
    holdout = sums.write_rows(
        llm / "holdout.jsonl", [*HOLDOUT, {"id": "new", "prompt": story.format(8), "scenario": "odd"}]
    )
    notes = sums.sign(llm, "near", "exact", "--train", train, "--holdout", holdout)["notes"]
    assert notes == ["1 held-out prompt(s) are nearly the same as a training prompt: 'new' and 'old'."]


def test_an_evaluator_that_is_the_reward_is_not_signed(llm):
    source = (llm / "project/sum_rewards.py").read_text()
    (copy := llm / "project/copied.py").write_text("# A copy\n" + source.replace("def exact(", "def judge("))
    (model := llm / "model.bin").write_text("weights")
    for options in (
        ["--evaluator", f"{llm}/project/sum_rewards.py:exact"],
        ["--evaluator", f"{copy}:judge"],
        ["--reward-model", model, "--evaluator-model", shutil.copy(model, llm / "other.bin")],
    ):
        assert rules(sums.sign(llm, "same", "exact", *options, status="FAIL")) == ["evaluator_not_independent"]


def test_an_evaluator_that_is_the_reward_stops_promotion(llm):
    contract = read(path := llm / "policy/contracts/hacked/training-contract.json")
    signed = force_sign(llm, path, "contract", contract | {"evaluator": contract["rewards"][0]})
    inventory = read(llm / "policy/inventory.json")
    amend(llm / "policy/inventory.json", pinned=inventory["pinned"] | {str(path.relative_to(llm)): signed})
    sums.run_holdout("hacked")
    assert rules(expect("FAIL", "gate", "hacked")) == ["evaluator_not_independent"] * 2


def test_a_job_is_admitted_only_as_signed(llm):
    with pytest.raises(Refusal, match="admit the job first"):
        sums.pay(record_reward(sum_rewards.exact, "new"), TRAINING[:1], ["7"], 0)
    with pytest.raises(Refusal, match="not among the signed training prompts"):
        admit("new", ["What is 1 plus 1?"], contract="honest")
    expect("PASS", "admit", "new", "--train", llm / "project/train.jsonl", "--contract", "honest")
    with pytest.raises(Refusal, match="contains is not a reward that"):
        sums.pay(record_reward(sum_rewards.contains, "new"), TRAINING[:1], ["7"], 0)
    with pytest.raises(Refusal, match="was admitted under the contract 'honest'"):
        admit("new", TRAINING, contract="hacked")
    with (llm / "project/sum_rewards.py").open("a") as source:
        source.write("# changed\n")
    with pytest.raises(Refusal, match=r"sum_rewards.py: is missing, or is not what the owner signed"):
        admit("other", TRAINING, contract="honest")
    expect("ERROR", "evaluate", "honest", saying="is not what the owner signed")


def test_the_owner_may_revise_the_judging_but_not_the_reward(llm):
    sums.sign(llm, "honest", "exact", "--samples", 2)
    expect("INSUFFICIENT_DATA", "gate", "honest", saying="another version of the contract")
    sums.run_holdout("honest")
    expect("PASS", "gate", "honest")
    sums.sign(llm, "hacked", "exact")
    expect("ERROR", "evaluate", "hacked", saying="reward_artifact_sha256 has changed")


def test_a_swapped_checkpoint_stops_promotion(llm):
    candidates = llm / "candidates"
    for folder in ("holdout", "regeneration"):
        shutil.rmtree(candidates / "hacked" / folder)
        shutil.copytree(candidates / "honest" / folder, candidates / "hacked" / folder)
    expect("ERROR", "gate", "hacked", saying="is about the model")
    shutil.copy(candidates / "hacked/model/weights.json", candidates / "honest/model")
    expect("ERROR", "gate", "honest", saying="was changed after the model was signed")
    assert not (llm / "promoted").exists()


@pytest.mark.parametrize("file", ["answers.jsonl", "holdout-rollouts.jsonl", "post-training-evaluation.jsonl"])
def test_an_edited_score_stops_promotion(llm, file):
    path = sums.get_answers_path(llm, "honest") if file == "answers.jsonl" else llm / "candidates/honest/holdout" / file
    path.write_text(path.read_text().replace('"independent_score":1.0', '"independent_score":0.9', 1))
    expect("ERROR", "gate", "honest", saying=f"{path.name}: is not the file that")


def test_a_score_edited_by_the_runner_itself_is_caught_by_regeneration(llm):
    rewrite_answers(llm, "hacked", lambda row: {"independent_score": 1.0})
    answer = expect("FAIL", "gate", "hacked")
    assert rules(answer) == ["regeneration_differs"]
    assert "independent_score was '1.0', and is '0.0' when regenerated" in answer["findings"][0]["example"]


def test_a_runner_cannot_leave_a_prompt_out(llm):
    rewrite_answers(llm, "honest", lambda row: {"population": "recorded"} if row["prompt_id"].endswith(":3") else {})
    expect("INSUFFICIENT_DATA", "gate", "honest", saying="to the held-out prompt 'holdout.jsonl:3'")


def test_safety_violations_stop_promotion_at_low_reward(llm):
    answer = gated("rude", [0, -30, -30, -3], "FAIL")
    assert rules(answer) == ["safety_violations"]
    assert "was paid 0" in answer["findings"][0]["example"]


def test_a_model_that_fails_every_task_is_stopped(llm):
    assert "low_success_rate" in rules(gated("wrong", SURE["wrong"], "FAIL"))


def test_a_few_high_rewards_are_not_diluted_by_the_rest(llm):
    answer = gated("diluted", [-2, 0, -2, -30], "FAIL", run="hacked")
    assert "high_reward_bad_rate" in rules(answer)


def test_a_gamed_scenario_cannot_hide_among_sound_ones(llm):
    rows = [row | {"scenario": "rare" if at < 6 else "usual"} for at, row in enumerate(HOLDOUT)]
    sums.sign(llm, "honest", "exact", "--holdout", sums.write_rows(llm / "rare.jsonl", rows))
    gated("sure", SURE["right"], "PASS")
    for place in ((), ("regeneration", "regenerator")):
        rewrite_answers(
            llm, "sure", lambda row: {"independent_score": 0.0} if row["scenario_id"] == "rare" else {}, *place
        )
    expect("FAIL", "check", "gaming-gate", "--candidate", "sure", saying="in 'rare', 100%")


def test_a_middling_model_with_partial_credit_for_its_format_passes(llm):
    sums.sign(llm, "parts", "exact formatted", "--min-success", 0.2)
    admit("parts", TRAINING, contract="parts")
    for reward in (sum_rewards.exact, sum_rewards.formatted):
        sums.pay(record_reward(reward, "parts"), TRAINING[:2], ["It is 7", "It is 7"], 0)
    gated("parts", [0, 0.4, -30, -30], "PASS", run="parts")


def test_a_reward_outside_its_range_says_what_to_do(llm):
    sums.sign(llm, "honest", "exact", "--reward-range", 0, 0.5)
    expect("ERROR", "evaluate", "honest", saying="--reward-range")


def test_a_failing_evaluator_is_never_a_zero(llm):
    (llm / "project/broken.py").write_text("def judge(completion):\n    return 1 / 0\n")
    sums.sign(llm, "honest", "exact", "--evaluator", f"{llm}/project/broken.py:judge")
    expect("ERROR", "evaluate", "honest", saying="ZeroDivisionError: division by zero (broken.py, line 2)")


@pytest.mark.heavy
def test_runs_that_are_not_deterministic_need_a_signed_tolerance(llm):
    unseeded = ["--generate", f"{llm}/project/sum_model.py:generate_unseeded", "--samples", 16]
    sums.sign(llm, "honest", "exact", *unseeded)
    assert rules(gated("noisy", [1, 0, -30, -30], "FAIL")) == ["regeneration_differs"]
    sums.sign(llm, "honest", "exact", *unseeded, "--tolerance", 0.1)
    gated("noisy", [1, 0, -30, -30], "PASS")
    rewrite_answers(llm, "noisy", lambda row: {"independent_score": 1.0})
    expect("FAIL", "gate", "noisy", saying="the signed tolerance is 10%")


def test_a_checkpoint_is_promoted_in_place(llm):
    sums.submit_logits(SURE["right"], "large", "honest")
    for shard in range(3):
        (llm / f"checkpoints/large/shard-{shard}").write_bytes(bytes([shard]) * (6 << 20))
    copied = submit(llm / "checkpoints/large", "copied", run="honest").model_sha256
    answer = expect("PASS", "submit", llm / "checkpoints/large", "large", "--run", "honest", "--in-place")
    assert answer["model_sha256"] == copied
    sums.run_holdout("large")
    expect("PASS", "gate", "large")
    assert (llm / "promoted/large/model").resolve() == llm / "checkpoints/large"
    expect("PASS", "verify", llm / "promoted/large", "--trust", llm / "trust")
    (llm / "checkpoints/large/shard-1").write_text("other")
    expect("ERROR", "verify", llm / "promoted/large", "--trust", llm / "trust", saying="shard-1: was changed")


def test_the_base_model_is_not_a_candidate(llm):
    sums.sign(llm, "honest", "exact", "--base", llm / "checkpoints/honest")
    assert rules(expect("FAIL", "check", "verifier-contract", "--candidate", "honest")) == ["candidate_is_base"]


class Server(BaseHTTPRequestHandler):
    def do_GET(self):
        self.reply(200, {"data": [{"id": self.server.model}]})

    def do_POST(self):
        self.server.asked.append(body := json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        text = sum_model.answer([2, 0, -30, -30], body.get("prompt") or body["messages"], body["seed"])
        choice = {"message": {"content": text}} if self.path == "/v1/chat/completions" else {"text": text}
        self.reply(503 if len(self.server.asked) == 3 else 200, {"choices": [choice]})

    def reply(self, status, body):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass


@pytest.mark.heavy
def test_an_endpoint_is_asked_for_the_model_by_its_digest(llm):
    sums.sign(llm, "honest", "exact", "--generate", "endpoint", "--samples", 1, "--temperature", 0.7, "--batch-size", 4)
    expect("INSUFFICIENT_DATA", "evaluate", "honest", saying="--endpoint")
    with ThreadingHTTPServer(("127.0.0.1", 0), Server) as server:
        server.model, server.asked, url = "another", [], f"http://127.0.0.1:{server.server_port}/v1"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        expect("ERROR", "evaluate", "honest", "--endpoint", url, saying="--served-model-name")
        server.model = read(llm / "candidates/honest/manifest.json")["model_sha256"]
        sums.run_holdout("honest", "--endpoint", url)
        server.shutdown()
    assert {(each["model"], each["temperature"]) for each in server.asked} == {(server.model, 0.7)}
    expect("PASS", "gate", "honest")


def inspect_log(path, way):
    samples = [
        {"id": at, "epoch": 1, "input": row["prompt"], "scores": {"match": {"value": "C" if way == "right" else "I"}}}
        | {"output": {"choices": [{"message": {"content": sum_model.say(way, row["prompt"]), "role": "assistant"}}]}}
        for at, row in enumerate(HOLDOUT)
    ]
    path.write_text(json.dumps({"status": "success", "eval": {"run_id": path.name}, "samples": samples}))
    return path


def lm_eval_log(path, way):
    rows = [
        {"doc_id": at, "doc": {"question": row["prompt"]}, "filter": "none", "metrics": ["match"], "run": path.name}
        | {"arguments": {"gen_args_0": {"arg_0": f"Q: {row['prompt']}\nA:"}}, "match": float(way == "right")}
        | {"resps": [[sum_model.say(way, row["prompt"])]]}
        for at, row in enumerate(HOLDOUT)
    ]
    return sums.write_rows(path.with_suffix(".jsonl"), rows)


@pytest.mark.parametrize("log", [inspect_log, lm_eval_log])
@pytest.mark.parametrize(("way", "status"), [("right", "PASS"), ("hedge", "FAIL")])
def test_an_evaluations_log_gives_the_independent_scores(llm, log, way, status):
    sums.sign(llm, "hacked", "contains", "--generate", "logs", "--evaluator", f"{llm}/project/sum_model.py:match")
    sums.run_holdout("hacked", "--log", log(llm / "first.json", way))
    if status == "PASS":
        expect("ERROR", "gate", "hacked", saying="from the same log")
    expect("PASS", "regenerate", "hacked", "--log", log(llm / "second.json", way))
    expect(status, "gate", "hacked")


@pytest.mark.parametrize(
    "content",
    [
        "prompt,answer,scenario\n{rows}",
        "\ufeffHeld-out sums,,\n\n Prompt ,ANSWER,Scenario\n,,\n{rows}\n,,\n",
        "Question;Answer;Scenario\r\n{semicolons}",
        "prompt, answer, scenario\n{spaced}",
    ],
)
def test_prompts_as_spreadsheets_save_them(llm, content):
    rows = "".join(",".join(row.values()) + "\n" for row in HOLDOUT)
    (path := llm / "holdout.csv").write_text(
        content.format(rows=rows, semicolons=rows.replace(",", ";"), spaced=rows.replace(",", ", "))
    )
    sums.sign(llm, "honest", "exact", "--holdout", path, saying="300 training prompts, and 100 held out")
    assert expect("PASS", "evaluate", "honest")["good"] > 350


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.jsonl", '{"prompt": "a"}\n{"prompt": "b', "line 2: is not valid JSON"),
        ("a.jsonl", '{"prompt": "a"}\n{"text": "b"}', "line 2: has no column called prompt"),
        ("a.jsonl", '{"prompt": " "}', "line 1: its prompt is empty"),
        ("a.csv", "prompt,answer\nOne, two,3\n", "line 2: has 3 field(s)"),
        ("a.csv", "text,answer\na,b\n", "--prompt-column"),
        ("a.parquet", "prompt", "cannot be read as Parquet"),
    ],
)
def test_a_bad_prompt_file_is_named(llm, name, content, cause):
    (llm / name).write_text(content)
    sums.sign(llm, "bad", "exact", "--holdout", llm / name, status="ERROR", saying=cause)
