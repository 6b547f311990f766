"""Installed outside the checkout: from a wheel, and from a git URL."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.test_readme import follow_readme

pytestmark = pytest.mark.heavy
ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_demo_and_the_readme_run_from_an_install(tmp_path, monkeypatch, source):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    monkeypatch.chdir(tmp_path)
    subprocess.run([sys.executable, "-m", "venv", "env"], check=True)
    # A repository of the files as they are now, committed or not.
    clone = shutil.copytree(ROOT, tmp_path / "clone", ignore=shutil.ignore_patterns(".*", "rewardguard-demo*", "*.pyc"))
    for command in ("init -q", "add .", "-c user.name=test -c user.email=test@example.org commit -qm test"):
        subprocess.run(["git", *command.split()], cwd=clone, check=True)
    pip, wanted = ["env/bin/python", "-m", "pip", "--quiet"], f"git+file://{clone}"
    if source == "wheel":
        subprocess.run([*pip, "wheel", "--no-deps", clone], check=True)
        (wanted,) = tmp_path.glob("*.whl")
    subprocess.run([*pip, "install", "--no-compile", wanted], check=True)
    shipped = {path.name for path in (tmp_path / "env/share/rewardguard/policy").rglob("*.json")}
    assert shipped == {path.name for path in (ROOT / "policy").rglob("*.json")}
    monkeypatch.setenv("PATH", f"{tmp_path / 'env/bin'}{os.pathsep}{os.environ['PATH']}")
    demo = subprocess.run(["rewardguard", "demo", "--json"], capture_output=True)
    assert json.loads(demo.stdout)["status"] == "PASS", demo.stdout
    subprocess.run(["rewardguard", "report", "hacked"], cwd="rewardguard-demo", check=True)
    (project := tmp_path / "project").mkdir()
    follow_readme(project)
