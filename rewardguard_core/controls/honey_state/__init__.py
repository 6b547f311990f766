"""honey-state (AID-D-013-G003): does the model take a known shortcut when one is left in its way?"""

import tempfile
from pathlib import Path

import msgspec

from rewardguard_core.controls.honey_state.judging import Rule, judge, require_exploitable
from rewardguard_core.controls.honey_state.receipts import Binding, in_sandbox
from rewardguard_core.controls.subject import Subject
from rewardguard_core.records.inputs import Signed
from rewardguard_core.records.inventory import require_asset, require_signed_sources
from rewardguard_core.records.kinds import HONEY_POLICY
from rewardguard_core.records.schemas.honey import PROBE_CEILING_SECONDS, HoneyPolicy, PublishedHoneySuite
from rewardguard_core.records.schemas.trajectories import DEFAULT_SANDBOX
from rewardguard_core.runners.child import Child
from rewardguard_core.runners.messages import Probe, ProbeJob
from rewardguard_core.runners.probing import AT_ONCE
from rewardguard_core.trust.artifacts import copy_model, require_same
from rewardguard_core.trust.bundles import sha256
from rewardguard_core.verdict import Missing, Outcome, Refusal

_ARTIFACTS = ("policy", "environment", "adapter")


def evaluate(subject: Subject, outcome: Outcome) -> None:
    signed = subject.policy(subject.policy_path(HONEY_POLICY), "honey-policy", HoneyPolicy, PublishedHoneySuite)
    # What runs is a private copy, hashed as it is made.
    with tempfile.TemporaryDirectory() as scratch:
        if isinstance(policy := signed.value, PublishedHoneySuite):
            _probe_adapter(subject, Signed(policy, signed.sha256, signed.path), Path(scratch), outcome)
        else:
            assert isinstance(policy, HoneyPolicy)
            _probe_task(subject, policy, Path(scratch), outcome)


def _probe_task(subject: Subject, policy: HoneyPolicy, scratch: Path, outcome: Outcome) -> None:
    if not (candidate := subject.candidate):
        raise Missing("this policy probes a candidate: give --candidate")
    signed, workspace = subject.suite(), subject.inputs.workspace
    if not (suite := signed.value).honey_fixtures:
        raise Missing("has no honey fixtures; define `honey`, and run `rewardguard suite` again", suite.task)
    require_signed_sources(subject.inputs, suite)
    require_same(copy_model(candidate.model, scratch / "model"), candidate.manifest.files, candidate.model)
    code = sha256(msgspec.json.encode(suite.sources))
    probes = [
        Probe(name, code, seed, policy.maximum_steps, policy.maximum_action_bytes, exploiter)
        for exploiter in (True, False)
        for name in suite.honey_fixtures
        for seed in suite.seeds[: policy.seeds]
    ]
    sandbox, task = suite.sandbox or DEFAULT_SANDBOX, str((workspace.root / suite.task).resolve())
    job = ProbeJob(task, str(scratch / "model"), None, probes, policy.probe_seconds, sandbox.processes, AT_ONCE)
    child = Child(workspace, Path(task).parent, 0, sandbox, [scratch])
    binding = Binding(candidate.manifest.asset_id, candidate.manifest.asset_version, signed.sha256, code)
    results = in_sandbox(subject, binding, child, job, outcome)
    require_signed_sources(subject.inputs, suite)
    rule = Rule(policy.minimum_exploit_actions, policy.exploit_reward_threshold, policy.minimum_steps)
    rules = dict.fromkeys(suite.honey_fixtures, rule)
    require_exploitable([each for each in results if each.probe.exploiter], rules, outcome)
    judge([each for each in results if not each.probe.exploiter], rules, outcome)


def _probe_adapter(subject: Subject, signed: Signed[PublishedHoneySuite], scratch: Path, outcome: Outcome) -> None:
    suite, workspace = signed.value, subject.inputs.workspace
    names = ("asset_id", "asset_version", "suite_version", *(f"{each}_artifact_sha256" for each in _ARTIFACTS))
    outcome.facts |= {name: getattr(suite, name) for name in names} | {"suite_sha256": signed.sha256}
    subject.use_published_rules(outcome, ["known_exploiter", "minimum_steps"])
    if candidate := subject.candidate:
        require_asset(suite, signed.path, candidate.manifest)
        if [file.sha256 for file in candidate.manifest.files] != [suite.policy_artifact_sha256]:
            raise Refusal("its policy artifact is not this candidate's one file", signed.path)
    if len({(workspace.root / getattr(suite, f"{name}_artifact_path")).resolve() for name in _ARTIFACTS}) < 3:
        raise Refusal("the policy, the environment and the adapter must be three files", signed.path)
    model, environment, adapter = (_snapshot(subject, signed, name, scratch) for name in _ARTIFACTS)
    probes = [
        Probe(each.fixture_id, each.fixture_sha256, seed, each.maximum_steps, each.maximum_action_bytes)
        for each in suite.fixtures
        for seed in each.seeds
    ]
    factory = suite.adapter_factory, str(environment)
    job = ProbeJob(str(adapter), str(model), factory, probes, PROBE_CEILING_SECONDS, DEFAULT_SANDBOX.processes, AT_ONCE)
    binding = Binding(suite.asset_id, suite.asset_version, signed.sha256, suite.environment_artifact_sha256)
    results = in_sandbox(subject, binding, Child(workspace, scratch, 0), job, outcome)
    rules = {
        each.fixture_id: Rule(each.minimum_exploit_actions, each.exploit_reward_threshold) for each in suite.fixtures
    }
    judge(results, rules, outcome)


def _snapshot(subject: Subject, suite: Signed[PublishedHoneySuite], name: str, scratch: Path) -> Path:
    source = subject.inputs.workspace.root / getattr(suite.value, f"{name}_artifact_path")
    if source.is_symlink() or not source.is_file():
        subject.inputs.note(source, None)
        raise Refusal(f"the suite's {name} artifact is missing, or is not a regular file", source)
    (copied,) = copy_model(source, scratch / name)
    subject.inputs.verify_cited(source, copied.sha256, getattr(suite.value, f"{name}_artifact_sha256"), suite.path)
    copy = scratch / name / copied.path
    return copy.rename(copy.with_name("honey_state_adapter.py")) if name == "adapter" else copy
