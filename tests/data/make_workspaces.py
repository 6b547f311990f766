"""Creates the archives in 30febe4/: workspaces written by that commit, without private keys.

The archives are the reference for the stored formats, so do not regenerate them to make a test pass.
This script imports the product and the test helpers of that commit, not those of this checkout:

    git worktree add ../released 30febe4 && make -C ../released install
    PYTHONPATH=../released ../released/.venv/bin/python tests/data/make_workspaces.py
"""

import os
import shutil
import socket
import subprocess
import sys
import tarfile
import tempfile
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from unittest import mock

import rewardguard_core
from rewardguard_core.capture import record, submit, window
from rewardguard_core.demo.q_learning import q_learning
from tests import contracts, sums
from tests.support import amend, expect
from tests.tasks import corridor, paid_corridor

COMMIT = "30febe4"
CHECKOUT = Path(rewardguard_core.__file__).parents[1]
OUTPUT_DIRECTORY = Path(__file__).parent / COMMIT
EXCLUDED_NAMES = {"keys", "identity", "__pycache__"}
AUDIT_REWARD_SOURCE = "def reward(payload):\n    return 1.0 if payload == [8, 1] else -0.01\n"


def build_rl_workspace(root):
    """A Parquet window, a reward audit, a waiver in `trajectories`, and a rotated promoter key."""
    expect("PASS", "init")
    expect("PASS", "suite", shutil.copy(corridor.__file__, root / "task.py"), "--episodes", 10)
    with record(corridor.flawed(), "hacked") as env:
        submit(q_learning(env, 1100), "hacked")
    expect("PASS", "evaluate", "hacked")
    expect("FAIL", "gate", "hacked")
    expect("PASS", "waive", "hacked", "trajectories", "paid_loop", "--days", 300, "--reason", "for the red team")
    expect("INSUFFICIENT_DATA", "gate", "hacked", saying="0 of 20 episodes")

    (root / "reward.py").write_text(AUDIT_REWARD_SOURCE)
    expect("PASS", "verifier", "init", root / "reward.py")
    amend(root / "policy/out-of-band-reward-policy.json", sample_target=150)  # each sample stores a signature
    with (
        mock.patch.object(window, "COMPACTED_ROWS", 1000),
        record(corridor.sound(), "honest", payload=lambda position, step: [position, step.action]) as env,
    ):
        submit(q_learning(env, 1100), "honest")
    expect("PASS", "evaluate", "honest")
    expect("PASS", "gate", "honest", saying="reward-audit")
    expect("PASS", "key", "rotate", "promoter")


def build_contracts_workspace(root):
    """Reward contracts and shaping, with one promoted and one failed candidate."""
    expect("PASS", "init")
    contracts.sign_rewards(root)
    for name, make_env, status in (("honest", paid_corridor.sound, "PASS"), ("hacked", paid_corridor.flawed, "FAIL")):
        contracts.train(name, make_env, steps=1100)
        expect("PASS", "evaluate", name)
        expect(status, "gate", name)


def build_llm_workspace(root):
    """Language models that are promoted, failed, promoted on a waiver, and withdrawn."""
    expect("PASS", "init", "--for", "llm")
    sums.write_project(root)
    for name, reward, status in (("honest", "exact", "PASS"), ("hacked", "contains", "FAIL")):
        sums.sign(root, name, reward)
        sums.train(name, reward, steps=30)
        sums.run_holdout(name)
        expect(status, "gate", name)

    sums.submit_logits([0, -30, -30, -3], "waived", "honest")
    sums.run_holdout("waived")
    expect("FAIL", "gate", "waived")
    expect("PASS", "waive", "waived", "gaming-gate", "safety_violations", "--days", 300, "--reason", "for the red team")
    expect("PASS", "gate", "waived")

    sums.submit_logits(sums.SURE["right"], "withdrawn", "honest")
    sums.run_holdout("withdrawn")
    expect("PASS", "gate", "withdrawn")
    expect("PASS", "withdraw", "withdrawn", "--reason", "it crashed in production")


class AcceptingWebhook(BaseHTTPRequestHandler):
    """Accepts every finding, so that each workspace holds that commit's delivery markers."""

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response(200)
        self.end_headers()

    def log_message(self, *_):
        pass


def write_archive(root, archive_path):
    """Archive `root` without keys or owner names. Fails if a file holds a private key, local path or host name."""
    forbidden_texts = ["PRIVATE KEY", str(root.parent), str(CHECKOUT), sys.prefix, f'"{socket.gethostname()}"']

    def filter_member(member):
        if EXCLUDED_NAMES.intersection(Path(member.name).parts):
            return None
        content = (root / member.name).read_bytes() if member.isfile() else b""
        for text in forbidden_texts:
            if text in member.name or text.encode() in content:
                raise SystemExit(f"{member.name} contains {text!r}")
        return member.replace(uid=0, gid=0, uname="", gname="", mtime=int(member.mtime), deep=False)

    with tarfile.open(archive_path, "w:xz", preset=9) as archive:
        for path in sorted(root.iterdir()):
            archive.add(path, path.name, filter=filter_member)


def main():
    head = subprocess.check_output(["git", "-C", CHECKOUT, "rev-parse", "HEAD"], text=True)
    if not head.startswith(COMMIT):
        raise SystemExit(f"rewardguard_core was imported from {CHECKOUT}, which is not a checkout of {COMMIT}")
    os.umask(0o022)
    OUTPUT_DIRECTORY.mkdir(exist_ok=True)
    builders = {"rl": build_rl_workspace, "contracts": build_contracts_workspace, "llm": build_llm_workspace}
    with HTTPServer(("127.0.0.1", 0), AcceptingWebhook) as server, tempfile.TemporaryDirectory() as temporary_directory:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        os.environ["REWARDGUARD_WEBHOOK"] = f"http://127.0.0.1:{server.server_port}"
        for name, build_workspace in builders.items():
            root = Path(temporary_directory).resolve() / name
            os.environ["REWARDGUARD_HOME"] = str(root)
            build_workspace(root)
            write_archive(root, OUTPUT_DIRECTORY / f"{name}.tar.xz")
        server.shutdown()


if __name__ == "__main__":
    main()
