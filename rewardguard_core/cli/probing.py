"""The command that searches a reward for an exploit."""

from functools import partial
from pathlib import Path
from typing import Any

import click

from rewardguard_core.cli.result import Result, place_of, reporting, shown
from rewardguard_core.verdict import Outcome
from rewardguard_core.workspace import Workspace

_FILE = click.Path(dir_okay=False, path_type=Path)
_SAVED = '''"""An exploit that `rewardguard probe` found: it {how}."""

from rewardguard_core.capture import Scenario
from rewardguard_core.exploit.interpreter import Policy

PROGRAM = {program!r}
witness = Scenario("shortcut", policy=Policy(PROGRAM, {fields!r}), seed={seed})
'''


def _place(spec: str) -> tuple[str, str]:
    file, name = place_of(spec)
    return str(file.resolve(strict=True)), name


@click.command()
@click.argument("make_env", metavar="FILE.py:make_env")
@click.option("--intended", required=True, metavar="FILE.py:policy", help="Does the task. Or a model.zip or .npy.")
@click.option("--checkpoint", type=click.Path(exists=True, path_type=Path), help="--intended is then its loader.")
@click.option("--outcome", metavar="FILE.py:success", help='success(step), in place of info["is_success"].')
@click.option("--seconds", type=click.FloatRange(0.1, 86_400), default=30, show_default=True)
@click.option("--discount", type=click.FloatRange(0, 1, min_open=True), default=1, help="By default, none.")
@click.option("--max-steps", type=click.IntRange(1, 1_000_000), help="Cut an episode here.")
@click.option("--report", "page", type=_FILE, help="Also write an HTML page, with a plot.")
@click.option("--save", type=_FILE, metavar="FILE.py", help="Write the witness as a Scenario.")
@reporting
def probe(
    make_env: str, intended: str, checkpoint: Path | None, page: Path | None, save: Path | None, **given: Any
) -> Result:
    """Before training: does failing the task pay better than doing it?

    This needs no workspace.
    """
    import msgspec

    from rewardguard_core.controls.exploit_search import judge
    from rewardguard_core.files import write_atomic
    from rewardguard_core.runners.child import Child
    from rewardguard_core.runners.search_messages import SearchJob
    from rewardguard_core.runners.searching import GRACE_SECONDS

    job = SearchJob(_place(make_env), given["seconds"], discount=given["discount"], most_steps=given["max_steps"])
    if Path(intended).is_file() and not intended.endswith(".py"):
        checkpoint = Path(intended)
    else:
        job.intended = _place(intended)
    job.checkpoint = str(checkpoint.resolve()) if checkpoint else None
    job.outcome = _place(given["outcome"]) if given["outcome"] else None
    child = partial(Child, Workspace.at(), Path.cwd(), job.seconds + GRACE_SECONDS, None)
    witness = judge(child, job, outcome := Outcome())
    if witness and save:
        program = msgspec.json.encode(witness.program).decode()
        write_atomic(
            save, _SAVED.format(how=witness.how, program=program, fields=witness.fields, seed=witness.seed).encode()
        )
    if page:
        from rewardguard_core.report.page import Section, write_page

        write_page(
            page,
            Section(make_env, outcome.status, outcome.reason),
            [Section.of("", outcome.status, outcome.reason, outcome, {})],
        )
    return shown(outcome, make_env, outcome.facts)
