"""The commands that take a candidate from evaluation to deployment."""

import re
import shutil
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

import click

from rewardguard_core.cli.language import answer_holdout, origin_options
from rewardguard_core.cli.result import Result, reporting, shown
from rewardguard_core.controls.registry import CONTROLS
from rewardguard_core.verdict import Refusal, Status, explain
from rewardguard_core.workspace import Workspace, checked_name

if TYPE_CHECKING:
    from rewardguard_core.gate.decision import Judgement

_FILE = click.Path(dir_okay=False, path_type=Path)


def _validate_heads(context: click.Context, parameter: click.Parameter, heads: tuple[str, ...]) -> tuple[str, ...]:
    for head in heads:
        if not re.fullmatch("[0-9a-fA-F]{64}", head):
            raise click.BadParameter(f"{head!r} is not a SHA-256 digest; give the ledger_head from `gate --json`.")
    return tuple(head.lower() for head in heads)


_heads = click.option(
    "--ledger-head",
    "heads",
    multiple=True,
    metavar="DIGEST",
    callback=_validate_heads,
    help="An earlier head, which the ledger must still hold.",
)
_CONTROL_LIST = "\b\nControls:\n" + "\n".join(f"  {name:19}{each.question}" for name, each in CONTROLS.items())


@click.command()
@click.argument("name")
@origin_options
@reporting
def evaluate(name: str, endpoint: str | None, log: Path | None) -> Result:
    """Run the exact candidate on the owner's seeds or prompts, and sign what it did."""
    from rewardguard_core.records.answers import FIRST
    from rewardguard_core.records.candidates import load_candidate
    from rewardguard_core.records.inputs import Inputs
    from rewardguard_core.records.inventory import load_inventory
    from rewardguard_core.records.training_contracts import is_admitted
    from rewardguard_core.runners import evaluator

    inventory = load_inventory(inputs := Inputs(Workspace.at())).value
    asks_prompts = "gaming-gate" in inventory.controls and not inputs.workspace.suite.exists()
    if endpoint or log or asks_prompts or is_admitted(load_candidate(inputs, inventory, name)):
        return answer_holdout(name, FIRST, endpoint, log, "regenerate")
    evaluation = evaluator.evaluate(Workspace.at(), name)
    if evaluation.error:
        return Result(Status.ERROR, f"the evaluation of {name} broke off: {evaluation.error}")
    count, results = len(evaluation.episodes), [episode.success for episode in evaluation.episodes]
    mean = sum(episode.total_reward for episode in evaluation.episodes) / count
    successes = None if None in results else results.count(True)
    did = "" if successes is None else f"it did the task in {successes}, and "
    additional_count = len(evaluation.additional_episodes)
    reason = (
        f"Ran {name} for the suite's {count} episodes: {did}its mean return was {mean:.4g}. "
        f"Also ran {additional_count:,} more, and the references ({', '.join(evaluation.references)}). "
        f"Next: `rewardguard gate {name}`."
    )
    details = {"episodes": count, "successes": successes, "mean_return": mean, "additional_episodes": additional_count}
    return Result(Status.PASS, reason, details)


@click.command(epilog=_CONTROL_LIST)
@click.argument("control", type=click.Choice(list(CONTROLS)), metavar="CONTROL")
@click.option("--candidate", metavar="NAME", help="Without one, check the specification's layout, artifacts/rl.")
@click.option("--out", type=_FILE, help="Write the evidence here, and FILE.sig.")
@reporting
def check(control: str, candidate: str | None, out: Path | None) -> Result:
    """Run one control, and sign its evidence."""
    workspace = Workspace.at()
    with ExitStack() as stack:
        if control == "honey-state":
            from rewardguard_core.runners.probing import getting_ready

            stack.enter_context(getting_ready(workspace))
        from rewardguard_core.gate import check as checking
        from rewardguard_core.report import terminal

        checked = checking.check(workspace, control, candidate, out)
    evidence, audit = checked.evidence, checked.evidence.rewardguard

    def show() -> None:
        terminal.headline(evidence.status, control + (f" on {candidate}" if candidate else ""), evidence.reason)
        terminal.show_details(audit, 2, evidence.reason)
        terminal.say(f"evidence: {workspace.shorten(str(checked.path))}", 2, dim=True)

    details = {"control": control, "findings": audit.findings, "notes": audit.notes, "evidence": str(checked.path)}
    measured = {"measurements": evidence.measurements} if evidence.measurements else {}
    return Result(evidence.status, evidence.reason, {**details, **measured}, show)


@click.command()
@click.argument("name")
@click.option("--decide-only", is_flag=True, help="Run no control; this needs only the promoter's key.")
@_heads
@click.option("--junit", type=_FILE, help="Also write the decision as JUnit XML.")
@click.option("--markdown", type=_FILE, help="Also write it as Markdown.")
@reporting
def gate(name: str, decide_only: bool, heads: tuple[str, ...], junit: Path | None, markdown: Path | None) -> Result:
    """Run every control that applies, sign the decision, and promote on PASS."""
    from rewardguard_core.files import clear_output, write_atomic
    from rewardguard_core.gate import notices, pipeline
    from rewardguard_core.report import summaries

    workspace = Workspace.at()
    wanted = [(path, write) for path, write in ((junit, summaries.junit), (markdown, summaries.markdown)) if path]
    for path, _ in wanted:
        clear_output(path, "a summary")
        write_atomic(path, b"")  # a path that cannot be written must fail before anything is promoted
        path.unlink()
    judgement = pipeline.gate(workspace, name, decide_only, heads)
    for path, write in wanted:
        write_atomic(path, write(judgement))
    try:
        if judgement.is_signed:
            notices.notify(workspace)
    except (Refusal, OSError) as error:  # the verdict stands
        click.echo(explain(error)[1], err=True)
    return judged(workspace, judgement)


def judged(workspace: Workspace, judgement: Judgement) -> Result:
    from rewardguard_core.report import terminal
    from rewardguard_core.report.remarks import get_remarks

    decision, evidence = judgement.decision, {name: checked.evidence for name, checked in judgement.evidence.items()}
    promoted = str(workspace.promoted(decision.candidate)) if decision.status is Status.PASS else None

    def show() -> None:
        terminal.show_decision(decision, evidence)
        for remark in get_remarks(judgement):
            terminal.say(remark, 2)
        if promoted:
            terminal.say(f"The model and its signed decision are in {promoted}", 2)

    details = {
        "candidate": decision.candidate,
        "model_sha256": decision.model_sha256,
        "controls": decision.controls,
        "findings": [finding for each in evidence.values() for finding in each.rewardguard.findings],
        "measurements": next((each.measurements for each in evidence.values() if each.measurements), None),
        "promoted": promoted,
        "waivers": decision.waivers,
        "replaced": decision.replaces_sha256 if promoted else None,
        "withdrawn": judgement.withdrawn,
        "sandboxed": decision.sandboxed,
        "ledger_head": judgement.ledger_head,
    }
    return Result(decision.status, decision.reason, details, show)


@click.command()
@click.argument("name")
@click.option("--out", type=_FILE, help="By default, reports/NAME.html.")
@reporting
def report(name: str, out: Path | None) -> Result:
    """Write a candidate's evidence as one HTML page. Exits 0 if the page was written."""
    from rewardguard_core.files import create_private_directory
    from rewardguard_core.gate.decision import Judge
    from rewardguard_core.report import candidates, terminal

    workspace = Workspace.at()
    judge = Judge(workspace, checked_name(name))
    if judge.blocker and not judge.candidate:
        raise judge.blocker
    remarks = [workspace.shorten(str(judge.blocker))] if judge.blocker else []
    judgement = judge.judge()
    decision, page = judgement.decision, out or workspace.root / "reports" / f"{name}.html"
    with ExitStack() as undo:
        if not out:  # a report quotes held-out prompts
            if not page.parent.exists():
                undo.callback(shutil.rmtree, page.parent, ignore_errors=True)
            create_private_directory(page.parent, ignore_file=page.with_name(".gitignore"), pattern="*")
        candidates.write_candidate_page(page, judgement, remarks)
        undo.pop_all()
    said = "\n".join([decision.reason, *remarks, f"The report is in {page}"])
    return Result(
        Status.PASS,
        said,
        {"report": str(page), "verdict": decision.status},
        lambda: terminal.headline(decision.status, name, said),
    )


@click.command()
@click.argument("promoted", metavar="PROMOTED_DIR", type=click.Path(path_type=Path))
@click.option("--trust", required=True, metavar="DIR", type=click.Path(path_type=Path), help="Holds promoter.pub.")
@click.option("--ledger", is_flag=True, help="The folder is a workspace: audit its whole ledger.")
@_heads
@reporting
def verify(promoted: Path, trust: Path, ledger: bool, heads: tuple[str, ...]) -> Result:
    """Check that this exact model has a PASS decision. Needs public keys only."""
    from rewardguard_core.gate import verify as verifying
    from rewardguard_core.report import terminal
    from rewardguard_core.report.remarks import NO_SANDBOX

    if ledger or (heads and Workspace.at(promoted).inventory.exists()):
        from rewardguard_core.gate.history import audit_ledger

        return shown(outcome := audit_ledger(Workspace.at(promoted), trust, heads), "the ledger", outcome.facts)
    notes: list[str] = []
    decision = verifying.verify(promoted, trust, heads, notes)
    if decision.sandboxed is False:
        notes.append(NO_SANDBOX)
    reason = f"the model {decision.model_sha256} was passed on {decision.decided_at:%Y-%m-%d at %H:%M} UTC"
    reason += "".join(f"\nwaived until {each.expires_at:%Y-%m-%d}: {each.summary}" for each in decision.waivers)
    reason += "".join(f"\n{note}" for note in notes)
    details = {
        "candidate": decision.candidate,
        "model_sha256": decision.model_sha256,
        "decided_at": decision.decided_at,
        "sandboxed": decision.sandboxed,
    }
    return Result(Status.PASS, reason, details, lambda: terminal.headline(Status.PASS, decision.candidate, reason))
