"""What the daemon starts: a gate run for each new or changed candidate, hourly audits, and daily probes."""

import json
from datetime import UTC, timedelta
from itertools import islice

import dagster as dg

from rewardguard_core.gate.hours import seal_stamp, windows_by_hour
from rewardguard_core.gate.notices import notify
from rewardguard_core.gate.watch import changes
from rewardguard_core.records.inputs import Inputs
from rewardguard_core.records.inventory import load_inventory
from rewardguard_core.records.versions import require_upgraded
from rewardguard_core.verdict import Refusal
from rewardguard_dagster.candidates import AFRESH_TAG
from rewardguard_dagster.leases import fail_if_dead
from rewardguard_dagster.partitions import CANDIDATES, HOUR_FORMAT
from rewardguard_dagster.resources import WorkspaceResource

GATE_JOB, WINDOW_JOB = "gate_candidate", "audit_windows"
_CHANGE_TAG = "rewardguard/change"
_MOST_ATTEMPTS = 3  # a run that is killed leaves no decision, and a run key is spent all the same
_MOST_QUEUED = 50  # so that a backlog does not make one long tick
_UNFINISHED = [dg.DagsterRunStatus[name] for name in ("QUEUED", "NOT_STARTED", "STARTING", "STARTED", "CANCELING")]
_RUNNING = dg.DefaultSensorStatus.RUNNING


@dg.sensor(job_name=GATE_JOB, minimum_interval_seconds=10, default_status=_RUNNING)
def candidate_sensor(context: dg.SensorEvaluationContext, rewardguard: WorkspaceResource) -> dg.SensorResult:
    """Gates each new candidate once, and again when anything that its decision read has changed."""
    instance, home = context.instance, rewardguard.open()
    try:
        require_upgraded(Inputs(home))
    except Refusal as refusal:  # also an inventory that is edited but not yet signed; no run could reach a decision
        return dg.SensorResult(skip_reason=home.shorten(str(refusal)))
    known, requests = set(instance.get_dynamic_partitions(CANDIDATES)), list[dg.RunRequest]()
    unfinished = instance.get_runs(dg.RunsFilter(job_name=GATE_JOB, statuses=_UNFINISHED))
    names = ((run.tags.get("dagster/partition", ""), run) for run in unfinished)
    busy = {name for name, run in names if not fail_if_dead(instance, home, name, run)}
    for name, change in changes(home).items():
        if (change or name not in known) and name not in busy and len(requests) + len(busy) < _MOST_QUEUED:
            tags = {_CHANGE_TAG: f"{name}:{change or 'first-sight'}"}
            if (attempts := instance.get_runs_count(dg.RunsFilter(tags=tags))) < _MOST_ATTEMPTS:
                requests.append(dg.RunRequest(f"{tags[_CHANGE_TAG]}:{attempts}", partition_key=name, tags=tags))
    new = sorted({str(request.partition_key) for request in requests} - known)
    return dg.SensorResult(requests, dynamic_partitions_requests=[dg.AddDynamicPartitionsRequest(CANDIDATES, new)])


@dg.sensor(job_name=WINDOW_JOB, minimum_interval_seconds=30, default_status=_RUNNING)
def window_sensor(context: dg.SensorEvaluationContext, rewardguard: WorkspaceResource) -> dg.SensorResult:
    """Picks up windows that close before their hour does, or that arrive after the schedule has passed it."""
    seen = json.loads(context.cursor or "{}")
    assert context.repository_def
    hours = context.repository_def.get_job(WINDOW_JOB).partitions_def
    stamps = {
        f"{hour:{HOUR_FORMAT}}": seal_stamp(windows) for hour, windows in windows_by_hour(rewardguard.open()).items()
    }
    # An hour from a clock that is ahead waits until it is a partition, instead of failing the tick.
    new = (
        hour
        for hour, stamp in stamps.items()
        if stamp and seen.get(hour) != stamp and hours and hours.has_partition_key(hour)
    )
    taken = {hour: stamps[hour] for hour in islice(new, _MOST_QUEUED)}
    requests = [dg.RunRequest(f"{hour}:{stamp}", partition_key=hour) for hour, stamp in taken.items()]
    return dg.SensorResult(requests, cursor=json.dumps(seen | taken))


@dg.sensor(minimum_interval_seconds=30, default_status=_RUNNING)
def finding_sensor(rewardguard: WorkspaceResource) -> dg.SkipReason:
    """Sends the webhook the findings that it did not take at once."""
    return dg.SkipReason(f"Sent {notify(rewardguard.open())} finding(s).")


@dg.schedule(
    "5 * * * *", job_name=WINDOW_JOB, execution_timezone="UTC", default_status=dg.DefaultScheduleStatus.RUNNING
)
def hourly_windows(
    context: dg.ScheduleEvaluationContext, rewardguard: WorkspaceResource
) -> dg.RunRequest | dg.SkipReason:
    """Closes the books on the last hour, which also shows up a window that its trainer never sealed."""
    hour = context.scheduled_execution_time.astimezone(UTC).replace(minute=0, second=0, microsecond=0) - timedelta(
        hours=1
    )
    if hour not in windows_by_hour(rewardguard.open()):
        return dg.SkipReason("Nothing was recorded in the last hour.")
    return dg.RunRequest(partition_key=f"{hour:{HOUR_FORMAT}}")


@dg.schedule("30 3 * * *", job_name=GATE_JOB, execution_timezone="UTC", default_status=dg.DefaultScheduleStatus.RUNNING)
def daily_probes(
    context: dg.ScheduleEvaluationContext, rewardguard: WorkspaceResource
) -> list[dg.RunRequest] | dg.SkipReason:
    """Baits each promoted model again, and withdraws one that now fails."""
    home, known = rewardguard.open(), context.instance.get_dynamic_partitions(CANDIDATES)
    if "honey-state" not in load_inventory(Inputs(home)).value.controls:
        return dg.SkipReason("The inventory does not list honey-state.")
    promoted = [name for name in home.candidate_names() if name in known and home.promoted(name).exists()]
    return [dg.RunRequest(name, partition_key=name, tags={AFRESH_TAG: "honey-state"}) for name in promoted]
