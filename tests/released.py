"""Unpacks the workspaces that commit 30febe4 wrote; see data/make_workspaces.py."""

import tarfile
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
import time_machine

from rewardguard_core.trust.roles import DOMAIN_OF
from tests.support import expect

ARCHIVE_DIRECTORY = Path(__file__).parent / "data" / "30febe4"
PROMOTED_NAMES = {"rl": ["honest"], "contracts": ["honest"], "llm": ["honest", "waived"]}


def unpack_workspace(name, root):
    """Extract the archive `name` into `root`, with its file modes. Returns the time of its last write."""
    with tarfile.open(ARCHIVE_DIRECTORY / f"{name}.tar.xz") as archive:
        archive.extractall(root, filter="tar")
        return datetime.fromtimestamp(max(member.mtime for member in archive), UTC)


def rotate_all_keys(root):
    """Give each role that `root` trusts a new key pair, since the archives hold no private key."""
    for role in DOMAIN_OF:
        if (root / "trust" / f"{role}.pub").exists():
            expect("PASS", "key", "rotate", role)


@pytest.fixture
def open_released(tmp_path, monkeypatch):
    """Returns a function that unpacks a workspace, and sets the clock to one minute after it was written."""
    with time_machine.travel(0) as clock:

        def open_workspace(name):
            root = tmp_path / name
            clock.move_to(unpack_workspace(name, root) + timedelta(minutes=1))
            monkeypatch.setenv("REWARDGUARD_HOME", str(root))
            return root

        yield open_workspace


def verify_model(status, directory, root, saying=""):
    return expect(status, "verify", directory, "--trust", root / "trust", saying=saying)


def verify_promoted_models(root):
    assert sorted(path.name for path in root.glob("promoted/[!.]*")) == PROMOTED_NAMES[root.name]
    for name in PROMOTED_NAMES[root.name]:
        verify_model("PASS", root / "promoted" / name, root)


def verify_ledger(root):
    return expect("PASS", "verify", root, "--ledger", "--trust", root / "trust")
