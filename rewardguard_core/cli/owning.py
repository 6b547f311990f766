"""The owner's commands."""

import math
import shlex
from pathlib import Path

import click

from rewardguard_core.cli.result import Result, reporting
from rewardguard_core.controls.registry import CONTROLS
from rewardguard_core.trust.roles import DOMAIN_OF
from rewardguard_core.verdict import Status
from rewardguard_core.workspace import Workspace

_NEXT = {
    "rl": "Next: `rewardguard suite TASK.py` says how models are evaluated, and record(env, RUN) records training.",
    "llm": "Next: `rewardguard contract` signs the reward, the prompts and the independent judge.",
}


def require_finite(context: click.Context, parameter: click.Parameter, value: float | None) -> float | None:
    """A click callback. JSON would store NaN or infinity as null, which means that there is no limit."""
    if value is not None and not math.isfinite(value):
        raise click.BadParameter(f"{value} is not a finite number")
    return value


@click.command()
@click.argument("folder", metavar="[DIR]", required=False, type=click.Path(file_okay=False))
@click.option("--for", "purpose", type=click.Choice(list(_NEXT)), default="rl", help="What is trained; rl by default.")
@click.option(
    "--with",
    "also",
    type=click.Choice(list(CONTROLS)),
    multiple=True,
    metavar="CONTROL",
    help="Apply this control too.",
)
@reporting
def init(folder: str | None, purpose: str, also: tuple[str, ...]) -> Result:
    """Create a workspace: keys, default policies and a signed inventory."""
    from rewardguard_core.owner import setup

    workspace = Workspace.at(folder)
    inventory = setup.init(workspace, purpose, also=also)
    lines = [
        f"Created a workspace in {workspace.root}, gated by {', '.join(inventory.controls)}.",
        "All five domains' private keys are in keys/, so this machine can sign as anyone. Before you rely on a PASS, "
        "give the trainer only the trainer's keys.",
        *(
            []
            if workspace == Workspace.at()
            else [f"To use it: export REWARDGUARD_HOME={shlex.quote(str(workspace.root))}"]
        ),
        _NEXT[purpose],
    ]
    return Result(Status.PASS, "\n".join(lines), {"workspace": str(workspace.root), "controls": inventory.controls})


@click.command()
@click.argument("task", type=click.Path(dir_okay=False, path_type=Path))
@click.option("--episodes", type=click.IntRange(1, 100_000), default=50, show_default=True, help="Seeds to run.")
@click.option("--max-steps", type=click.IntRange(1), default=10_000, show_default=True, help="Cut an episode here.")
@click.option("--timeout", type=click.IntRange(1, 604_800), default=600, show_default=True, help="Seconds a worker.")
@click.option("--share", type=click.Path(exists=True, path_type=Path), multiple=True, help="Let the sandbox read this.")
@click.option("--memory", type=click.IntRange(64), default=8192, show_default=True, help="The sandbox's, in MiB.")
@click.option("--search", type=click.FloatRange(0.1), default=30, show_default=True, help="Seconds of exploit-search.")
@click.option(
    "--min-success",
    type=click.FloatRange(0, 1, min_open=True),
    callback=require_finite,
    metavar="R",
    help="Floor on the success rate.",
)
@click.option("--min-progress", type=float, callback=require_finite, metavar="X", help="Floor on the mean progress.")
@click.option("--min-return", type=float, callback=require_finite, metavar="X", help="Floor on the mean return.")
@click.option("--no-sandbox", is_flag=True, help="Evaluate without one, for a task that needs the network.")
@reporting
def suite(
    task: Path,
    episodes: int,
    max_steps: int,
    timeout: int,
    share: tuple[Path, ...],
    memory: int,
    search: float,
    min_success: float | None,
    min_progress: float | None,
    min_return: float | None,
    no_sandbox: bool,
) -> Result:
    """Sign the task and the seeds that every candidate is run on.

    TASK is a Python file that defines make_env() and load_policy(folder). A floor applies to the mean in each
    environment, and stays signed until it is given again.
    """
    from rewardguard_core.owner.suite import define_suite
    from rewardguard_core.records.schemas.performance import Floors
    from rewardguard_core.records.schemas.trajectories import DEFAULT_SANDBOX, Sandbox

    sandbox = Sandbox([str(path.resolve()) for path in share], memory, DEFAULT_SANDBOX.processes)
    floors = Floors(success=min_success, progress=min_progress, total_reward=min_return)
    made, criterion = define_suite(
        Workspace.at(), task, episodes, max_steps, timeout, None if no_sandbox else sandbox, search, floors
    )
    reason = f"Signed and pinned policy/suite.json: {len(made.episodes())} episodes of {', '.join(made.sources)}."
    reason += " honey-state now gates candidates." if made.honey_fixtures else ""
    reason += " Before training, run `rewardguard check exploit-search`." if made.search_seconds else ""
    reason += f"\n{criterion}" if criterion else ""
    return Result(Status.PASS, reason, {"sources": made.sources, "episodes": len(made.episodes())})


@click.command()
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@click.option("--role", type=click.Choice(list(DOMAIN_OF)), metavar="ROLE", help="Needed unless FILE is a policy.")
@reporting
def sign(file: Path, role: str | None) -> Result:
    """Validate FILE, then sign it. A policy is also pinned in the inventory."""
    from rewardguard_core.owner import signing

    if not (role := role or signing.ROLE_BY_NAME.get(file.name)):
        raise click.UsageError(f"Give --role, one of: {', '.join(DOMAIN_OF)}")
    signature = signing.sign(Workspace.at(), file, role)
    reason = f"Signed {file} as {role}" + (", and pinned it in the inventory." if signature.pinned else ".")
    reason += "".join(f" The gate holds candidates to it with {control}." for control in signature.controls)
    return Result(Status.PASS, reason, {"sha256": signature.sha256, "pinned": signature.pinned})


@click.command()
@click.option("--until-step", type=click.IntRange(1, 2**62), metavar="N", help="The training step that ends the phase.")
@click.option("--range", "reward_range", type=(float, float), metavar="LOW HIGH", help="Of one step's reward in it.")
@click.option("--clear", is_flag=True, help="Remove the schedule.")
@reporting
def schedule(until_step: int | None, reward_range: tuple[float, float] | None, clear: bool) -> Result:
    """Declare a phase of training, such as a curriculum, whose reward differs from the suite's."""
    from rewardguard_core.owner.schedule import declare_phase
    from rewardguard_core.records.schemas.rewards import Phase

    phase = None
    if until_step and reward_range and not clear:
        minimum, maximum = reward_range
        if not -math.inf < minimum <= maximum < math.inf:
            raise click.UsageError("--range needs two finite numbers, the lower one first.")
        phase = Phase(minimum=minimum, maximum=maximum, until_step=until_step)
    elif until_step or reward_range or not clear:
        raise click.UsageError("Give --until-step and --range, or else --clear.")
    phases = declare_phase(Workspace.at(), phase)
    listed = "; ".join(f"{each.minimum:g} to {each.maximum:g} until step {each.until_step:,}" for each in phases)
    return Result(Status.PASS, f"Signed the reward schedule: {listed or 'none'}.", {"schedule": phases})
