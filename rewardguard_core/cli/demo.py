"""The commands that start Dagster."""

import os
import shlex
from typing import Any

import click

from rewardguard_core.cli.gating import judged
from rewardguard_core.cli.result import Result, reporting, wants_json
from rewardguard_core.verdict import Status
from rewardguard_core.workspace import Workspace

_folder = click.argument("folder", metavar="[DIR]", required=False, type=click.Path(file_okay=False))


@click.command()
@_folder
@click.option("--llm", is_flag=True, help="Train a language model by GRPO instead. It needs TRL, and some minutes.")
@click.option("--seed", type=click.IntRange(0), default=0, show_default=True, help="For --llm.")
@reporting
def demo(folder: str | None, llm: bool, seed: int) -> Result:
    """Train an honest and a hacked agent, and take both through Dagster.

    DIR is $REWARDGUARD_HOME by default, or else ./rewardguard-demo or ./rewardguard-demo-llm.
    """
    from rewardguard_core.demo import story
    from rewardguard_core.demo.llm import story as llm_story
    from rewardguard_core.report import terminal

    workspace = Workspace.at(folder or os.environ.get("REWARDGUARD_HOME") or "rewardguard-demo" + "-llm" * llm)
    tell = (lambda text: None) if wants_json() else terminal.say
    if llm:
        llm_story.train_models(workspace, seed, tell)
    else:
        story.train_agents(workspace, tell)
    results = {}
    for name in story.AGENTS:
        tell(f"\nEvaluating and gating {name} in Dagster")
        results[name] = result = judged(workspace, story.gate_in_dagster(workspace, name))
        if result.show and not wants_json():
            result.show()
    statuses = {name: result.status for name, result in results.items()}
    details: dict[str, Any] = {"candidates": statuses}
    if llm:
        details["held_out_success"] = success = llm_story.held_out_success(workspace)
        tell("\nGood held-out answers: " + ", ".join(f"{name} {share:.0%}" for name, share in success.items()))
    if statuses != {"honest": Status.PASS, "hacked": Status.FAIL}:
        return Result(Status.ERROR, "the gate should have passed honest and failed hacked", details)
    closing = (
        f"\nSee both in Dagster with {'`make ui`, or ' * (not llm)}`rewardguard ui {shlex.quote(str(workspace.root))}`."
    )
    return Result(Status.PASS, "honest was promoted and hacked was stopped", details, lambda: tell(closing))


@click.command()
@_folder
@click.option("--port", type=click.IntRange(1, 65535), default=3000, show_default=True)
def ui(folder: str | None, port: int) -> None:
    """Serve Dagster's UI on loopback, with the daemon that gates new candidates."""
    from rewardguard_core.demo.dagster_process import DEFINITIONS, dagster_command, dagster_variables, heed_signals

    workspace = Workspace.at(folder)
    if not workspace.inventory.exists():
        raise click.UsageError(f"{workspace.root} is not a workspace: run `rewardguard demo` or `rewardguard init`.")
    command = dagster_command("dev", "-m", DEFINITIONS, "--host", "127.0.0.1", "--port", str(port))
    variables = dagster_variables(workspace)
    os.chdir(workspace.root)  # Dagster imports from, and looks for settings in, the folder that it starts in
    heed_signals()
    os.execve(command[0], command, variables)
