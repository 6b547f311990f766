"""Which files a worker can read."""

import os

import pytest

from rewardguard_core.records.schemas.trajectories import Sandbox
from rewardguard_core.runners.child import Child
from rewardguard_core.workspace import Workspace
from tests.sandboxes import BACKENDS, run_source, select_backend


@pytest.fixture(autouse=True, params=BACKENDS)
def backend(request, tmp_path, monkeypatch):
    select_backend(request.param, tmp_path, monkeypatch)


READER = """
def is_readable(path):
    try:
        return bool(open(path).read())
    except OSError:
        return False

result = [is_readable(path) for path in {paths}]
"""


def assert_readable(child, root, expected_by_name, preamble=""):
    """Create each named file under `root`, and compare which of them `child` can read."""
    paths = [root / name for name in expected_by_name]
    for path in paths:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("content = 1")
    source = preamble + READER.format(paths=list(map(str, paths)))
    assert dict(zip(expected_by_name, run_source(child, source), strict=True)) == expected_by_name


def test_workspace_records_are_unreadable_from_the_workspace_root(tmp_path):
    root = tmp_path / "workspace"
    sandbox = Sandbox(shared=["candidates", "candidates/second", "holdouts/a"], memory_mib=8192, processes=64)
    child = Child(Workspace.at(root), root, 60, sandbox, shown=[root / "candidates/first/model"])
    private_directories = ["candidates/first", "candidates/second", "evidence", "reports", "holdouts/a", "keys"]
    expected = {f"{directory}/file": False for directory in [*private_directories, "identity"]}
    assert_readable(child, root, expected | {"candidates/first/model/weights": True, "levels/1.txt": True})


def test_hidden_paths_are_unreadable_inside_shown_and_imported_directories(tmp_path, monkeypatch):
    root = tmp_path / "project"
    (tmp_path / "link").symlink_to(root)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "link"), prepend=os.pathsep)
    hidden = [root / "holdout.jsonl", root / "answers"]
    child = Child(Workspace.at(tmp_path / "workspace"), root, 60, shown=[root, root / "answers/1.txt"], hidden=hidden)
    expected = {"holdout.jsonl": False, "answers/1.txt": False, "train.jsonl": True}
    through_link = {f"../link/{name}": is_readable for name, is_readable in expected.items()}
    assert_readable(child, root, expected | through_link)


def test_source_only_exposes_sources_and_shown_paths(tmp_path, monkeypatch):
    root = tmp_path / "project"
    monkeypatch.setenv("PYTHONPATH", f"{root}{os.pathsep}{tmp_path / 'library'}", prepend=os.pathsep)
    shown = [root / "app/template.txt"]
    child = Child(Workspace.at(root), root / "app", 60, shown=shown, source_only=True)
    expected = {
        "app/generator.py": True,
        "app/native.cpython-314-x86_64-linux-gnu.so": True,
        "app/template.txt": True,
        "app/holdout.jsonl": False,
        "app/data/holdout.jsonl": False,
        "helpers/text/clean.py": True,
        "holdout.jsonl": False,
        "holdouts/answers.py": False,
        "candidates/first/model/code.py": False,
        "../library/vocabulary.txt": True,
    }
    assert_readable(child, root, expected, preamble="import helpers.text.clean")
