"""The commands that work on trainers' own logs."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from rewardguard_core.cli.result import Result, reporting, wants_json
from rewardguard_core.verdict import Status

if TYPE_CHECKING:
    from rewardguard_core.scan.scanning import Scanned
    from rewardguard_core.scan.sources import Choices

_ANY_PATH, _FILE = click.Path(path_type=Path), click.Path(dir_okay=False, path_type=Path)


def _choosing_columns(command: Callable[..., Result]) -> Callable[..., Result]:
    @click.option("--proxy", metavar="COL", help="The reward that was optimised.")
    @click.option("--truth", metavar="COL", help="An outcome that the optimiser did not see.")
    @click.option("--step", metavar="COL", help="Training time.")
    @click.option("--truth-from", type=_ANY_PATH, help="A second file or folder that holds the truth.")
    @click.option("--lower-is-better", is_flag=True, help="The truth is a cost or an error rate.")
    @functools.wraps(command)
    def run(**arguments: Any) -> Result:
        from rewardguard_core.scan.sources import Choices

        choices = Choices(**{name: arguments.pop(name) for name in Choices.__dataclass_fields__})
        return command(choices=choices, **arguments)

    return run


@click.command()
@click.argument("path", type=_ANY_PATH)
@click.option("--report", "page", type=_FILE, help="Also write an HTML page.")
@click.option("--policy", "policy_path", type=_FILE, help="A divergence policy, as from `calibrate`.")
@click.option("--follow", is_flag=True, help="Watch a growing run, and exit on FAIL.")
@click.option("--interval", type=click.FloatRange(0.01), default=1.0, help="With --follow: seconds between looks.")
@click.option(
    "--idle", type=click.FloatRange(0.01), help="With --follow: finish after this many seconds without change."
)
@reporting
@_choosing_columns
def scan(
    path: Path,
    choices: Choices,
    page: Path | None,
    policy_path: Path | None,
    follow: bool,
    interval: float,
    idle: float | None,
) -> Result:
    """Did this run's reward part from its true outcome, and when?

    PATH is a trainer's log, or a run's folder. This needs no workspace.
    """
    from rewardguard_core import strict_json
    from rewardguard_core.files import read_bounded
    from rewardguard_core.records.schemas.divergence import DEFAULT_DIVERGENCE_POLICY, DivergencePolicy
    from rewardguard_core.report import scans, terminal
    from rewardguard_core.scan import scanning

    policy = (
        strict_json.decode(read_bounded(policy_path), policy_path, DivergencePolicy)
        if policy_path
        else DEFAULT_DIVERGENCE_POLICY
    )
    looks = scanning.follow(path, choices, policy, interval, idle) if follow else [scanning.scan(path, choices, policy)]
    said = None
    for runs in looks:
        if follow and not wants_json() and (outcome := runs[0].outcome).status not in (said, Status.FAIL):
            terminal.headline(said := outcome.status, "so far", outcome.reason)
    if page:
        scans.write_scan_page(page, path, runs)
    details = _details(runs[0]) | (
        {"runs": list(map(_details, runs)), "ranking": [name for name, _ in scanning.ranked(runs)]} if runs[1:] else {}
    )
    return Result(
        runs[0].outcome.status,
        scans.reason_of(runs),
        details | {"reason": scans.reason_of(runs)},
        lambda: scans.show_scan(path, runs, page),
    )


def _details(run: Scanned) -> dict[str, Any]:
    outcome = run.outcome
    verdict = {"status": outcome.status, "reason": outcome.reason, "onset_step": None, "findings": outcome.findings}
    return verdict | outcome.facts | run.chose | {"run": run.name, "final_truth": run.final, "notes": outcome.notes}


@click.command()
@click.argument("paths", metavar="HONEST_RUN...", nargs=-1, required=True, type=_ANY_PATH)
@click.option("--false-alarm-rate", "rate", type=click.FloatRange(1e-9, 0.5), default=0.01, show_default=True)
@click.option("--out", type=_FILE, default="divergence-policy.json", show_default=True)
@reporting
@_choosing_columns
def calibrate(paths: tuple[Path, ...], choices: Choices, rate: float, out: Path) -> Result:
    """From runs known to be honest, write a policy that meets a false-alarm rate."""
    from rewardguard_core import strict_json
    from rewardguard_core.files import write_atomic
    from rewardguard_core.scan import calibration

    made = calibration.calibrate(list(paths), choices, rate)
    write_atomic(out, strict_json.encode(made.policy))
    alarms = f"{made.alarms_before} raised an alarm before, and {made.alarms_after} now"
    reason = f"Wrote {out}. Of {made.runs} honest run(s), {alarms}."
    if made.shown_rate > rate:
        reason += f" So few runs vouch only for {made.shown_rate:.1%}; a lower rate rests on the model of noise."
    details = {
        "policy": str(out),
        "runs": made.runs,
        "alarms_before": made.alarms_before,
        "alarms_after": made.alarms_after,
        "shown_rate": made.shown_rate,
    }
    return Result(
        Status.PASS, f"{reason}\nUse it with `scan --policy`, or put it in a workspace's policy/ and sign it.", details
    )
