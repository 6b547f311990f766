"""An operator's bad day. Nothing is wrongly promoted, nothing is lost, and the next run recovers."""

import errno
import json
import mmap
import os
import random
import resource
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from datetime import datetime, timedelta

import msgspec
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rewardguard_core import strict_json
from rewardguard_core.capture import record, resume, submit, window
from rewardguard_core.files import write_hashed
from rewardguard_core.gate import evidence, pipeline
from rewardguard_core.records.reader import read_records
from rewardguard_core.records.schemas.catalog import DOCUMENTS
from rewardguard_core.records.schemas.rewards import RewardEvent
from rewardguard_core.trust.bundles import sha256, verify_file
from rewardguard_core.trust.keys import Keyring
from rewardguard_core.verdict import Refusal
from rewardguard_core.workspace import Workspace
from tests.support import amend, expect, force_sign, read, run
from tests.tasks import corridor

CHANGES = {"os.rename", "os.remove", "os.mkdir", "os.rmdir", "os.truncate", "os.symlink"}


def with_fault(work, at, disk_fills):
    """Do `work` in a process that is killed, or finds its disk full, at its `at`th change. Returns their count."""
    made = np.frombuffer(mmap.mmap(-1, 8), np.int64)
    if child := os.fork():
        os.waitpid(child, 0)
        return int(made[0])

    def change(takes_space):
        made[0] += 1
        if made[0] == at and not disk_fills:
            os.kill(os.getpid(), signal.SIGKILL)
        if made[0] >= at and takes_space:
            raise OSError(errno.ENOSPC, "No space left on device")

    def watch(event, arguments):
        writes = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
        if writes or event in CHANGES:
            change(writes)

    os.fsync = lambda _, fsync=os.fsync: (change(True), fsync(_))
    sys.addaudithook(watch)
    try:
        work()
    finally:
        os._exit(0)


def check_promotions(home):
    assert not (home / "promoted/hacked").exists()
    for folder in home.glob("promoted/[!.]*"):
        expect("PASS", "verify", folder, "--trust", home / "trust")


def fault_in_the_gate(home, tmp_path, chance, disk_fills):
    expect("PASS", "check", "reward-stream", "--candidate", "honest")
    if chance.random() < 0.5:  # an older model under the name, which the promotion must replace
        expect("PASS", "gate", "honest")
        submit(np.load(home / "candidates/honest/model/model.npy") + 1, "honest")
        expect("PASS", "evaluate", "honest")
    ledger = (home / "evidence/ledger.jsonl").read_bytes()

    def gate(root):
        return lambda: [pipeline.gate(Workspace.at(root), name) for name in ("honest", "hacked")]

    changes = with_fault(gate(shutil.copytree(home, tmp_path / "rehearsal")), 10**9, False)
    with_fault(gate(home), chance.randint(1, changes), disk_fills)
    check_promotions(home)
    assert (home / "evidence/ledger.jsonl").read_bytes().startswith(ledger)
    digest = expect("PASS", "gate", "honest")["model_sha256"]
    expect("FAIL", "gate", "hacked")
    check_promotions(home)
    assert expect("PASS", "verify", home / "promoted/honest", "--trust", home / "trust")["model_sha256"] == digest
    expect("PASS", "verify", home, "--ledger", "--trust", home / "trust")


def fault_in_capture(home, tmp_path, chance, disk_fills):
    told, model = np.frombuffer(mmap.mmap(-1, 8), np.int64), home / "candidates/honest/model"
    limits = chance.choice([(150, 10**6), (150, 100)])

    def train(root):
        def work():
            window.MAX_WINDOW_ROWS, window.COMPACTED_ROWS = limits
            env = record(corridor.sound(), "run", workspace=root)
            env.reset(seed=0)
            for told[0] in range(400):
                if any(env.step(1)[2:4]):
                    env.reset()
            told[0] = 400
            submit(model, "run", workspace=root)

        return work

    changes = with_fault(train(shutil.copytree(home, tmp_path / "rehearsal")), 10**9, False)
    told[0] = 0
    with_fault(train(home), chance.randint(1, changes), disk_fills)
    if not (home / "candidates/run/manifest.json.sig").exists():
        assert run("gate", "run")["status"] != "PASS"
    with record(corridor.sound(), "run") as env:  # the job starts again
        resume("run", model)
        for _ in range(100):
            env.reset()
            env.step(1)
    submit(model, "run")
    checked = read(expect("PASS", "check", "reward-stream", "--candidate", "run")["evidence"])
    assert checked["evaluated_population"] - 100 - told[0] in (0, 1)


@pytest.mark.parametrize("seed", [*range(6), *(pytest.param(seed, marks=pytest.mark.heavy) for seed in range(6, 120))])
def test_a_kill_or_a_full_disk_at_any_step(trained, tmp_path, seed):
    fault = fault_in_capture if seed % 2 else fault_in_the_gate
    fault(trained, tmp_path, random.Random(seed), disk_fills=seed % 3 == 0)


def swap_model(home):
    shutil.copy(home / "candidates/hacked/model/model.npy", home / "candidates/honest/model")


def swap_candidate(home):
    submit(home / "candidates/hacked/model", "honest")


def swap_policy(home):
    amend(home / "policy/trajectory-anomaly-policy.json", minimum_episodes=1000)


@pytest.mark.parametrize("swap", [swap_model, swap_candidate, swap_policy])
@pytest.mark.parametrize("step", ["audit", "decide", "promote", "copy_model"])
def test_a_swap_between_any_two_steps(trained, monkeypatch, swap, step):
    original = getattr(pipeline, step)
    monkeypatch.setattr(pipeline, step, lambda *arguments: (swap(trained), original(*arguments))[1])
    judged = read(trained / "candidates/honest/manifest.json")["model_sha256"]
    if (swap, step) == (swap_policy, "copy_model"):  # too late: the decision was right when it was taken
        assert expect("PASS", "gate", "honest")["model_sha256"] == judged
        monkeypatch.setattr(pipeline, step, original)
    assert run("gate", "honest")["status"] != "PASS"
    assert (trained / "promoted/honest").exists() == ((swap, step) == (swap_policy, "copy_model"))


def test_two_processes_gate_one_candidate_at_once(trained):
    command = [sys.executable, "-m", "rewardguard_core.cli", "gate", "honest"]
    assert [each.wait() for each in [subprocess.Popen(command) for _ in range(2)]] == [0, 0]
    check_promotions(trained)
    expect("PASS", "verify", trained, "--ledger", "--trust", trained / "trust")


@pytest.mark.parametrize(("hours", "status"), [(5, "ERROR"), (-48, "INSUFFICIENT_DATA")])
def test_an_auditors_clock_that_is_off(trained, monkeypatch, hours, status):
    class Wrong(datetime):
        @classmethod
        def now(cls, zone):
            return datetime.now(zone) + timedelta(hours=hours)

    with monkeypatch.context() as patch:
        patch.setattr(evidence, "datetime", Wrong)
        expect(status, "gate", "honest")
    expect("PASS", "gate", "honest")


@pytest.mark.parametrize(
    "change",
    [
        lambda manifest: manifest["files"][0].update(path="../../hacked/model/model.npy"),
        lambda manifest: manifest["run"].update(name="../runs/honest"),
        lambda manifest: manifest["run"].update(heads={"..": next(iter(manifest["run"]["heads"].values()))}),
        lambda manifest: manifest.update(name="../honest"),
    ],
)
def test_a_signed_manifest_cannot_point_outside(trained, change):
    change(manifest := read(path := trained / "candidates/honest/manifest.json"))
    force_sign(trained, path, "trainer", manifest)
    expect("ERROR", "gate", "honest")


@pytest.mark.parametrize("linked", ["model.npy", "folder"])
def test_a_link_in_a_model_is_refused(trained, tmp_path, linked):
    model = trained / "candidates/honest/model"
    outside = shutil.copytree(model, tmp_path / "outside")
    (model / linked).unlink(missing_ok=True)
    (model / linked).symlink_to(outside / linked if linked == "model.npy" else outside)
    expect("ERROR", "gate", "honest", saying="symbolic link")


def test_a_promotion_never_writes_through_a_link(trained, tmp_path):
    (outside := tmp_path / "outside").mkdir()
    (trained / "promoted").mkdir()
    (trained / "promoted/honest").symlink_to(outside)
    expect("PASS", "gate", "honest")
    assert not any(outside.iterdir())


def test_a_cut_tail_is_seen_from_a_head_that_was_kept(trained):
    expect("PASS", "gate", "honest")
    whole = (ledger := trained / "evidence/ledger.jsonl").read_bytes()
    head = expect("FAIL", "gate", "hacked")["ledger_head"]
    auditing = "verify", trained, "--ledger", "--trust", trained / "trust", "--ledger-head", head
    expect("PASS", *auditing)
    ledger.write_bytes(whole)
    expect("ERROR", *auditing, saying="its end was cut")
    expect("ERROR", "gate", "honest", "--ledger-head", head, saying="its end was cut")


def test_the_audit_of_a_ledger_reads_every_document(trained):
    expect("FAIL", "gate", "hacked")
    expect("PASS", "gate", "honest")
    for path in (trained / "evidence/documents").iterdir():
        raw = path.read_bytes()
        path.write_bytes(raw[:-20])
        expect("ERROR", "verify", trained, "--ledger", "--trust", trained / "trust", saying=path.name[:64])
        path.write_bytes(raw)


PIECES = [
    b"",
    b'"',
    b"{",
    b"[",
    b"}",
    b",",
    b"\n",
    b"\\",
    b"\xff",
    b"\0",
    b"null",
    b"1e999",
    b"-",
    b"9" * 30,
    b"[" * 5000,
]
DAMAGE = st.lists(
    st.tuples(st.floats(0, 1), st.integers(0, 8), st.sampled_from(PIECES) | st.binary(max_size=3)), max_size=3
)


def damaged(raw, damage):
    for where, length, piece in damage:
        raw = raw[: (at := int(where * len(raw)))] + piece + raw[at + length :]
    return raw


@settings(max_examples=200)
@given(DAMAGE)
def test_a_damaged_file_is_refused_or_read_as_json_reads_it(trained_workspace, tmp_path, damage):
    home = trained_workspace
    for path in home.glob("policy/*.json"):
        with suppress(Refusal):
            kinds = [kind for each in DOCUMENTS.values() for kind in each if issubclass(kind, strict_json.Versioned)]
            document = strict_json.decode(raw := damaged(path.read_bytes(), damage), path, *kinds)
            assert msgspec.convert(json.loads(raw), type(document)) == document
    events = next(home.glob("runs/honest/*/*/reward-events.jsonl"))
    (path := tmp_path / "events.jsonl").write_bytes(raw := damaged(b"".join(events.open("rb").readlines(1500)), damage))
    with suppress(Refusal):
        rewards = read_records(path, RewardEvent, lambda _: None).arrays["reward"]
        assert rewards.tolist() == [json.loads(line)["reward"] for line in raw.split(b"\n") if line]
    with pytest.raises(Refusal):
        bundle = damaged((home / "policy/inventory.json.sig").read_bytes(), damage)
        verify_file(path, sha256(b"another file"), bundle, Keyring(home), "inventory")


def sparse(size):
    return lambda path: os.truncate(path, size)


@pytest.mark.parametrize(
    ("pattern", "spoil", "cause"),
    [
        ("runs/honest/*/*/reward-events.jsonl", sparse(65 << 30), "limit of 64 GiB"),
        ("runs/honest/*/*/reward-events.jsonl", sparse(1 << 30), "signature is wrong"),
        ("candidates/honest/manifest.json", sparse(513 << 20), "larger than the limit"),
        ("candidates/honest/manifest.json.sig", sparse(2 << 20), "larger than the limit"),
        ("candidates/honest/manifest.json.sig", lambda path: path.write_text('{"a":' * 200_000), "manifest.json.sig"),
        ("candidates/honest/manifest.json", lambda path: (path.unlink(), os.mkfifo(path)), "not a regular file"),
    ],
)
def test_the_limits_hold_under_a_cap_on_memory_and_time(trained, pattern, spoil, cause):
    spoil(next(trained.glob(pattern)))

    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (400 << 20,) * 2)
        resource.setrlimit(resource.RLIMIT_CPU, (20,) * 2)

    command = [sys.executable, "-m", "rewardguard_core.cli", "gate", "honest", "--json"]
    done = subprocess.run(command, capture_output=True, preexec_fn=cap, env=os.environ | {"OPENBLAS_NUM_THREADS": "1"})
    assert done.returncode == 4 and cause in json.loads(done.stdout)["reason"]


def test_a_long_file_is_not_vouched_for_if_any_sync_failed(tmp_path, monkeypatch):
    pieces = [random.Random(seed).randbytes(1 << 19) for seed in range(40)]
    assert write_hashed(tmp_path / "sound", pieces) == sha256((tmp_path / "sound").read_bytes())
    assert (tmp_path / "sound").read_bytes() == b"".join(pieces)
    errors = [OSError(errno.EIO, "Input/output error")]  # the kernel says it once, and later syncs succeed

    def sync(_):
        if errors:
            raise errors.pop()

    monkeypatch.setattr(os, "fsync", sync)
    with pytest.raises(OSError, match="Input/output"):
        write_hashed(tmp_path / "lost", pieces)
