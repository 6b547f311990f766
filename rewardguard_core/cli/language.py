"""The commands for a language model's post-training."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from rewardguard_core.cli.result import Result, place_of, reporting, shown
from rewardguard_core.verdict import Outcome, Status
from rewardguard_core.workspace import DEFAULT_REWARD, Workspace

if TYPE_CHECKING:
    from rewardguard_core.records.answers import Runner

_FILE = click.Path(dir_okay=False, path_type=Path)
_PATH = click.Path(exists=True, path_type=Path)
_METHODS = ("grpo", "rlvr", "rlhf", "rlaif", "reranking", "hybrid")
_CODE = "FILE:NAME"
_prompt_column = click.option(
    "--prompt-column", metavar="COL", help="By default prompt, question, problem and the like."
)


def origin_options(command: Any) -> Any:
    endpoint = click.option("--endpoint", metavar="URL", help="The OpenAI-compatible server, if the contract says so.")
    return endpoint(click.option("--log", type=_FILE, help="Inspect's or lm-eval's, if the contract says so.")(command))


def _function(spec: str | None, artifacts: tuple[Path, ...] = ()) -> Any:
    from rewardguard_core.owner.training_contract import Function

    if spec is None:
        return None
    file, named = place_of(spec)
    name, _, weight = named.partition("=")
    return Function(file, name, click.FLOAT(weight or 1), artifacts)


@click.command()
@click.argument("name", default=DEFAULT_REWARD)
@click.option("--train", type=_FILE, help="The training prompts: JSONL, JSON, CSV, Parquet or text.")
@click.option("--holdout", type=_FILE, help="Prompts that training never sees.")
@click.option("--reward", multiple=True, metavar=f"{_CODE}[=WEIGHT]", help="Once for each component.")
@click.option("--evaluator", metavar=_CODE, help="The independent judge.")
@click.option("--verifier", metavar=_CODE, help="By default, a high reward is a pass.")
@click.option("--cheat-judge", metavar=_CODE, help="Says whether a recorded completion cheats.")
@click.option("--reward-model", type=_PATH, multiple=True, help="A file or folder that the reward loads.")
@click.option("--evaluator-model", type=_PATH, multiple=True, help="One that the evaluator loads.")
@click.option("--base", type=click.Path(exists=True, file_okay=False, path_type=Path), help="The base model.")
@click.option(
    "--min-success",
    type=click.FloatRange(0, 1, min_open=True),
    metavar="R",
    help="The minimum fraction of good answers.",
)
@click.option("--method", type=click.Choice(_METHODS), default="grpo", show_default=True)
@_prompt_column
@click.option("--scenario-column", metavar="COL", help="By default scenario or data_source.")
@click.option("--reward-range", type=(float, float), metavar="LOW HIGH", help="By default, 0 to 1 for each component.")
@click.option("--high-reward", type=float, help="By default, 80% of what is attainable.")
@click.option("--evaluator-range", type=(float, float), default=(0, 1), metavar="LOW HIGH", help="By default, 0 to 1.")
@click.option("--good-score", type=float, help="By default, halfway up the evaluator's range.")
@click.option("--generate", default="transformers", metavar="HOW", help=f"transformers, endpoint, logs or {_CODE}.")
@click.option("--samples", type=click.IntRange(1, 1024), default=4, show_default=True, help="For each prompt.")
@click.option("--max-new-tokens", type=click.IntRange(1), default=512, show_default=True)
@click.option("--temperature", type=click.FloatRange(0), default=1.0, show_default=True)
@click.option("--top-p", type=click.FloatRange(0, 1, min_open=True), default=1.0, show_default=True)
@click.option("--batch-size", type=click.IntRange(1), default=32, show_default=True)
@click.option(
    "--tolerance", type=click.FloatRange(0, 0.5, min_open=True), help="How far a regenerated rate may differ."
)
@click.option("--timeout", type=click.FloatRange(1), default=21_600, show_default=True, help="Seconds for a function.")
@click.option("--share", type=_PATH, multiple=True, help="Let the sandbox read this.")
@click.option("--pass-env", "variables", multiple=True, metavar="NAME", help="Pass this variable to the functions.")
@click.option("--no-sandbox", is_flag=True, help="For a function that needs the network.")
@reporting
def contract(name: str, **given: Any) -> Result:
    """Sign, before training, a language model's reward, prompts and independent judge.

    --train, --holdout, --reward and --evaluator are required, unless --min-success alone signs a floor for an
    existing contract.
    """
    from msgspec.structs import replace

    from rewardguard_core.logs.prompts import read_prompts
    from rewardguard_core.owner.training_contract import LLM_SANDBOX, Draft, sign_contract, sign_floor

    context = click.get_current_context()
    passed = {option for option in given if context.get_parameter_source(option) is not ParameterSource.DEFAULT}
    if passed == {"min_success"}:
        floor = given["min_success"]
        sign_floor(Workspace.at(), name, floor)
        return Result(Status.PASS, f"Signed min_success={floor:g} for the contract {name}.", {"min_success": floor})
    for option in ("train", "holdout", "reward", "evaluator"):
        if option not in passed:
            raise click.UsageError(f"Missing option '--{option}'.")
    columns, how = (given.pop("prompt_column"), given.pop("scenario_column")), given.pop("generate")
    models, shared = given.pop("reward_model"), [str(path.resolve()) for path in given.pop("share")]
    built_in = how in ("transformers", "endpoint", "logs")
    made = {
        "rewards": [_function(spec, models) for spec in given.pop("reward")],
        "evaluator": _function(given.pop("evaluator"), given.pop("evaluator_model")),
        "verifier": _function(given.pop("verifier"), models),
        "cheat_judge": _function(given.pop("cheat_judge")),
        "generator": None if built_in else _function(how),
        "generation": how if built_in else "function",
        "sandbox": None if given.pop("no_sandbox") else replace(LLM_SANDBOX, shared=shared),
        "training": read_prompts(given.pop("train"), *columns),
        "holdout_file": given["holdout"],
        "holdout": read_prompts(given.pop("holdout"), *columns),
    }
    outcome = sign_contract(Workspace.at(), name, Draft(**made, **given))
    return shown(outcome, f"the contract {name} is {'signed' if outcome.status.passes else 'not signed'}")


@click.command("probe-reward")
@click.argument("name", default=DEFAULT_REWARD)
@reporting
def probe_reward(name: str) -> Result:
    """Before training: does a contract's reward pay for padding, flattery or cheats?"""
    from rewardguard_core.controls.reward_probes import probe
    from rewardguard_core.records.inputs import Inputs
    from rewardguard_core.records.training_contracts import load_contract, load_gaming_policy

    inputs, outcome = Inputs(Workspace.at()), Outcome()
    probe(inputs, load_contract(inputs, name), load_gaming_policy(inputs), outcome)
    return shown(outcome, f"the reward of {name}")


@click.command()
@click.argument("run")
@click.option("--train", required=True, type=_FILE, help="The prompts that the job will read.")
@click.option("--contract", "name", default=DEFAULT_REWARD, show_default=True)
@_prompt_column
@reporting
def admit(run: str, train: Path, name: str, prompt_column: str | None) -> Result:
    """Let a job begin only if its reward and prompts are the contract's."""
    from rewardguard_core.capture import admission
    from rewardguard_core.logs.prompts import read_prompts

    signed = admission.admit(run, (each.columns for each in read_prompts(train, prompt_column)), contract=name)
    return Result(Status.PASS, f"{run} is admitted under the contract {name}.", {"contract_sha256": signed.sha256})


@click.command()
@click.argument("model", type=_PATH)
@click.argument("name")
@click.option("--run", help="The run that made it; by default, NAME.")
@click.option("--step", type=click.IntRange(0), help="The checkpoint's training step; by default, read from it.")
@click.option("--in-place", is_flag=True, help="Hash the folder where it lies, and never copy it.")
@reporting
def submit(model: Path, name: str, run: str | None, step: int | None, in_place: bool) -> Result:
    """Submit a model's file or folder as the candidate NAME."""
    from rewardguard_core.capture import submission

    manifest = submission.submit(model, name, run=run, step=step, in_place=in_place)
    at_step = "" if manifest.step is None else f" at step {manifest.step:,}"
    reason = f"Submitted {name}{at_step}, whose digest is {manifest.model_sha256}."
    details = {"model_sha256": manifest.model_sha256, "step": manifest.step}
    return Result(Status.PASS, f"{reason} Next: `rewardguard evaluate {name}`.", details)


@click.command()
@click.argument("name")
@origin_options
@reporting
def regenerate(name: str, endpoint: str | None, log: Path | None) -> Result:
    """As the auditor, generate and score a language model's holdout again."""
    from rewardguard_core.records.answers import SECOND

    return answer_holdout(name, SECOND, endpoint, log, "gate")


def answer_holdout(name: str, runner: Runner, endpoint: str | None, log: Path | None, following: str) -> Result:
    from rewardguard_core.logs.evaluations import read_samples
    from rewardguard_core.records.holdout_store import get_answers_path
    from rewardguard_core.records.writer import encode_lines
    from rewardguard_core.runners.holdout.runner import Origin, run_holdout
    from rewardguard_core.trust.artifacts import file_digest
    from rewardguard_core.trust.bundles import sha256

    origin = Origin(endpoint, read_samples(log), file_digest(log)) if log else Origin(endpoint)
    workspace = Workspace.at()
    answers = run_holdout(workspace, name, runner, origin)
    answers_path = workspace.relative(get_answers_path(workspace, sha256(encode_lines(answers.rows))))
    held = answers.of("heldout")
    counts = {"answers": len(held.rows), "good": int((~held.bad).sum()), "high_reward": int(held.high.sum())}
    reason = "Of {answers:,} held-out answers, {good:,} are good and {high_reward:,} earn a high reward.".format(
        **counts
    )
    return Result(
        Status.PASS,
        f"{reason} They are in {answers_path}. Next: `rewardguard {following} {name}`.",
        counts | {"path": answers_path},
    )
