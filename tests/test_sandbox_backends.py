"""Backend selection, the Landlock backend on each ABI, and the lifetime of workers."""

import os
import re
import secrets
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

from rewardguard_core.demo import story
from rewardguard_core.runners.child import Child, NoSandbox, detect_sandbox
from rewardguard_core.runners.messages import Potentials, PotentialsJob
from rewardguard_core.runners.probing import getting_ready
from rewardguard_core.runners.rehearsal import own_potentials
from rewardguard_core.runners.sandbox.supervision import KILL_TIMEOUT_SECONDS
from rewardguard_core.verdict import Refusal
from rewardguard_core.workspace import Workspace
from tests.sandboxes import BACKENDS, list_landlock_versions, needs_landlock, run_source, select_backend
from tests.support import expect, needs_sandbox, processes_with, read


@pytest.fixture
def child(tmp_path):
    root = tmp_path / "workspace"
    (root / "policy").mkdir(parents=True)
    return Child(Workspace.at(root), root, 120)


ATTEMPTS = """
import multiprocessing, os, resource, shutil, socket

def use_scratch_directory():
    shutil.copy2("data.txt", os.environ["TMPDIR"])

attempts = dict(
    read=lambda: open("data.txt").read(),
    scratch=use_scratch_directory,
    lock=multiprocessing.Lock,
    pipe=multiprocessing.Pipe,
    name_thread=lambda: open("/proc/thread-self/comm", "w"),
    write=lambda: open("data.txt", "a"),
    create=lambda: open("new.txt", "w"),
    remove=lambda: os.remove("data.txt"),
    truncate=lambda: os.truncate("data.txt", 0),
    open_truncating=lambda: os.open("data.txt", os.O_RDONLY | os.O_TRUNC),
    environ=lambda: open("/proc/{pid}/environ").read(),
    memory=lambda: open("/proc/{pid}/mem"),
    signal=lambda: os.kill({pid}, 0),
    signal_supervisor=lambda: os.kill(os.getppid(), 0),
    limits=lambda: resource.prlimit({pid}, resource.RLIMIT_CORE),
    tcp=lambda: socket.create_connection({tcp_address}),
    udp=lambda: socket.socket(type=socket.SOCK_DGRAM).sendto(b"x", {udp_address}),
    unix_stream=lambda: socket.socket(socket.AF_UNIX).connect("stream.sock"),
    unix_datagram=lambda: socket.socketpair(type=socket.SOCK_DGRAM)[0].sendto(b"x", "datagram.sock"),
    abstract=lambda: socket.socket(socket.AF_UNIX).connect({abstract_address!r}),
)
os.chmod("data.txt", 0o777)
allowed = []
for name, attempt in attempts.items():
    try:
        attempt()
        allowed.append(name)
    except PermissionError:
        pass
result = [allowed, os.environ["TMPDIR"]]
"""


@pytest.mark.parametrize("backend", list_landlock_versions(1, 3, 4, 6, 9))
def test_landlock_denies_writes_networks_and_other_processes(child, tmp_path, monkeypatch, backend):
    select_backend(backend, tmp_path, monkeypatch)
    monkeypatch.chdir(child.folder)
    data_file = child.folder / "data.txt"
    data_file.write_text("content")
    data_file.chmod(0o600)
    with (
        socket.create_server(("127.0.0.1", 0)) as tcp_server,
        socket.socket(type=socket.SOCK_DGRAM) as udp_server,
        socket.create_server("stream.sock", family=socket.AF_UNIX),
        socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as datagram_server,
        socket.create_server("", family=socket.AF_UNIX) as abstract_server,
    ):
        udp_server.bind(("127.0.0.1", 0))
        datagram_server.bind("datagram.sock")
        source = ATTEMPTS.format(
            pid=os.getpid(),
            tcp_address=tcp_server.getsockname(),
            udp_address=udp_server.getsockname(),
            abstract_address=abstract_server.getsockname(),
        )
        allowed, scratch_directory = run_source(child, source)
    assert allowed == ["read", "scratch", "lock", "pipe", "name_thread"]
    assert data_file.read_text() == "content"
    assert data_file.stat().st_mode & 0o777 == 0o600
    assert not Path(scratch_directory).exists()
    assert child.enforced.backend == "landlock"


@pytest.mark.parametrize("backend", [BACKENDS[0], *list_landlock_versions(1, 9)])
def test_a_process_pool_works_with_the_default_start_method(child, tmp_path, monkeypatch, backend):
    select_backend(backend, tmp_path, monkeypatch)
    source = "import multiprocessing\nwith multiprocessing.Pool(1) as pool: result = pool.map(abs, [-1, -2])"
    assert run_source(child, source) == [1, 2]


@pytest.fixture
def ignored_sigterm():
    """Dagster copies the SIGINT disposition to SIGTERM, and a shell starts a background job with SIGINT ignored."""
    previous_handler = signal.signal(signal.SIGTERM, signal.SIG_IGN)
    yield
    signal.signal(signal.SIGTERM, previous_handler)


@pytest.mark.usefixtures("ignored_sigterm")
def test_a_worker_does_not_inherit_an_ignored_sigterm(child):
    child.sandbox = None
    assert run_source(child, "import signal\nresult = signal.getsignal(signal.SIGTERM)") == signal.SIG_DFL


@pytest.mark.usefixtures("ignored_sigterm")
def test_an_unused_supervisor_exits_promptly_when_sigterm_is_ignored(child):
    start_time = time.monotonic()
    with getting_ready(child.workspace):
        pass
    assert time.monotonic() - start_time < KILL_TIMEOUT_SECONDS


@pytest.mark.usefixtures("ignored_sigterm")
def test_a_timeout_during_startup_is_enforced_when_sigterm_is_ignored(child):
    child.sandbox = None
    child.timeout = 0.001
    job = PotentialsJob(b"import time; time.sleep(120)", bytes(8), 1)
    start_time = time.monotonic()
    with pytest.raises(Refusal, match=r"limit of 0\.001 s"):
        list(child.run("potential_process", job, Potentials))
    assert time.monotonic() - start_time < KILL_TIMEOUT_SECONDS


LIBRARIES = """
import mujoco, torch, transformers

xml = "<mujoco><worldbody><body><freejoint/><geom size='1'/></body></worldbody></mujoco>"
model = mujoco.MjModel.from_xml_string(xml)
data = mujoco.MjData(model)
mujoco.mj_step(model, data)
loader = torch.utils.data.DataLoader(range(4), batch_size=4, num_workers=1, timeout=60)
network = transformers.GPT2LMHeadModel(transformers.GPT2Config(n_layer=1, n_head=1, n_embd=4, vocab_size=8))
result = [bool(data.qpos[2] < 0), list(network(next(iter(loader))[None]).logits.shape)]
"""


@pytest.mark.heavy
@needs_landlock(9)
@pytest.mark.skipif(not all(map(find_spec, ["mujoco", "torch", "transformers"])), reason="needs the trainers")
def test_torch_transformers_and_mujoco_work_under_landlock(child, tmp_path, monkeypatch):
    select_backend("landlock", tmp_path, monkeypatch)
    assert run_source(child, LIBRARIES) == [True, [1, 4, 8]]


@needs_sandbox
def test_a_setup_error_does_not_select_another_backend(child, tmp_path, monkeypatch):
    record = tmp_path / "site/broken-1.dist-info/direct_url.json"
    record.parent.mkdir(parents=True)
    record.write_text("{")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))
    with pytest.raises(Refusal, match="the namespaces sandbox could not be set up: JSONDecodeError") as raised:
        detect_sandbox(child.workspace)
    assert not isinstance(raised.value, NoSandbox)


def test_without_a_backend_no_user_code_runs(child, tmp_path, monkeypatch):
    select_backend(None, tmp_path, monkeypatch)
    job = PotentialsJob(b"open('executed', 'w')", bytes(8), 1)
    with pytest.raises(NoSandbox, match="suite --no-sandbox") as raised:
        list(child.run("potential_process", job, Potentials))
    assert "\n" not in str(raised.value)
    assert not (child.folder / "executed").exists()


@pytest.mark.heavy
def test_without_a_backend_the_owner_can_run_shaping_potentials(contracted, tmp_path, monkeypatch):
    select_backend(None, tmp_path, monkeypatch)
    workspace = Workspace.at(contracted)
    source = b"def potential(state): return 2 * state[0]"
    states = np.array([[1.0], [3.0]])
    with pytest.raises(NoSandbox):
        own_potentials(workspace, source, states)
    expect("PASS", "suite", contracted / read(workspace.suite)["task"], "--no-sandbox")
    assert own_potentials(workspace, source, states).tolist() == [2, 6]


@pytest.mark.heavy
def test_without_a_backend_the_demo_disables_the_sandbox_and_reports_it(tmp_path, monkeypatch):
    select_backend(None, tmp_path, monkeypatch)
    monkeypatch.setattr(story, "_STEPS", 500)
    workspace = Workspace.at(tmp_path / "demo")
    messages = []
    story.train_agents(workspace, messages.append)
    assert "This machine offers no sandbox" in messages[0]
    assert read(workspace.suite)["sandbox"] is None
    assert "honey-state" not in read(workspace.inventory)["controls"]


# The grandchild leaves the worker's session and is orphaned. It signals readiness through its process name.
DAEMONIZING_SOURCE = b"""
import ctypes, os, time
if not os.fork():
    os.setsid()
    if os.fork():
        os._exit(0)
    ctypes.CDLL(None).prctl(15, b"%s")
time.sleep(120)
"""
PARENT_PROGRAM = """
from pathlib import Path
from rewardguard_core.records.schemas.trajectories import DEFAULT_SANDBOX
from rewardguard_core.runners.child import Child
from rewardguard_core.runners.messages import Potentials, PotentialsJob
from rewardguard_core.workspace import Workspace

child = Child(Workspace.at(), Path.cwd(), 120, DEFAULT_SANDBOX if {is_sandboxed} else None)
list(child.run("potential_process", PotentialsJob({source}, bytes(8), 1), Potentials))
"""


def is_running(process_name):
    for stat_file in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            if re.search(rf"\({process_name}\) [^Z]", stat_file.read_text()):
                return True
    return False


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.mark.parametrize("signal_number", [signal.SIGKILL, pytest.param(signal.SIGTERM, marks=pytest.mark.heavy)])
@pytest.mark.parametrize(
    "backend", [*BACKENDS, pytest.param(None, marks=pytest.mark.skipif("sys.platform != 'linux'"))]
)
def test_no_descendant_survives_the_parent(child, tmp_path, monkeypatch, backend, signal_number):
    select_backend(backend, tmp_path, monkeypatch)
    temporary_directory = tmp_path / "tmp"
    temporary_directory.mkdir()
    monkeypatch.setenv("TMPDIR", str(temporary_directory))
    process_name = secrets.token_hex(7)
    program = PARENT_PROGRAM.format(is_sandboxed=bool(backend), source=DAEMONIZING_SOURCE % process_name.encode())
    with subprocess.Popen([sys.executable, "-c", program], cwd=child.folder) as parent:
        try:
            wait_until(lambda: is_running(process_name))
        finally:
            parent.send_signal(signal_number)
    wait_until(lambda: not is_running(process_name))
    wait_until(lambda: not any(temporary_directory.iterdir()))
    assert not processes_with(child.folder)


def test_a_worker_survives_the_thread_that_started_it(child):
    child.sandbox = None
    # The worker reports one batch, and then waits for a file that is created after the thread has exited.
    source = b"""import os, time
def potential(state):
    while state[0] and not os.path.exists("go"):
        time.sleep(0.2)
    return 1"""
    states = np.append(np.zeros(1 << 16), 1.0)
    reports = child.run("potential_process", PotentialsJob(source, states.tobytes(), 1), Potentials)
    thread = threading.Thread(target=next, args=[reports])
    thread.start()
    thread.join()
    (child.folder / "go").touch()
    assert [len(report.values) for report in reports] == [8]
