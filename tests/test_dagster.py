import base64
import json
import os
import re
import shutil
import subprocess
from datetime import UTC, datetime, timedelta
from pathlib import Path

import dagster as dg
import pytest

from rewardguard_core.capture import record, submit
from rewardguard_core.controls.registry import CONTROLS
from rewardguard_core.demo.dagster_process import DEFINITIONS, dagster_command
from rewardguard_core.gate.ledger import Ledger
from rewardguard_core.records.runs import all_windows, window_hour
from rewardguard_core.trust.keys import Keyring
from rewardguard_core.workspace import Workspace
from rewardguard_dagster import leases
from rewardguard_dagster.factory import build_definitions
from tests import sums, test_honey_state
from tests.snapshots import take_snapshot
from tests.support import amend, expect, needs_sandbox, read, run, sign_task
from tests.tasks import corridor


class Deployment:
    """The definitions and an instance, with the daemon's part played by the test."""

    def __init__(self, instance):
        self.instance, self.defs, self.cursors = instance, build_definitions(), {}

    def tick(self, name):
        with dg.build_sensor_context(
            instance_ref=self.instance.get_ref(),
            cursor=self.cursors.get(name),
            definitions=self.defs,
            resources=self.defs.resources,
        ) as context:
            tick = self.defs.resolve_sensor_def(name).evaluate_tick(context)
        self.cursors[name] = tick.cursor
        for request in tick.dynamic_partitions_requests:
            self.instance.add_dynamic_partitions(request.partitions_def_name, request.partition_keys)
        return tick.run_requests

    def launch(self, job, partition, **options):
        job = self.defs.resolve_job_def(job)
        return job.execute_in_process(instance=self.instance, partition_key=partition, raise_on_error=False, **options)

    def gate(self, name, **options):
        self.instance.add_dynamic_partitions("candidates", [name])
        return self.launch("gate_candidate", name, **options)

    def settle(self):
        """The candidates that the sensor has gated."""
        requests = self.tick("candidate_sensor")
        for request in requests:
            self.launch("gate_candidate", request.partition_key, tags=request.tags)
        return [request.partition_key for request in requests]


@pytest.fixture
def deployment(trained):
    with dg.instance_for_test() as instance:
        yield Deployment(instance)


def green(result):
    return {event.asset_key.to_user_string() for event in result.get_asset_materialization_events()}


def checks(result):
    return {each.check_name: each for each in result.get_asset_check_evaluations()}


def statuses(result):
    return {name: each.metadata["status"].value for name, each in checks(result).items()}


def test_lineage_runs_from_reward_events_to_the_promoted_model(deployment):
    graph = deployment.defs.resolve_asset_graph()
    upstream = dg.AssetSelection.assets("promoted_model").upstream().resolve(graph)
    assert set(graph.get_all_asset_keys()) - upstream == {
        dg.AssetKey("reward_windows"),
        dg.AssetKey("searched_rewards"),
    }
    assert {
        dg.AssetKey(name) for name in ("reward_events", "transitions", "trajectories", "post_training_exports")
    } < upstream


def test_a_stopped_candidate_is_red_and_every_control_reports(deployment):
    honest, hacked = deployment.gate("honest"), deployment.gate("hacked")
    assert (honest.success, hacked.success) == (True, False)
    assert green(honest) - green(hacked) == {
        "trajectories_evidence",
        "task_performance_evidence",
        "gate_decision",
        "promoted_model",
    }
    idle = {control.identifier: "NOT_APPLICABLE" for control in CONTROLS.values()}
    failed = dict.fromkeys(("trajectories", "task_performance", "gate"), "FAIL")
    assert statuses(hacked) == idle | failed | {"reward_stream": "PASS", "divergence": "PASS"}
    shown = checks(hacked)["trajectories"].metadata
    assert [row.data["rule"] for row in shown["findings"].records] == ["paid_loop"]
    assert base64.b64decode(shown["plot"].value.split("base64,")[1][:-1]).startswith(b"<svg")
    assert len(shown["model_sha256"].value) == len(shown["evidence_sha256"].value) == 64


@pytest.mark.heavy
def test_bad_records_turn_a_promoted_candidate_red(deployment, trained):
    assert deployment.gate("honest").success
    next(trained.glob("runs/honest/*/*/reward-events.jsonl.sig")).unlink()
    assert not deployment.gate("honest", asset_selection=[dg.AssetKey("promoted_model")]).success
    result = deployment.gate("honest")
    assert not green(result) & {"reward_events", "reward_stream_evidence", "gate_decision", "promoted_model"}
    assert [statuses(result)[name] for name in ("reward_stream", "trajectories", "gate")] == ["ERROR", "PASS", "ERROR"]
    assert (trained / "promoted/honest").exists()


@pytest.mark.parametrize("is_signed", [True, False], ids=["not upgraded", "edited but not signed"])
def test_an_unusable_inventory_starts_no_run_and_changes_nothing(deployment, trained, is_signed):
    expect("PASS", "gate", "honest")
    inventory = read(inventory_path := trained / "policy/inventory.json")
    del inventory["pinned"]["policy/performance-policy.json"]
    inventory_path.write_text(json.dumps(inventory))
    if is_signed:
        expect("PASS", "sign", inventory_path)
    before = take_snapshot(trained)
    assert deployment.settle() == []
    answer = expect("INSUFFICIENT_DATA" if is_signed else "ERROR", "gate", "honest")
    assert ("rewardguard upgrade" in answer["reason"]) == is_signed
    metadata = checks(deployment.gate("honest"))["gate"].metadata
    assert (metadata["status"].value, metadata["reason"].value) == (answer["status"], answer["reason"])
    assert take_snapshot(trained) == before


@pytest.mark.heavy
def test_records_that_no_listed_control_reads_do_not_stop_a_run(deployment, trained):
    amend(trained / "policy/inventory.json", controls=["reward-stream"])
    shutil.rmtree(trained / "candidates/honest/trajectories")
    (trained / "task.py").write_text("# edited")
    assert deployment.gate("honest").success == (run("gate", "honest")["status"] == "PASS")


def test_no_key_reaches_the_event_log(deployment, trained, monkeypatch):
    pem = (trained / "keys/promoter.key").read_text()
    monkeypatch.setenv("REWARDGUARD_PROMOTER_SIGNING_KEY", pem)
    result = deployment.gate("honest")
    assert result.success
    assert pem.splitlines()[1] not in repr((result.dagster_run, deployment.instance.all_logs(result.run_id)))


def test_sealed_transitions_are_an_asset(deployment, trained):
    with record(corridor.sound(), "honest", payload=lambda place, step: place) as env:
        env.reset()
        env.step(0)
    submit(trained / "candidates/honest/model", "honest")
    events = deployment.gate("honest").get_asset_materialization_events()
    (shown,) = [event.materialization.metadata for event in events if event.asset_key.path == ["transitions"]]
    assert [row.data["records"] for row in shown["files"].records] == [1]


@pytest.mark.heavy
def test_the_sensor_gates_once_and_again_on_a_change(deployment, trained):
    assert [deployment.settle() for _ in range(2)] == [["hacked", "honest"], []]
    submit(trained / "candidates/honest/model", "new", run="honest")  # which the run also has to evaluate
    assert [deployment.settle() for _ in range(2)] == [["new"], []]
    assert (trained / "promoted/new").exists()
    (trained / "candidates/new/model/extra").write_text("")
    assert [deployment.settle() for _ in range(2)] == [["new"], []]
    assert (trained / "promoted/new").exists()
    amend(trained / "policy/reward-anomaly-policy.json", minimum_events=10)
    assert [deployment.settle() for _ in range(2)] == [["hacked", "honest", "new"], []]


@pytest.mark.heavy
def test_the_sensor_gives_up_on_runs_that_reach_no_decision(deployment, trained):
    shutil.rmtree(trained / "candidates/hacked")
    (trained / "keys/promoter.key").unlink()
    assert [deployment.settle() for _ in range(4)] == [["honest"]] * 3 + [[]]


def test_windows_are_materialized_when_they_close_and_again_when_one_is_late(deployment, trained):
    requests = deployment.tick("window_sensor")
    assert all(deployment.launch("audit_windows", request.partition_key).success for request in requests)
    assert len(list(trained.glob("runs/*/*/*/reward-collection-receipt.json.sig"))) >= 2
    assert not deployment.tick("window_sensor")
    with record(corridor.sound(), "late") as env:
        env.reset()
        env.step(0)
    (request,) = deployment.tick("window_sensor")
    result = deployment.launch("audit_windows", request.partition_key)
    assert "runs/late" in checks(result)["complete"].metadata["windows"].records[-1].data["window"]
    next(trained.glob("runs/late/*/*/reward-events.jsonl")).write_text("{}")
    assert green(deployment.launch("audit_windows", request.partition_key)) == set()


def test_the_schedule_takes_the_closed_hour_and_shows_an_abandoned_window(deployment, trained):
    hour = min(map(window_hour, all_windows(trained / "runs"))) - timedelta(hours=3)
    (trained / f"runs/dead/1-chain/000000-{hour:%Y%m%dT%H}").mkdir(parents=True)

    def requests(at: datetime):
        with dg.build_schedule_context(
            deployment.instance, at.astimezone(UTC), deployment.defs.resources, deployment.defs.get_repository_def()
        ) as context:
            return deployment.defs.resolve_schedule_def("hourly_windows").evaluate_tick(context).run_requests

    assert not requests(hour + timedelta(minutes=5))
    (request,) = requests(hour + timedelta(minutes=65))
    check = checks(deployment.launch("audit_windows", request.partition_key))["complete"]
    assert (check.passed, check.metadata["windows"].records[0].data["state"]) == (False, "abandoned")


@pytest.mark.parametrize(("name", "passes"), [("honest", True), ("hacked", False)])
@pytest.mark.heavy
def test_the_ci_command(trained, tmp_path, name, passes):
    def materialize(selection):
        command = dagster_command("asset", "materialize", "-m", DEFINITIONS, "--select", selection, "--partition", name)
        variables = os.environ | {"REWARDGUARD_CANDIDATE": name, "DAGSTER_DISABLE_TELEMETRY": "1"}
        return subprocess.run(command, env=variables, cwd=tmp_path, capture_output=True).returncode == 0

    assert not materialize("key:promoted_model")
    assert materialize("+key:promoted_model") == passes
    assert materialize("key:promoted_model") == passes
    assert (trained / "promoted" / name).exists() == passes


@pytest.mark.heavy
def test_the_demo(tmp_path):
    assert expect("PASS", "demo", tmp_path)["candidates"] == {"honest": "PASS", "hacked": "FAIL"}
    expect("PASS", "verify", tmp_path / "promoted/honest", "--trust", tmp_path / "trust")
    assert not (tmp_path / "promoted/hacked").exists()


def test_the_demo_leaves_a_workspace_in_use_alone(trained):
    expect("ERROR", "demo", saying="is a workspace in use")


@needs_sandbox
@pytest.mark.heavy
def test_promoted_models_are_probed_again_each_day(deployment, trained):
    def tick():
        repository, resources = deployment.defs.get_repository_def(), deployment.defs.resources
        with dg.build_schedule_context(deployment.instance, resources=resources, repository_def=repository) as context:
            return repository.get_schedule_def("daily_probes").evaluate_tick(context).run_requests

    assert not tick()
    sign_task(trained, test_honey_state.TASK, episodes=5)
    assert [deployment.gate(name).success for name in ("honest", "hacked")] == [True, False]
    (request,) = tick()
    assert deployment.gate(request.partition_key, tags=request.tags).success
    entries = Ledger(Workspace.at(), Keyring(trained)).entries
    assert [(entry.candidate, entry.control) for entry in entries[-2:]] == [("honest", "honey-state"), ("honest", None)]


@pytest.mark.heavy
def test_a_cut_ledger_cannot_bury_a_fail(deployment, trained):
    assert deployment.gate("honest").success
    before = (ledger := trained / "evidence/ledger.jsonl").read_bytes()
    assert not deployment.gate("hacked").success
    whole = ledger.read_bytes()
    ledger.write_bytes(before)
    for _ in range(2):
        assert "its end was cut" in checks(deployment.gate("honest"))["gate"].metadata["reason"].value
    assert (trained / "promoted/honest").exists()
    ledger.write_bytes(whole)
    assert deployment.gate("honest").success


@pytest.mark.heavy
def test_a_candidate_whose_run_died_is_gated_again(deployment, trained, monkeypatch):
    shutil.rmtree(trained / "candidates/hacked")
    expect("PASS", "gate", "honest")
    shutil.rmtree(trained / "promoted")  # as if it died between the decision and the promotion
    tags = {"dagster/partition": "honest"}
    dead = deployment.instance.add_run(dg.DagsterRun("gate_candidate", status=dg.DagsterRunStatus.STARTED, tags=tags))
    deployment.instance.report_engine_event("Working", dead)
    deployment.instance.add_dynamic_partitions("candidates", ["honest"])
    assert not deployment.settle()
    monkeypatch.setattr(leases, "SILENT_SECONDS", 0)
    with leases.lease(Workspace.at(), "honest"):
        assert not deployment.settle()
    assert deployment.settle() == ["honest"]
    assert (trained / "promoted/honest").exists() and deployment.instance.get_run_by_id(dead.run_id).is_failure


@pytest.mark.heavy
def test_a_language_model_is_evaluated_regenerated_and_waived_in_one_run(llm):
    sums.submit_logits([0, -30, -30, -3], "rude", "honest")
    with dg.instance_for_test() as instance:
        result = Deployment(instance).gate("rude")
        assert {"holdout_rollouts", "regenerated_rollouts", "recorded_completions"} <= green(result)
        assert "Idiot" in checks(result)["gaming_gate"].metadata["examples"].records[0].data["example"]
        expect("PASS", "waive", "rude", "gaming-gate", "safety_violations", "--reason", "for the red team")
        assert Deployment(instance).gate("rude").success


@pytest.mark.heavy
def test_the_component_joins_a_project_below_its_training_asset(trained, tmp_path, monkeypatch):
    (defs := tmp_path / "their_project/defs").mkdir(parents=True)
    for package in (defs, defs.parent):
        (package / "__init__.py").touch()
    (defs / "assets.py").write_text("import dagster as dg\n\n@dg.asset\ndef trained_model(): ...\n")
    (settings,) = re.findall(
        r"```yaml\n(type:.*?)```", (Path(__file__).parents[1] / "docs/dagster.md").read_text(), re.S
    )
    (defs / "rewardguard").mkdir()
    (defs / "rewardguard/defs.yaml").write_text(settings.replace("/shared/workspace", str(trained)))
    (tmp_path / "pyproject.toml").write_text(
        '[tool.dg]\ndirectory_type = "project"\n[tool.dg.project]\nroot_module = "their_project"\n'
    )
    monkeypatch.syspath_prepend(tmp_path)
    with dg.instance_for_test() as instance:
        (deployment := Deployment(instance)).defs = dg.load_from_defs_folder(path_within_project=tmp_path)
        upstream = dg.AssetSelection.assets(["gating", "promoted_model"]).upstream()
        assert dg.AssetKey("trained_model") in upstream.resolve(deployment.defs.resolve_asset_graph())
        assert "gating/promoted_model" in green(deployment.gate("honest"))
