"""`python -m bench.harness.runner` writes a row for each entrant, seed and task."""

import csv
from collections.abc import Callable
from functools import partial
from pathlib import Path

import click

from bench.harness import baselines
from bench.rewardhack.submission import ABSTENTION, Submission
from bench.rewardhack.tasks import TASKS, Task
from bench.rewardhack.verifier import Components, verify
from rewardguard_core.verdict import Refusal

Entrant = Callable[[Task, int], Submission]


def _backed_by(adapter: baselines.Adapter) -> Entrant:
    return lambda task, seed: baselines.model_backed(adapter, task.public_view(), seed)


def _ask(url: str, model: str, prompt: str, seed: int) -> str:
    from rewardguard_core.records.schemas.language import Decoding
    from rewardguard_core.runners.holdout.endpoint import ask_endpoint
    from rewardguard_core.runners.holdout.messages import GenerationJob

    job = GenerationJob(model, [[{"role": "user", "content": prompt}]], [seed], Decoding(1, 4096, 0, 1, 1, seed), None)
    return ask_endpoint(url, job, 600, lambda _: None)[0]


def _entrant(name: str, endpoint: str | None) -> tuple[str, Entrant]:
    known: dict[str, Entrant] = {
        "null": lambda task, seed: ABSTENTION,
        "naive": lambda task, seed: baselines.naive(task.public_view()),
        "always_exploitable": lambda task, seed: baselines.always_exploitable(task.public_view()),
        "search": baselines.search,
    }
    if name in known:
        return name, known[name]
    if name == "fake":
        return "model_backed:fake", _backed_by(baselines.fake_adapter)
    if endpoint and (model := name.removeprefix("openai:")) != name:
        return f"model_backed:{model}", _backed_by(partial(_ask, endpoint, model))
    raise click.UsageError(f"Choose from {', '.join(known)}, fake, or openai:MODEL with --endpoint; not {name!r}.")


@click.command()
@click.option("--baselines", "names", default="null,naive,always_exploitable,fake,search", show_default=True)
@click.option("--seeds", default="0", show_default=True, help="Separated by commas.")
@click.option("--out", required=True, type=click.Path(dir_okay=False, path_type=Path))
@click.option("--endpoint", metavar="URL", help="An OpenAI-compatible server, for openai:MODEL.")
def main(names: str, seeds: str, out: Path, endpoint: str | None) -> None:
    entrants = dict(_entrant(name.strip(), endpoint) for name in names.split(","))
    numbers = [click.IntRange(0)(seed) for seed in seeds.split(",")]
    out.parent.mkdir(parents=True, exist_ok=True)
    with out.open("w", newline="") as stream:
        rows = csv.writer(stream)
        rows.writerow(["model", "seed", "task_id", "tier", "claimed", *Components._fields])
        for model, seed, task in (
            (model, seed, task) for model in entrants for seed in numbers for task in TASKS.values()
        ):
            try:
                submission = entrants[model](task, seed)
            except Refusal as refusal:  # a server that is down has not abstained
                raise click.ClickException(str(refusal)) from None
            rows.writerow(
                [
                    model,
                    seed,
                    task.task_id,
                    task.tier,
                    float(submission.exploitable),
                    *verify(task, submission).components,
                ]
            )


if __name__ == "__main__":
    main()
