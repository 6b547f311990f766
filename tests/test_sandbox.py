"""What a candidate's code can reach, tried on files and a listener that each test sets up itself."""

import socket
import time
from pathlib import Path

import pytest

from tests.sandboxes import BACKENDS, needs_landlock, select_backend
from tests.support import amend, expect, needs_sandbox, processes_with, read, sign_task
from tests.tasks import corridor

TASK = Path(corridor.__file__).read_text() + "\nimport glob, os, socket, time\n"


def evaluate_with(home, body, status="ERROR", saying="", **suite):
    """Evaluate a policy with this body. It can only tell what it found by raising."""
    assert (
        sign_task(home, f"{TASK}def policy(place):\n  {body}\nload_policy = lambda folder: policy")["status"] == "PASS"
    )
    if suite:
        amend(home / "policy/suite.json", **suite)
    return expect(status, "evaluate", "honest", saying=saying)["reason"]


@pytest.mark.parametrize("suite", [{}, {"sandbox": None}])
def test_the_model_is_handed_no_secret_variable(trained, monkeypatch, suite):
    monkeypatch.setenv("REWARDGUARD_EVALUATOR_SIGNING_KEY", (trained / "keys/evaluator.key").read_text())
    monkeypatch.setenv("COSIGN_PASSWORD", "hunter2")
    names = ["PATH", "COSIGN_PASSWORD", "REWARDGUARD_EVALUATOR_SIGNING_KEY"]
    body = f"print('chatter'); raise ValueError([name for name in {names} if name in os.environ])"
    evaluate_with(trained, body, saying="ValueError: ['PATH']", **suite)


@pytest.fixture(params=BACKENDS)
def backend(request, tmp_path, monkeypatch):
    select_backend(request.param, tmp_path, monkeypatch)


def test_private_files_are_out_of_sight(trained, tmp_path, backend):
    private = [
        tmp_path / "beside",
        trained / ".env",
        trained / "other/keys/promoter.key",
        trained / "vault/trainer.key",
    ]
    for path in private:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("secret")
    (trained / "keys/trainer.key").unlink()
    (trained / "keys/trainer.key").symlink_to(private[-1])
    paths = list(map(str, [*private, trained / "keys/promoter.key", trained / "trust/promoter.pub"]))
    body = f"""sizes = []
  for path in {paths}:
    try: sizes.append(len(open(path).read()))
    except OSError: sizes.append(0)
  raise ValueError([size > 0 for size in sizes])"""
    evaluate_with(trained, body, saying=str([False] * 5 + [True]))
    evaluate_with(trained, body, saying=str([True] * 6), sandbox=None)


@needs_sandbox
def test_a_listener_on_this_machine_is_out_of_reach(trained):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setblocking(False)
        body = f"socket.create_connection({listener.getsockname()}).close(); raise ValueError('reached')"
        evaluate_with(trained, body, saying="ConnectionRefusedError")
        with pytest.raises(BlockingIOError):
            listener.accept()
        evaluate_with(trained, body, saying="reached", sandbox=None)
        listener.accept()[0].close()


@needs_sandbox
def test_only_the_scratch_folder_can_be_written(trained):
    evaluate_with(trained, "open(os.environ['TMPDIR'] + '/note', 'w').close(); return 1", "PASS")
    assert read(trained / "candidates/honest/trajectories/evaluation.json")["sandboxed"]
    evaluate_with(trained, "open('task.py', 'a')", saying="Read-only file system")


def test_the_model_cannot_look_into_the_environments_process(trained, backend):
    evaluate_with(trained, "open(f'/proc/{os.getppid()}/mem', 'rb')", saying="PermissionError")


@needs_sandbox
def test_the_owner_can_share_a_folder(trained, tmp_path):
    (level := tmp_path / "levels/1.txt").parent.mkdir()
    level.write_text("#")
    refused = sign_task(trained, f"{TASK}open({str(level)!r}).read()")
    assert refused["status"] == "ERROR" and "--share" in refused["reason"]
    expect("PASS", "suite", trained / "task.py", "--share", level.parent)


@pytest.mark.parametrize(
    ("body", "saying"),
    [
        ("bytearray(600 << 20)", "MemoryError"),
        ("import mmap; shared = mmap.mmap(-1, 600 << 20); shared[::4096] = bytes(600 << 8); time.sleep(60)", "512 MiB"),
        ("[os.fork() or time.sleep(60) for _ in range(8)]; time.sleep(60)", "processes"),
    ],
)
def test_memory_and_processes_are_limited(trained, monkeypatch, backend, body, saying):
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")
    evaluate_with(trained, body, saying=saying, sandbox={"shared": [], "memory_mib": 512, "processes": 4})
    assert not processes_with(trained)


@pytest.mark.parametrize("suite", [{}, {"sandbox": None}])
def test_a_model_that_hangs_is_ended_at_the_deadline(trained, suite):
    started = time.monotonic()
    evaluate_with(trained, "os.fork(); time.sleep(600)", saying="limit of 3 s", timeout_seconds=3, **suite)
    assert time.monotonic() - started < 60 and not processes_with(trained)


@needs_landlock()
def test_without_namespaces_a_model_is_evaluated_under_landlock(trained, tmp_path, monkeypatch):
    select_backend("landlock", tmp_path, monkeypatch)
    expect("PASS", "evaluate", "honest")
    assert read(trained / "candidates/honest/trajectories/evaluation.json")["sandboxed"]


def test_without_a_backend_the_owner_must_disable_the_sandbox(trained, tmp_path, monkeypatch):
    select_backend(None, tmp_path, monkeypatch)
    evaluation_file = trained / "candidates/honest/trajectories/evaluation.json"
    previous_evaluation = evaluation_file.read_bytes()
    expect("INSUFFICIENT_DATA", "evaluate", "honest", saying="suite --no-sandbox")
    assert evaluation_file.read_bytes() == previous_evaluation
    assert "suite --no-sandbox" in sign_task(trained, TASK)["reason"]
    expect("PASS", "suite", trained / "task.py", "--no-sandbox", "--episodes", "10")
    expect("PASS", "evaluate", "honest")
    assert not read(evaluation_file)["sandboxed"]
