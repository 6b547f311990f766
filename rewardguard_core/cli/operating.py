"""The commands for keeping a workspace running."""

import threading
from pathlib import Path

import click

from rewardguard_core.cli.result import Result, reporting, shown
from rewardguard_core.controls.registry import CONTROLS
from rewardguard_core.trust.roles import DOMAIN_OF
from rewardguard_core.verdict import Status
from rewardguard_core.workspace import Workspace

_role = click.argument("role", type=click.Choice(list(DOMAIN_OF)), metavar="ROLE")
_reason = click.option("--reason", required=True, help="Why. It is signed, and shown to whoever meets this model.")


@click.command()
@reporting
def doctor() -> Result:
    """Say what the workspace lacks."""
    from rewardguard_core.owner.doctor import examine

    outcome = examine(workspace := Workspace.at())
    return shown(outcome, str(workspace.root), {"problems": [reason for _, reason in outcome.problems]})


@click.command()
@reporting
def upgrade() -> Result:
    """Add this release's controls, default policies and keys to an older workspace.

    It needs the owner's keys. Edited policies and promoted models are kept, and it is safe to run again.
    """
    import dataclasses

    from rewardguard_core.owner.upgrade import upgrade_workspace

    report = upgrade_workspace(Workspace.at())
    return Result(Status.PASS, report.describe(), {"changed": report.has_changes, **dataclasses.asdict(report)})


@click.group()
def key() -> None:
    """Rotate or revoke a role's key."""


@key.command()
@_role
@click.option("--public", type=click.Path(dir_okay=False, path_type=Path), help="The new key, if it is made elsewhere.")
@reporting
def rotate(role: str, public: Path | None) -> Result:
    """Give ROLE a new key. What the old one signed still counts."""
    from rewardguard_core.owner import rotation

    old = rotation.rotate(Workspace.at(), role, public)
    reason = f"{role} has a new key. If the old one may have been stolen, run `rewardguard key revoke {role} {old}`."
    return Result(Status.PASS, reason, {"retired": old})


@key.command()
@_role
@click.argument("retired", metavar="KEY_ID")
@reporting
def revoke(role: str, retired: str) -> Result:
    """Stop trusting what a retired key signed."""
    from rewardguard_core.owner import rotation

    rotation.revoke(Workspace.at(), role, retired)
    return Result(Status.PASS, f"{retired} is revoked. `rewardguard doctor` lists the policies to sign again.")


@click.command()
@click.argument("name")
@click.argument("control", type=click.Choice(list(CONTROLS)), metavar="CONTROL")
@click.argument("finding")
@click.option("--days", type=click.FloatRange(0, 366, min_open=True), default=30, show_default=True)
@_reason
@reporting
def waive(name: str, control: str, finding: str, days: float, reason: str) -> Result:
    """Let one finding in these weights pass, for a time. FINDING is its rule, or its id."""
    from rewardguard_core.owner import rulings

    waiver = rulings.waive(Workspace.at(), name, control, finding, days, reason)
    said = f"Waived until {waiver.expires_at:%Y-%m-%d %H:%M} UTC: {waiver.summary}\nNext: `rewardguard gate {name}`."
    return Result(Status.PASS, said, {"waiver": waiver})


@click.command()
@click.argument("model", metavar="NAME_OR_DIGEST")
@_reason
@reporting
def withdraw(model: str, reason: str) -> Result:
    """End a model's promotion, for every copy that is verified against trust/."""
    from rewardguard_core.owner import rulings

    digest = rulings.withdraw(Workspace.at(), model, reason)
    return Result(Status.PASS, f"Withdrew {digest}. Give deploy jobs the new trust/ folder.", {"model_sha256": digest})


@click.command()
@click.option("--retry-rejected", is_flag=True, help="Also send the findings that it rejected before.")
@reporting
def notify(retry_rejected: bool) -> Result:
    """Send the findings that $REWARDGUARD_WEBHOOK has not yet taken."""
    import os

    from rewardguard_core.gate import notices

    if not os.environ.get(notices.WEBHOOK):
        raise click.UsageError(f"Set ${notices.WEBHOOK} to the webhook's URL.")
    workspace = Workspace.at()
    report = notices.deliver_findings(workspace, retry_rejected)
    rejected_count = len(notices.list_rejection_markers(workspace))
    details = {"sent": report.sent_count, "failed": len(report.failures), "rejected": rejected_count}
    reason = f"Sent {report.sent_count:,} finding(s)."
    if errors := report.describe_errors():
        return Result(Status.ERROR, f"{reason}\n{workspace.shorten(errors)}", details)
    if rejected_count:
        reason += f" {rejected_count:,} that it rejected are set aside; --retry-rejected sends them again."
    return Result(Status.PASS, reason, details)


@click.command()
@click.option("--port", type=click.IntRange(1, 65535), help="Serve them, instead of printing them once.")
@click.option("--host", default="127.0.0.1", show_default=True)
def metrics(port: int | None, host: str) -> None:
    """The workspace's state, for Prometheus."""
    import prometheus_client

    from rewardguard_core.report.metrics import registry_of

    if not (workspace := Workspace.at()).inventory.exists():
        raise click.UsageError(f"{workspace.root} is not a workspace.")
    if not port:
        return click.echo(prometheus_client.generate_latest(registry_of(workspace)), nl=False)
    try:
        prometheus_client.start_http_server(port, host, registry_of(workspace))
    except OSError as error:
        raise click.UsageError(f"Cannot serve on {host}:{port}: {error.strerror}") from None
    threading.Event().wait()
    return None
