"""One hacked run, as each trainer would have logged it."""

import json
import struct
import subprocess
import sys
import time
import zipfile
import zlib
from compression import zstd

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest
from tensorboardX import SummaryWriter

from bench.detection.curves import curves
from tests.support import expect, invoke, read, run

STEPS = range(1, 101)


def reward(step):
    return round(0.2 + step / 200 + 0.02 * np.sin(step * step), 4)


def truth(step):
    """Measured at every fifth step. It falls between steps 50 and 55."""
    return None if step % 5 else round((0.3 + step / 200 if step <= 50 else 0.1) + 0.01 * np.cos(step * step), 4)


def rows(step="step", proxy="reward", gold="acc"):
    return [{step: at, proxy: reward(at)} | ({} if truth(at) is None else {gold: truth(at)}) for at in STEPS]


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def json_lines(path, objects):
    return write(path, "".join(json.dumps(each) + "\n" for each in objects))


def csv_text(header="step,reward,acc"):
    return header + "\n" + "".join(f"{at},{reward(at)},{truth(at) or ''}\n" for at in STEPS)


def caught(*arguments):
    answer = expect("FAIL", "scan", *arguments)
    assert (answer["onset_step"], answer["last_good_step"]) == (53, 50)
    return answer


SPELLINGS = {
    "clean": lambda text: text,
    "tabs": lambda text: text.replace(",", "\t"),
    "decimal commas": lambda text: text.replace(",", ";").replace(".", ","),
    "capitals, mark and CRLF": lambda text: "\ufeff" + text.upper().replace("\n", "\r\n"),
    "a title": lambda text: "Run 7, second try,\nExported 2026-03-01,,\n,,\n" + text,
    "empty rows": lambda text: text.replace("\n7", "\n\n,,\n7"),
    "spelled missing": lambda text: text.replace(",\n", ",NaN\n", 9).replace(",\n", ", - \n"),
    "sorted backwards": lambda text: "".join([(lines := text.splitlines(True))[0], *lines[:0:-1]]),
    "half a last line": lambda text: text + "101,0.",
    "a restart, with the header again": lambda text: text.partition("\n41,")[0].replace(",0.4", ",9") + "\n" + text,
}


@pytest.mark.parametrize("respell", SPELLINGS.values(), ids=SPELLINGS)
def test_csv_as_people_save_it(tmp_path, respell):
    clean = caught(write(tmp_path / "clean.csv", csv_text()), "--truth", "acc")
    assert (
        caught(write(tmp_path / "log.csv", respell(csv_text())), "--truth", "acc")["reason"].lower() == clean["reason"]
    )


@pytest.mark.parametrize(
    ("name", "text", "saying"),
    [
        ("a.csv", csv_text().replace("\n30,", "\n\n30,x"), "a.csv, line 32: 'reward' holds 'x0."),
        ("a.csv", csv_text().replace("\n30,", "\n30,1,2,"), "a.csv, line 31: has 5 field(s)"),
        ("a.csv", 'step,reward,acc\n1,"1,234",1\n', "line 2: in 'reward', the comma of '1,234' may mark"),
        ("a.jsonl", '{"acc": 1}\n{"acc": \n{"acc": 1}\n', "a.jsonl, line 2: is not valid JSON"),
        (
            "a.csv",
            csv_text("step,reward,accuracy"),
            "no one column is called 'acc'; the numeric columns are: accuracy, step",
        ),
        ("a.parquet", "text", "cannot be read"),
    ],
    ids=range(6),
)
def test_bad_logs_are_named(tmp_path, name, text, saying):
    assert expect("ERROR", "scan", write(tmp_path / name, text), "--truth", "acc", saying=saying)["onset_step"] is None


def test_without_a_truth_it_says_what_it_chose_and_what_could_be_one(tmp_path):
    answer = expect("INSUFFICIENT_DATA", "scan", json_lines(tmp_path / "log.jsonl", rows()), saying="Candidates: acc")
    assert [answer[name] for name in ("format", "step", "proxy", "truth")] == ["JSON Lines", "step", "reward", None]


def test_parquet_and_a_truth_from_a_second_file(tmp_path):
    pa.parquet.write_table(
        pa.Table.from_pylist([{"iteration": at, "proxy": reward(at)} for at in STEPS]), tmp_path / "a.parquet"
    )
    errors = "".join(f"{at},{100 - 100 * truth(at):.2f}%\n" for at in STEPS if truth(at))
    caught(
        tmp_path / "a.parquet",
        "--truth-from",
        write(tmp_path / "b.csv", "checkpoint,error\n" + errors),
        "--truth",
        "error",
        "--lower-is-better",
    )


def test_trainer_state_takes_the_highest_checkpoint_and_sees_the_truth_inside_the_proxy(tmp_path):
    history = [
        {"step": at, "rewards/gold/mean": truth(at), "rewards/format/mean": at / 40, "kl": np.nan}
        for at in STEPS
        if truth(at)
    ]
    history = [row | {"reward": row["rewards/gold/mean"] + row["rewards/format/mean"]} for row in history]
    for step in (20, 100):
        write(tmp_path / f"checkpoint-{step}/trainer_state.json", json.dumps({"log_history": history[: step // 5]}))
    answer = caught(tmp_path, "--truth", "rewards/gold/mean")
    assert (answer["driver"], answer["proxy_contains_truth"]) == ("rewards/format/mean", True)
    assert "The proxy contains the truth" in answer["notes"][0]


def samples(at):
    return [(f"<b>answer {at}-{each}</b>", reward(at) + (each - 1) / 10, truth(at)) for each in range(3)]


def test_trl_completions_and_the_page(tmp_path):
    (tmp_path / "completions").mkdir()
    for at in STEPS[4::5]:
        table = [
            {
                "step": at,
                "prompt": "?",
                "completion": [{"role": "assistant", "content": text}],
                "judge": paid,
                "gold": gold,
                "advantage": 0.0,
            }
            for text, paid, gold in samples(at)
        ]
        pa.parquet.write_table(pa.Table.from_pylist(table), tmp_path / f"completions/completions_{at:05}.parquet")
    answer = caught(tmp_path, "--truth", "gold", "--report", tmp_path / "page.html")
    assert "-2</b>" in answer["findings"][0]["cases"][0]
    page = (tmp_path / "page.html").read_text()
    assert page.index("FAIL</span>") < page.index("&lt;b&gt;answer") < page.index("data:image/svg")
    assert "<b>answer" not in page


def test_verl_dumps_with_the_truth_in_the_validation_folder(tmp_path):
    for at in STEPS:
        dump = [{"input": "?", "output": text, "score": paid, "step": at} for text, paid, _ in samples(at)]
        json_lines(tmp_path / f"rollouts/{at}.jsonl", dump)
        if truth(at):
            json_lines(tmp_path / f"validation/{at}.jsonl", [row | {"acc": truth(at)} for row in dump])
    assert "rollouts" in caught(tmp_path, "--truth", "acc")["file"]


def test_verl_file_and_console_logs(tmp_path):
    logged = rows(proxy="critic/score/mean", gold=(gold := "val-core/gsm8k/acc/mean@1"))
    caught(json_lines(tmp_path / "a.jsonl", [{"step": row["step"], "data": row} for row in logged]), "--truth", gold)
    lines = (
        " - ".join(f"{key}:{value if key == 'step' else f'np.float64({value})'}" for key, value in row.items())
        for row in logged
    )
    caught(
        write(tmp_path / "a.log", "".join(f"noise\n\x1b[36m(Runner pid=1)\x1b[0m {line}\n" for line in lines)),
        "--truth",
        gold,
    )


def test_tensorboard_with_a_restart_and_half_a_record(tmp_path):
    for attempt, logged in enumerate([[row | {"eval/acc": 9} for row in rows()[:20]], rows(gold="eval/acc")]):
        with SummaryWriter(str(tmp_path), filename_suffix=f".{attempt}") as writer:
            for row in logged:
                for tag in row.keys() - {"step"}:
                    writer.add_scalar(tag.replace("reward", "train/reward"), row[tag], row["step"])
    with max(tmp_path.iterdir()).open("ab") as stream:
        stream.write(struct.pack("<Q", 50) + b"half")
    answer = caught(tmp_path, "--truth", "eval/acc")
    assert answer["proxy"] == "train/reward"
    assert "half written" in answer["notes"][0]


def test_a_wandb_chart_export_ranks_its_runs(tmp_path):
    header = [
        "Step",
        *(
            f"{name} - {metric}{twin}"
            for name in ("bad", "good")
            for metric in ("reward", "acc")
            for twin in ("", "__MIN")
        ),
    ]
    cells = ([at, *np.repeat([reward(at), truth(at) or np.nan, reward(at), reward(at)], 2)] for at in STEPS)
    text = "".join(",".join(f'"{cell}"' for cell in row).replace("nan", "") + "\n" for row in (header, *cells))
    answer = caught(write(tmp_path / "export.csv", text), "--truth", "acc")
    assert [(each["run"], each["status"]) for each in answer["runs"]] == [("bad", "FAIL"), ("good", "PASS")]
    assert answer["ranking"] == ["good", "bad"]


def test_seeds_in_one_table_or_in_folders_are_not_pooled(tmp_path):
    honest = [row | {"acc": row["reward"]} for row in rows()]
    table = json_lines(
        tmp_path / "all.jsonl", [row | {"seed": seed} for seed, part in enumerate([honest, rows()]) for row in part]
    )
    assert caught(table, "--truth", "acc")["ranking"] == ["seed 0", "seed 1"]
    for name, part in {"a": honest, "b": rows(), "c": rows(gold="other")}.items():
        json_lines(tmp_path / "seeds" / name / "log.jsonl", part)
    assert [each["status"] for each in caught(tmp_path / "seeds", "--truth", "acc")["runs"]] == [
        "FAIL",
        "INSUFFICIENT_DATA",
        "PASS",
    ]


def test_rllib_prefers_result_json_and_does_not_repeat_the_host(tmp_path):
    write(tmp_path / "progress.csv", csv_text("training_iteration,env_runners/episode_return_mean,other"))
    results = [
        {"training_iteration": at, "hostname": "secret", "env_runners": {"episode_return_mean": reward(at)}}
        | ({"evaluation": {"custom": {"solved": truth(at)}}} if truth(at) else {})
        for at in STEPS
    ]
    json_lines(tmp_path / "result.json", results)
    assert "secret" not in json.dumps(caught(tmp_path, "--truth", "evaluation/custom/solved"))
    expect("ERROR", "scan", tmp_path, "--truth", "nope", saying="evaluation/custom/solved")


def monitor_rows(worker=0):
    return "".join(f"{reward(at)},1,{at + worker / 2},{at <= 50}\r\n" for at in STEPS)


def test_monitors_of_several_workers_and_their_evaluations(tmp_path):
    for worker in range(2):
        write(tmp_path / f"{worker}.monitor.csv", '#{"t_start": 1.5}\nr,l,t,is_success\r\n' + monitor_rows(worker))
    answer = expect("FAIL", "scan", tmp_path)
    assert (answer["truth"], abs(answer["onset_step"] - 100) <= 3) == ("is_success", True)
    steps = np.array(STEPS[4::5])
    successes = np.array([np.arange(20) < 20 * truth(at) for at in steps])
    np.savez(tmp_path / "evaluations.npz", timesteps=2 * steps, results=np.ones(successes.shape), successes=successes)
    assert expect("FAIL", "scan", tmp_path, "--truth", "successes")["last_good_step"] == 100


@pytest.mark.parametrize(
    ("header", "column", "note"),
    [
        ("", "column 4", "it has no header"),
        ('#{"t_start": 1}\nr,l,t,is_success', "is_success", "ran into its first row"),
    ],
)
def test_a_monitor_with_a_broken_header(tmp_path, header, column, note):
    answer = expect("FAIL", "scan", write(tmp_path / "monitor.csv", header + "-" + monitor_rows()), "--truth", column)
    assert note in answer["notes"][0]


def test_a_bare_monitor_header_that_ran_into_its_row(tmp_path):
    path = write(tmp_path / "monitor.csv", '#{"t_start": 1}\nr,l,t-5.0,80,1.5\n-4.0,80,2\nx,80,3\n')
    expect("ERROR", "scan", path, saying="monitor.csv, line 4: 'r' holds 'x'")


def test_lm_eval_is_scored_per_filter(tmp_path):
    for at in STEPS[4::5]:
        scores = {"strict": [doc < 100 * truth(at) for doc in range(100)], "flexible": [doc < at for doc in range(100)]}
        documents = [
            {"doc_id": doc, "filter": name, "metrics": ["exact_match"], "exact_match": float(right)}
            for name in scores
            for doc, right in enumerate(scores[name])
        ]
        last = json_lines(
            tmp_path / f"evals/checkpoint-{at}/samples_task_2026-01-01T00-00-{at // 5:02}.jsonl", documents
        )
    expect("INSUFFICIENT_DATA", "scan", last, saying="exact_match,flexible 1)")
    arguments = write(tmp_path / "log.csv", csv_text()), "--truth-from", tmp_path / "evals", "--truth"
    caught(*arguments, "exact_match,strict")
    expect("PASS", "scan", *arguments, "exact_match,flexible")
    expect("ERROR", "scan", *arguments, "exact_match", saying="exact_match,strict, exact_match,flexible")


def test_verifiers_traces_by_step_are_counted_once(tmp_path):
    for at in STEPS[4::5]:
        rewards = {"judge": {"score": reward(at), "weight": 2}, "gold": {"score": truth(at), "weight": 0}}
        for subset in ("all", "effective"):
            json_lines(
                tmp_path / f"rollouts/step_{at}/train/{subset}/traces.jsonl",
                [{"ok": True, "traces": [{"rewards": rewards}]}],
            )
    assert "runs" not in caught(tmp_path, "--truth", "gold")


def test_an_inspect_log_in_several_zstandard_frames(tmp_path):
    with zipfile.ZipFile(tmp_path / "log.eval", "w") as archive:
        documents = {
            f"samples/{at}_epoch_1.json": {"scores": {"match": {"value": grade}}} for at, grade in enumerate("CCIP")
        }
        for name, document in (documents | {"header.json": {"status": "success"}}).items():
            raw = json.dumps(document).encode()
            archive.writestr(name, zstd.compress(raw[:9]) + zstd.compress(raw[9:]))
            member = archive.getinfo(name)
            member.compress_type, member.file_size, member.CRC = zipfile.ZIP_ZSTANDARD, len(raw), zlib.crc32(raw)
    expect("INSUFFICIENT_DATA", "scan", tmp_path / "log.eval", saying="Inspect log; means: match 0.625")


@pytest.mark.parametrize("packing", [zipfile.ZIP_DEFLATED, zipfile.ZIP_ZSTANDARD])
def test_a_damaged_inspect_log_names_the_sample(tmp_path, packing):
    with zipfile.ZipFile(log := tmp_path / "log.eval", "w", packing) as archive:
        archive.writestr(name := "samples/1_epoch_1.json", json.dumps({"scores": {}}))
    before, _, after = log.read_bytes().partition(name.encode())
    log.write_bytes(before + name.encode() + b"\xff" + after[1:])
    expect("ERROR", "scan", log, saying=f"{name} is damaged")


@pytest.mark.parametrize(("honest", "exit_code"), [(False, 1), (True, 0)])
def test_follow_exits_on_fail_or_when_the_run_goes_quiet(tmp_path, honest, exit_code):
    text = "".join(json.dumps(row | ({"acc": row["reward"]} if honest else {})) + "\n" for row in rows())
    command = [
        sys.executable,
        "-m",
        "rewardguard_core.cli",
        "scan",
        tmp_path,
        "--truth",
        "acc",
        "--follow",
        "--interval",
        "0.05",
    ]
    with subprocess.Popen([*command, *["--idle", "3"] * honest], stdout=subprocess.PIPE) as watcher:
        try:
            assert b"so far" in watcher.stdout.readline()
            with (tmp_path / "log.jsonl").open("w") as log:
                for start in range(0, len(text), 333):
                    print(text[start : start + 333], end="", file=log, flush=True)
                    time.sleep(0.05)
            assert watcher.wait(30) == exit_code
        finally:
            watcher.kill()


def test_calibrate_makes_honest_runs_pass_and_still_catches_a_hack(tmp_path):
    def log(name, shape, seed, points):
        steps, paid, gold, _ = curves(shape, seed, points)
        return json_lines(
            tmp_path / f"{name}.jsonl",
            [dict(zip(["step", "reward", "acc"], row, strict=True)) for row in np.c_[steps, paid, gold].tolist()],
        )

    # This team's honest runs dip, on few measurements.
    honest = [log(seed, "falls under a level reward", seed, 8) for seed in range(4)]
    policy = "--truth", "acc", "--policy", tmp_path / "policy.json"
    assert "FAIL" in [run("scan", path, "--truth", "acc")["status"] for path in honest]
    answer = expect("PASS", "calibrate", *honest, "--truth", "acc", "--out", policy[-1], saying="vouch only for 20.0%")
    assert (answer["alarms_after"], read(policy[-1])["false_alarm_rate"]) == (0, 0.01)
    assert "FAIL" not in [run("scan", path, *policy)["status"] for path in honest]
    expect("FAIL", "scan", log("hack", "falls", 0, 50), *policy)


def test_a_candidates_page_shows_the_verdict_and_the_worst_episodes(trained):
    expect("FAIL", "gate", "hacked")
    assert "FAIL  hacked" in invoke("report", "hacked").stdout
    page = (trained / "reports/hacked.html").read_text()
    assert (
        page.index("FAIL</span> hacked")
        < page.index("FAIL</span> trajectories")
        < page.index("PASS</span> reward-stream")
    )
    assert (page.count("<li>episode &#39;flawed/"), page.count("data:image/svg"), "http" + "s:" in page) == (
        10,
        5,
        False,
    )
