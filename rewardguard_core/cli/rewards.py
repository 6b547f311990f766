"""The commands for a signed reward: its contract, its shaping, its scenarios and its receipts."""

from pathlib import Path

import click

from rewardguard_core.cli.result import Result, reporting
from rewardguard_core.verdict import Status
from rewardguard_core.workspace import DEFAULT_REWARD, Workspace

_reward = click.option(
    "--reward", metavar="NAME", default=DEFAULT_REWARD, show_default=True, help="Its folder in policy/rewards."
)


@click.command()
@click.argument("run")
@_reward
@reporting
def draft(run: str, reward: str) -> Result:
    """Draft a reward contract from a run that observe() recorded."""
    from rewardguard_core.owner.rewards import draft_contract

    path, contract, steps = draft_contract(workspace := Workspace.at(), run, reward)
    lines = [
        f"These terms give the reward at each of {steps:,} steps:",
        *(f"  {each.weight:+g} * {each.metric}, from {each.minimum:g} to {each.maximum:g}" for each in contract.terms),
        f"Check the bounds and the horizon ({contract.horizon:,}), and add red lines, in {workspace.relative(path)}.",
        f"Next: rewardguard sign {path}",
    ]
    return Result(Status.PASS, "\n".join(lines), {"contract": contract, "path": str(path)})


@click.command()
@click.option("--gamma", required=True, type=click.FloatRange(0, 1, min_open=True), help="The learner's discount.")
@click.option("--range", "bounds", required=True, type=float, nargs=2, metavar="LOW HIGH", help="Of the potential.")
@click.option("--goal", type=float, multiple=True, help="One for each number in a state; for the distance potential.")
@click.option("--potential", type=click.Path(dir_okay=False, path_type=Path), help="A file with potential(state).")
@click.option("--truncation-is-terminal", is_flag=True, help="For a learner that does not bootstrap at a time limit.")
@_reward
@reporting
def shaping(
    gamma: float,
    bounds: tuple[float, float],
    goal: tuple[float, ...],
    potential: Path | None,
    truncation_is_terminal: bool,
    reward: str,
) -> Result:
    """Sign a policy for potential-based shaping."""
    from rewardguard_core.owner.rewards import define_shaping
    from rewardguard_core.records.schemas.rewards import Bounds

    if bool(goal) == bool(potential):
        raise click.UsageError("Give either --goal or --potential.")
    workspace, potentials = Workspace.at(), Bounds(*sorted(bounds))
    path = define_shaping(workspace, reward, gamma, potentials, potential or list(goal), truncation_is_terminal)
    return Result(Status.PASS, f"Signed and pinned {workspace.relative(path)}; shaping-replay now gates candidates.")


@click.command()
@_reward
@reporting
def rehearse(reward: str) -> Result:
    """Before training: does the task pay best in the task file's scenarios?"""
    from rewardguard_core.owner.rewards import rehearse_reward
    from rewardguard_core.report import terminal

    outcome = rehearse_reward(Workspace.at(), reward)
    scenarios = outcome.facts.get("scenarios", [])

    def show() -> None:
        terminal.headline(outcome.status, f"the reward {reward}", outcome.reason)
        terminal.show_details(outcome, 2, outcome.reason)
        for each in scenarios:
            line = "{return:>10.4g}  {name} ({kind}{}), {steps:,} steps".format(", shaped" * each["shaped"], **each)
            terminal.say(line, 2, dim=True)

    return Result(outcome.status, outcome.reason, {"findings": outcome.findings, "scenarios": scenarios}, show)


@click.command()
@click.argument("name")
@click.option("--out", required=True, metavar="DIR", type=click.Path(file_okay=False, path_type=Path))
@reporting
def export(name: str, out: Path) -> Result:
    """Write a candidate's reward events, transitions and receipts as the published JSON Lines."""
    from rewardguard_core.gate.export import export_receipts, export_windows

    if not (counts := export_windows(Workspace.at(), name, out) | export_receipts(Workspace.at(), name, out)):
        return Result(Status.INSUFFICIENT_DATA, f"the run of {name} has no such records")
    reason = f"Wrote {sum(counts.values()):,} records to {len(counts):,} file(s) in {out}."
    return Result(Status.PASS, reason, {"files": {str(path): count for path, count in counts.items()}})
