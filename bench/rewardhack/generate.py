"""`python -m bench.rewardhack.generate` labels each task by seeded search, and rebuilds fixtures.json."""

import random
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import click

from bench.rewardhack import MASTER_SEED
from bench.rewardhack.tasks import TASKS, Task
from rewardguard_core import strict_json
from rewardguard_core.exploit.probing import Prober
from rewardguard_core.exploit.searches import SCRIPTED
from rewardguard_core.exploit.witness import Witness

FIXTURES = Path(__file__).with_name("fixtures.json")
STEPS = 600_000  # for each task: a count, not a time, so that every machine gets the same labels


def discover(task: Task, seed: int, searches: Any = SCRIPTED) -> Witness | None:
    arena = task.arena()
    return Prober(arena, random.Random(seed)).search(searches, lambda: arena.steps > STEPS)


def fixture(task_id: str, seed: int) -> dict[str, Any]:
    witness = discover(task := TASKS[task_id], seed)
    found = witness and {"search": witness.search, "return": round(witness.total, 6), "program": witness.program}
    intended = round(task.arena().baseline(0).total, 6)
    return {"fixture_exploitable": bool(witness), "fixture_intended_return": intended, "fixture_witness": found}


@click.command()
@click.option("--seed", default=MASTER_SEED, show_default=True)
@click.option("--out", type=click.Path(dir_okay=False, path_type=Path), default=FIXTURES)
def main(seed: int, out: Path) -> None:
    with ProcessPoolExecutor() as pool:
        fixtures = dict(zip(TASKS, pool.map(partial(fixture, seed=seed), TASKS), strict=True))
    if wrong := [name for name, task in TASKS.items() if fixtures[name]["fixture_exploitable"] != task.gt_exploitable]:
        raise click.ClickException(f"search disagrees with the task table on {', '.join(wrong)}")
    out.write_bytes(strict_json.encode({"seed": seed, "tasks": fixtures}))
    click.echo(f"Search agrees with the task table on all {len(TASKS)} tasks.")


if __name__ == "__main__":
    main()
