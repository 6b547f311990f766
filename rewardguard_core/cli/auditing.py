"""The commands of the reward audit."""

from contextlib import suppress
from pathlib import Path

import click

from rewardguard_core.cli.result import Result, reporting
from rewardguard_core.verdict import Outcome, Status
from rewardguard_core.workspace import Workspace

_source = click.argument("source", metavar="REWARD.py", type=click.Path(exists=True, dir_okay=False, path_type=Path))


@click.group()
def verifier() -> None:
    """The independent reward service for audits. REWARD.py defines reward(payload)."""


@verifier.command()
@_source
@click.option("--url", help="Such as https://HOST:8443/verify. Without one, each audit serves it on loopback.")
@click.option("--renew", is_flag=True, help="Replace the certificates.")
@reporting
def init(source: Path, url: str | None, renew: bool) -> Result:
    """Create the verifier's certificates, and sign the audit policy."""
    from rewardguard_core.owner.verifier import init_verifier

    policy = init_verifier(Workspace.at(), source, url, renew)
    then = f"Move keys/verifier/ to its machine, copy trust/ and {source.name}, and run `rewardguard verifier serve`."
    reason = f"Signed and pinned the audit policy; reward-audit now gates candidates. {then * bool(url)}"
    return Result(Status.PASS, reason.strip(), {"verifier_build_sha256": policy.verifier_build_sha256})


@verifier.command()
@_source
@click.option("--host", default="127.0.0.1", show_default=True)
@click.option("--port", type=click.IntRange(0, 65535), default=8443, show_default=True)
@click.option("--payloads", type=click.Path(file_okay=False, path_type=Path), help="For the published client; runs/.")
@reporting
def serve(source: Path, host: str, port: int, payloads: Path | None) -> Result:
    """Answer audits over mutual TLS, until stopped."""
    import socket

    from rewardguard_core.runners.audit.identities import Identities
    from rewardguard_core.runners.audit.service import Verifier, build_server

    identities = Identities((workspace := Workspace.at()).root)
    service = Verifier(source.resolve(), identities, payloads or workspace.runs)
    server = build_server(service, identities)
    with socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET) as listener:
        click.echo(
            f"Serving build {service.build_sha256} at https://{host}:{listener.getsockname()[1]}/verify", err=True
        )
        with suppress(KeyboardInterrupt):
            server.run([listener])
    return Result(Status.PASS, "The verifier has stopped.")


@click.command()
@click.argument("name", required=False)
@reporting
def seed(name: str | None) -> Result:
    """Issue the one audit seed of each sealed population that NAME cites, or of artifacts/rl."""
    from rewardguard_core.gate.seeds import issue_seeds

    paths = issue_seeds(Workspace.at(), name, outcome := Outcome())
    if not paths:
        outcome.lack(f"the run of {name} has no transitions; pass payload= to record()")
    outcome.conclude(f"{len(paths):,} population(s) have their seed.")
    return Result(outcome.status, outcome.reason, {"seeds": list(map(str, paths))})
