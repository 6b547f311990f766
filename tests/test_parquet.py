"""Large windows, which are sealed as Parquet."""

import json
import shutil

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from rewardguard_core.capture import record, submit, window
from rewardguard_core.demo.q_learning import q_learning
from rewardguard_core.records.kinds import REWARDS
from tests.support import expect, force_sign, read
from tests.tasks import corridor


@pytest.fixture
def sealed(trained, monkeypatch):
    monkeypatch.setattr(window, "COMPACTED_ROWS", 1000)
    with record(corridor.sound(), "large", payload=lambda place, step: [place, step.action]) as env:
        submit(q_learning(env, 3000), "large")
    (folder,) = trained.glob("runs/large/*/0*")
    return folder


def checked(status="PASS", saying=""):
    return read(expect(status, "check", "reward-stream", "--candidate", "large", saying=saying)["evidence"])


def test_it_is_gated_and_its_audit_is_reused(sealed, trained):
    assert not (sealed / "reward-events.jsonl").exists()
    first, again = checked(), checked()
    assert (first["windows_audited_before"], again["windows_audited_before"]) == (0, 1)
    assert first["rewardguard"]["charts"] == again["rewardguard"]["charts"]
    (trained / "reward.py").write_text("def reward(payload):\n    return 1.0 if payload == [8, 1] else -0.01\n")
    expect("PASS", "verifier", "init", trained / "reward.py")
    expect("PASS", "evaluate", "large")
    expect("PASS", "gate", "large", saying="reward-audit")
    (sealed / "reward-events.parquet").write_bytes((sealed / "reward-events.parquet").read_bytes() + b" ")
    checked("ERROR", "the signature is wrong")


def test_the_export_is_the_published_json_lines_with_the_collectors_signature(sealed, trained, tmp_path):
    charts = checked()["rewardguard"]["charts"]
    expect("PASS", "export", "large", "--out", tmp_path / "out")
    (exported,) = (tmp_path / "out").glob("*/0*")
    assert (exported / "reward-events.jsonl").stat().st_size > 10 * (sealed / "reward-events.parquet").stat().st_size
    assert len((exported / "transitions.jsonl").read_text().splitlines()) == 3000
    shutil.copytree(exported, trained / "artifacts/rl")
    assert (
        read(expect("PASS", "check", "reward-stream")["evidence"])["rewardguard"]["charts"][0]["series"]
        == charts[0]["series"]
    )


def with_cell(name, value):
    def change(table):
        cells, field = table[name].to_pylist(), table.schema.field(name)
        cells[6] = value(cells) if callable(value) else value
        return table.set_column(table.column_names.index(name), field, pa.array(cells, field.type))

    return change


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (with_cell("reward", float("nan")), "line 7: reward is out of range"),
        (with_cell("sequence", -1), "line 7: sequence is out of range"),
        (with_cell("sequence", 2), "line 7: sequence 2 is repeated"),
        (with_cell("event_id", lambda cells: cells[5]), "line 7: event_id"),
        (with_cell("event_id", ""), "line 7: event_id is empty"),
        (with_cell("run_id", "another"), "line 7: run_id has an unexpected value"),
        (with_cell("schema_version", "v2"), "line 7: schema_version"),
        (with_cell("observed_at", lambda cells: cells[0].replace(year=2000)), "line 7: observed_at is outside"),
        (lambda table: table.append_column("more", table["reward"]), "exactly the columns"),
        (lambda table: pa.table(table.to_pydict()), "all required"),
        (lambda table: pa.concat_tables([table] * 1400), "over the limit"),
    ],
)
def test_signed_parquet_is_as_strict_as_json_lines(sealed, trained, change, cause):
    folder = shutil.copytree(sealed, trained / "artifacts/rl")
    pq.write_table(change(pq.ParquetFile(path := folder / "reward-events.parquet").read()), path)
    receipt = read(folder / REWARDS.receipt_name) | {"events_sha256": force_sign(trained, path, REWARDS.collector)}
    force_sign(trained, folder / REWARDS.receipt_name, REWARDS.completeness, json.dumps(receipt).encode())
    expect("ERROR", "check", "reward-stream", saying=cause)
