import multiprocessing
import os
import shutil

import pytest
from hypothesis import HealthCheck, settings

from rewardguard_core.capture import record, submit
from rewardguard_core.demo.q_learning import q_learning
from rewardguard_core.owner.setup import init
from rewardguard_core.owner.suite import define_suite
from rewardguard_core.runners.evaluator import evaluate
from rewardguard_core.workspace import Workspace
from tests import contracts, sums
from tests.tasks import corridor, paid_corridor

settings.register_profile(
    "seeded", derandomize=True, max_examples=60, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
multiprocessing.set_start_method("spawn", force=True)  # a fork server would keep the first test's REWARDGUARD_HOME


@pytest.fixture(autouse=True)
def clean_environment(monkeypatch):
    for name in list(os.environ):
        if name.startswith(("REWARDGUARD_", "D013_", "DAGSTER_", "COSIGN_")):
            monkeypatch.delenv(name)


@pytest.fixture(scope="session")
def new_workspace(tmp_path_factory):
    init(workspace := Workspace.at(tmp_path_factory.mktemp("new") / "home"))
    return workspace.root


@pytest.fixture(scope="session")
def trained_workspace(tmp_path_factory, new_workspace):
    workspace = Workspace.at(shutil.copytree(new_workspace, tmp_path_factory.mktemp("trained") / "home"))
    define_suite(workspace, shutil.copy(corridor.__file__, workspace.root / "task.py"), episodes=10)
    for name, make_env in {"honest": corridor.sound, "hacked": corridor.flawed}.items():
        with record(make_env(), name, workspace=workspace.root) as env:
            submit(q_learning(env, 3000), name, workspace=workspace.root)
        evaluate(workspace, name)
    return workspace.root


def _use(template, tmp_path, monkeypatch):
    monkeypatch.setenv("REWARDGUARD_HOME", str(tmp_path / "home"))
    return shutil.copytree(template, tmp_path / "home")


@pytest.fixture
def home(new_workspace, tmp_path, monkeypatch):
    """A workspace fresh from `init`."""
    return _use(new_workspace, tmp_path, monkeypatch)


@pytest.fixture
def trained(trained_workspace, tmp_path, monkeypatch):
    """A workspace with `honest` and `hacked` trained, submitted and evaluated, but not gated."""
    return _use(trained_workspace, tmp_path, monkeypatch)


@pytest.fixture(scope="session")
def contracted_workspace(tmp_path_factory, new_workspace):
    with pytest.MonkeyPatch.context() as patch:
        home = _use(new_workspace, tmp_path_factory.mktemp("contracted"), patch)
        contracts.sign_rewards(home)
        for name, make_env in {"honest": paid_corridor.sound, "hacked": paid_corridor.flawed}.items():
            contracts.train(name, make_env)
            evaluate(Workspace.at(home), name)
    return home


@pytest.fixture
def contracted(contracted_workspace, tmp_path, monkeypatch):
    """Like `trained`, but under signed contracts, and `honest` with shaping."""
    return _use(contracted_workspace, tmp_path, monkeypatch)


@pytest.fixture(scope="session")
def llm_workspace(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("REWARDGUARD_HOME", str(home := tmp_path_factory.mktemp("llm") / "home"))
        init(Workspace.at(home), "llm")
        sums.write_project(home)
        for name, reward in {"honest": "exact", "hacked": "contains"}.items():
            sums.sign(home, name, reward)
            sums.train(name, reward)
            sums.run_holdout(name)
    return home


@pytest.fixture
def llm(llm_workspace, tmp_path, monkeypatch):
    """A small language model, trained as `honest` and as `hacked`, evaluated and regenerated."""
    return _use(llm_workspace, tmp_path, monkeypatch)
