"""The candidate graph: records, then each control's evidence, then the decision, then the promoted model."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import dagster as dg

from rewardguard_core.controls.registry import CONTROLS
from rewardguard_core.gate import holdings, pipeline
from rewardguard_core.gate.decision import Judge
from rewardguard_core.gate.notices import notify
from rewardguard_core.verdict import Refusal, Status, explain
from rewardguard_core.workspace import Workspace
from rewardguard_dagster import metadata
from rewardguard_dagster.anchors import known_heads, note_head
from rewardguard_dagster.leases import lease
from rewardguard_dagster.partitions import CANDIDATES
from rewardguard_dagster.resources import WorkspaceResource

DECISION, PROMOTED = "gate_decision", "promoted_model"
AFRESH_TAG = "rewardguard/afresh"  # names the controls that must run, however fresh their evidence
_EVIDENCE = {f"{control.identifier}_evidence": control for control in CONTROLS.values()}


@dataclass
class _Verdict:
    status: Status
    reason: str
    metadata: dict[str, Any]
    version: str | None = None


def _judge(workspace: Workspace, name: str, asset: str, afresh: list[str], heads: list[str]) -> _Verdict:
    try:
        if asset in holdings.GROUPS:
            outcome = holdings.gather(workspace, name, asset)
            reason = workspace.shorten(outcome.reason)
            return _Verdict(
                outcome.status, reason, metadata.of_outcome(workspace, outcome), outcome.facts.get("sha256")
            )
        if control := _EVIDENCE.get(asset):
            checked = pipeline.audit(workspace, name, [control.name], control.name in afresh)[control.name]
            status, reason = checked.evidence.status, checked.evidence.reason
            if status is Status.FAIL:  # unless it is waived
                status, reason = Judge(workspace, name).weigh(control, {})
            facts = metadata.of_evidence(workspace, checked) | metadata.verdict(status, reason)
            return _Verdict(status, reason, facts, checked.sha256)
        pipeline.open_judge(workspace, name, heads)
        judgement = pipeline.decide(workspace, name)
        decision = judgement.decision
        facts = metadata.of_decision(decision) | {"withdrawn": ", ".join(judgement.withdrawn) or None}
        return _Verdict(decision.status, decision.reason, facts, decision.ledger_head)
    except Exception as error:  # such as a missing key; the other assets must still report
        return _describe_error(workspace, error)


def _describe_error(workspace: Workspace, error: Exception) -> _Verdict:
    status, reason = explain(error)
    return _Verdict(status, workspace.shorten(reason), metadata.verdict(status, workspace.shorten(reason)))


def _find_blocker(workspace: Workspace, name: str, heads: list[str]) -> _Verdict | None:
    """Return why the candidate cannot be gated. As in the CLI, nothing is then evaluated or signed."""
    try:
        pipeline.open_judge(workspace, name, heads)
    except (Refusal, OSError) as error:
        return _describe_error(workspace, error)
    return None


def _tell(context: dg.AssetExecutionContext, workspace: Workspace, heads: list[str]) -> None:
    """Neither of these changes the verdict."""
    for telling in (partial(note_head, context.instance, workspace, heads), partial(notify, workspace)):
        try:
            telling()
        except (Refusal, OSError) as error:
            context.log.warning(explain(error)[1])


def candidate_assets(
    partitions: dg.PartitionsDefinition[str], prefix: list[str], upstream: list[Any]
) -> list[dg.AssetsDefinition]:
    def spec(key: str, group: str, description: str, names: list[str]) -> dg.AssetSpec:
        deps = [dg.AssetKey([*prefix, name]) for name in names] or upstream
        return dg.AssetSpec(
            [*prefix, key],
            group_name=group,
            description=description,
            deps=deps,
            partitions_def=partitions,
            skippable=True,
        )

    sources = {"trajectories", "post_training_exports", "holdout_rollouts", "regenerated_rollouts"}  # the model runs
    specs = [
        *(
            spec(key, "records", text, ["candidate_model"] * (key in sources))
            for key, (text, _) in holdings.GROUPS.items()
        ),
        *(spec(key, "controls", control.question, list(control.reads)) for key, control in _EVIDENCE.items()),
        spec(DECISION, "gate", "The promoter's signed decision.", list(_EVIDENCE)),
    ]
    checks = {
        key: dg.AssetCheckSpec(
            each.identifier, asset=[*prefix, key], description=each.question, partitions_def=partitions
        )
        for key, each in _EVIDENCE.items()
    }
    checks[DECISION] = dg.AssetCheckSpec(
        "gate",
        asset=[*prefix, DECISION],
        description="Did every control that applies pass?",
        blocking=True,
        partitions_def=partitions,
    )

    # One step for all of these, because Dagster skips whatever is downstream of a failed step. This way an asset
    # that does not pass is withheld and turns red, while the other controls and the decision still report.
    @dg.multi_asset(specs=specs, check_specs=list(checks.values()), can_subset=True)
    def judge_candidate(context: dg.AssetExecutionContext, rewardguard: WorkspaceResource) -> Iterator[Any]:
        name, home = context.partition_key, rewardguard.open()
        if home.candidate(name).exists():
            context.instance.add_dynamic_partitions(CANDIDATES, [name])  # so that a run from CI shows in the UI
        with lease(home, name):
            heads = known_heads(context.instance, home)
            try:
                yield from results(context, home, heads)
            finally:
                _tell(context, home, heads)

    def results(context: dg.AssetExecutionContext, home: Workspace, heads: list[str]) -> Iterator[Any]:
        name, stopped = context.partition_key, list[_Verdict]()
        afresh = context.run.tags.get(AFRESH_TAG, "").split()
        blocker = _find_blocker(home, name, heads)
        for key in (each.key for each in specs):
            check = checks.get(key.path[-1])
            asset_wanted = key in context.selected_asset_keys
            check_wanted = check and check.key in context.selected_asset_check_keys
            if not (asset_wanted or check_wanted):
                continue
            verdict = blocker or _judge(home, name, key.path[-1], afresh, heads)
            if asset_wanted and verdict.status.passes:
                version = dg.DataVersion(verdict.version) if verdict.version else None
                yield dg.MaterializeResult(asset_key=key, metadata=verdict.metadata, data_version=version)
            if check and check_wanted:
                yield dg.AssetCheckResult(
                    asset_key=key,
                    check_name=check.name,
                    passed=verdict.status.passes,
                    description=f"{verdict.status}",
                    metadata=verdict.metadata,
                )
            if not verdict.status.passes:
                context.log.error(f"{key.to_user_string()} is {verdict.status}: {verdict.reason}")
                stopped.append(verdict)
            elif key.path[-1] == DECISION:  # as in the CLI, records that no listed control reads stop nothing
                stopped.clear()
        if stopped:
            last = stopped[-1]
            raise dg.Failure(f"{name} is stopped. {last.status}: {last.reason}", last.metadata, allow_retries=False)

    @dg.asset(
        name=PROMOTED,
        key_prefix=prefix or None,
        deps=[dg.AssetKey([*prefix, DECISION])],
        group_name="gate",
        partitions_def=partitions,
    )
    def promoted_model(context: dg.AssetExecutionContext, rewardguard: WorkspaceResource) -> dg.MaterializeResult[Any]:
        """The very bytes that were judged. A blocking check lasts one run, so this verifies the decision itself."""
        home = rewardguard.open()
        try:
            with lease(home, name := context.partition_key):
                pipeline.open_judge(home, name, known_heads(context.instance, home))
                decision = pipeline.promote(home, name)
        except Exception as error:
            reason = home.shorten(explain(error)[1])
            raise dg.Failure(f"Not promoted: {reason}", allow_retries=False) from None
        path = dg.MetadataValue.path(home.promoted(decision.candidate))
        version = dg.DataVersion(str(decision.model_sha256))
        return dg.MaterializeResult(metadata=metadata.of_decision(decision) | {"path": path}, data_version=version)

    return [judge_candidate, promoted_model]
