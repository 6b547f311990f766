"""The command for a trainer that cannot call `resume` from Python."""

from pathlib import Path

import click

from rewardguard_core.cli.result import Result, reporting
from rewardguard_core.verdict import Status


@click.command()
@click.argument("run")
@click.argument("checkpoint", type=click.Path(exists=True, path_type=Path))
@reporting
def resume(run: str, checkpoint: Path) -> Result:
    """Let the next job continue RUN from CHECKPOINT."""
    from rewardguard_core.capture import submission

    window_count = submission.resume(run, checkpoint)
    reason = f"The next job may continue {run}; {window_count} interrupted window(s) are explained."
    return Result(Status.PASS, reason, {"interrupted_windows": window_count})
