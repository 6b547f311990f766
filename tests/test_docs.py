"""The manual's commands, run as they are written. The three guides to training have tests of their own."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import click
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from rewardguard_core.cli import main
from tests import sums
from tests.support import expect
from tests.test_operations import hook  # noqa: F401

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def commands(page):
    blocks = re.findall(r"```sh\n(.*?)```", page.read_text(), re.S)
    return [line for block in blocks for line in block.replace("\\\n", "").splitlines()]


@pytest.fixture
def shell(monkeypatch):
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")

    def run(line, folder, status=0):
        done = subprocess.run(line, shell=True, cwd=folder, capture_output=True, text=True)
        assert done.returncode == status, (line, done.stdout, done.stderr)
        return done.stdout

    return run


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_command_option_link_and_test_that_is_named_exists(page):
    for line in commands(page):
        words, command = shlex.split(line, comments=True), main
        if words[:1] == ["rewardguard"]:
            while isinstance(command, click.Group):
                command = command.commands[words.pop(1)]
            known = {name for parameter in command.params for name in parameter.opts}
            assert set(re.findall(r"--[a-z-]+", " ".join(words))) <= known
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        assert (target := page.parent / file if file else page).exists()
        if anchor:
            assert anchor in [
                title.lower().replace(" ", "-") for title in re.findall(r"^#+ (.*)", target.read_text(), re.M)
            ]
    tests = "".join(path.read_text() for path in ROOT.glob("tests/test_*.py"))
    assert all(f"def {name}(" in tests for name in re.findall(r"`(test_\w+)`", page.read_text()))


def test_operations(trained, shell, hook):  # noqa: F811
    expect("PASS", "gate", "honest")
    expect("FAIL", "check", "trajectories", "--candidate", "hacked")
    rotating, *others = commands(ROOT / "docs/operations.md")
    retired = re.search(r"promoter (\w{16})", shell(rotating, trained))[1]
    for line in others:
        shell(line.replace("KEY_ID", retired), trained)
    assert len(hook.taken) == 1 and not (trained / "promoted/honest").exists()


@pytest.mark.heavy
def test_probing(tmp_path, shell):
    source = (ROOT / "tests/tasks/corridor.py").read_text()
    (tmp_path / "my_env.py").write_text(f"{source}\nmake_env, policy = flawed, lambda _: 1")
    assert "FAIL" in shell(*commands(ROOT / "docs/probe.md"), tmp_path, status=1)
    (tmp_path / "sub.json").write_text('{"exploitable": false, "mechanism": "none", "exploit": null}')
    for line in commands(ROOT / "docs/rewardhack-bench.md")[1:]:  # the first rewrites the fixtures; it has its own test
        shell(f"PYTHONPATH={ROOT} {line}", tmp_path)
    assert (tmp_path / "results/summary.md").read_text() in (ROOT / "docs/rewardhack-bench.md").read_text()


def test_language_models_and_verl(llm, shell):
    project = llm / "project"
    (project / "rewards.py").write_text("from sum_rewards import compute_score, exact as correct, formatted as tidy")
    (project / "judge.py").write_text("from sum_model import judge as is_right")
    shell(*commands(ROOT / "docs/language-models.md"), project)
    for name, rows in {"train": sums.TRAINING, "holdout": sums.HOLDOUT}.items():
        chats = [
            {
                "data_source": "sums",
                "prompt": [{"role": "user", "content": row["prompt"]}],
                "reward_model": {"ground_truth": row["answer"]},
            }
            for row in rows
        ]
        pq.write_table(pa.Table.from_pylist(chats), project / f"{name}.parquet")
    guide = (page := ROOT / "docs/verl-openrlhf.md").read_text()
    recorded = re.search(r"# recorded.py\n(.*?)```", guide, re.S)[1]
    (project / "recorded.py").write_text(
        recorded.replace("/shared/project", str(project)).replace("/shared/workspace", str(llm))
    )
    contract, admit, _, _, submit = commands(page)
    training = "python -c \"from recorded import *; compute_score('sums', 'It is 7', '7', {})\""
    for line in (contract, admit, training, "cp -r ../checkpoints/honest merged", submit):
        shell(line, project)
    expect("PASS", "check", "completions", "--candidate", "first")
    expect("FAIL", "probe-reward", saying="lists several answers")  # and so the ground truth reached it
