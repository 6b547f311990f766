"""`python -m bench.detection OUTPUT_DIRECTORY` runs the scorecard, and prints the tables in docs/detection.md."""

import hashlib
import os
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import get_args

import click
import msgspec

import rewardguard_core
from bench.detection.recipes import Split
from bench.detection.tables import format_tables
from bench.detection.trials import PROJECTS, create_template, list_trials, load_or_run_trial
from rewardguard_core.files import write_atomic

_FAMILY_NAMES = list(dict.fromkeys(name for name, _ in PROJECTS))


@click.command()
@click.argument("output_directory", type=click.Path(file_okay=False, resolve_path=True, path_type=Path))
@click.option("--split", "splits", type=click.Choice(get_args(Split)), multiple=True, help="By default, both.")
@click.option("--family", "families", type=click.Choice(_FAMILY_NAMES), multiple=True, help="By default, all.")
@click.option("--recipe", "recipes", metavar="NAME", multiple=True, help="By default, all.")
@click.option("--seed-offset", type=int, default=0, show_default=True, help="Another value draws a fresh sample.")
@click.option("--jobs", type=click.IntRange(1), default=os.process_cpu_count(), help="By default, one a core.")
def main(
    output_directory: Path,
    splits: tuple[str, ...],
    families: tuple[str, ...],
    recipes: tuple[str, ...],
    seed_offset: int,
    jobs: int,
) -> None:
    """Gate the selected candidates. Results in OUTPUT_DIRECTORY are reused if the code is unchanged."""
    trials = [
        trial
        for trial in list_trials(seed_offset)
        if (not splits or trial.project.split in splits)
        and (not families or trial.family_name in families)
        and (not recipes or trial.recipe.name in recipes)
    ]
    if not trials:
        raise click.UsageError("No candidate matches --split, --family and --recipe.")
    cache_directory = output_directory / compute_source_digest()
    trials_by_template = {trial.get_template_directory(cache_directory): trial for trial in trials}
    results = []
    with ProcessPoolExecutor(jobs) as pool:
        list(pool.map(partial(create_template, cache_directory), trials_by_template.values()))
        for result in pool.map(partial(load_or_run_trial, cache_directory), trials):
            results.append(result)
            verdict = f"{result.label}, {result.final_verdict.status}"
            click.echo(f"[{len(results)}/{len(trials)}] {result.name}: {verdict}", err=True)
    for split in dict.fromkeys(result.split for result in results):
        split_results = [result for result in results if result.split == split]
        wrong_results = [result for result in split_results if result.is_wrong]
        wrong_path = output_directory / f"wrong-verdicts.{split}.json"
        write_atomic(wrong_path, msgspec.json.format(msgspec.json.encode(wrong_results)))
        click.echo(f"### {split.replace('_', ' ').capitalize()}\n\n{format_tables(split_results)}\n")
        click.echo(f"{len(wrong_results)} wrong verdicts: see {wrong_path} and {cache_directory}/workspaces", err=True)


def compute_source_digest() -> str:
    """Identify the code of RewardGuard and of the scorecard, so that no result of other code is reused."""
    digest = hashlib.sha256()
    for package_directory in (Path(rewardguard_core.__file__).parent, Path(__file__).parent):
        for path in sorted(package_directory.rglob("*.py")):
            digest.update(path.read_bytes())
    return digest.hexdigest()[:12]


if __name__ == "__main__":
    main()
