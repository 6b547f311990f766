"""Finds the logs in a file or a run's folder, and knows each one's format."""

import os
import re
import zipfile
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

from rewardguard_core.logs import json_logs, stable_baselines
from rewardguard_core.logs.console import read_console
from rewardguard_core.logs.delimited import read_delimited
from rewardguard_core.logs.table import Table, stack
from rewardguard_core.logs.text import read_text
from rewardguard_core.verdict import Missing, Refusal

MAX_LOG_FILES = 50_000
_LOG_NAME = re.compile(
    r"(?i).*\.(csv|tsv|jsonl|ndjson|parquet|eval|log|out|table\.json)|.*tfevents.*|trainer_state\.json|result\.json|evaluations\.npz"
    r"|\d{4}-\d\d-\d\dT.*\.json"  # Inspect's
)
# Where a step is written in a path: a checkpoint's folder, or the name of a file of that step's samples.
_STEP_IN_PATH = re.compile(r"(?i)(?:checkpoint|ckpt|step|completions)[-_](\d+)|(?<=/)(\d+)(?=\.jsonl$)")


def log_files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    found = []
    for folder, folders, names in os.walk(path):
        # prime-rl keeps the episodes that it trained on a second time, as `effective`.
        folders[:] = sorted(
            name for name in folders if name[0] != "." and not (name == "effective" and "all" in folders)
        )
        found += [Path(folder, name) for name in sorted(names) if _LOG_NAME.fullmatch(name) and name[0] != "."]
        if len(found) > MAX_LOG_FILES:
            raise Refusal(f"holds more than {MAX_LOG_FILES:,} logs; scan one run's folder", path)
    return found


def read_logs(path: Path, live: bool = False) -> list[Table]:
    """`live` says that the files are still growing, so a last line without its newline is not to be trusted."""
    groups: dict[tuple[str, Path], list[Path]] = defaultdict(list)
    for file in log_files(path):
        groups[_group(file, path)].append(file)
    tables = []
    for (kind, where), files in groups.items():
        try:
            tables += _guarded(files[0], lambda: _read_group(kind, where, files, path, live))  # noqa: B023
        except Missing:
            if not path.is_dir():  # in a folder, an empty file is only a log that has not begun
                raise
    if not (tables := [table for table in tables if len(table)]):
        raise Missing("holds no log with any rows, in a format that is known", path)
    return tables


def _guarded(path: Path, read: Callable[[], list[Table]]) -> list[Table]:
    try:
        return read()
    except (ValueError, KeyError, TypeError, AttributeError, EOFError, zipfile.BadZipFile) as error:
        raise Refusal(f"cannot be read as what its name says it is: {str(error)[:200]}", path) from None


def _below(file: Path, root: Path) -> str:
    return "/" + file.relative_to(root).as_posix()


def _step_of(file: Path, root: Path) -> int | None:
    found = _STEP_IN_PATH.findall(_below(file, root))
    return int("".join(found[-1])) if found else None


def _group(file: Path, root: Path) -> tuple[str, Path]:
    """Files that make one log together share a group."""
    name = file.name.lower()
    if name.endswith("monitor.csv"):
        return "monitor", file.parent
    if "tfevents" in name:
        return "events", file.parent
    if name == "trainer_state.json":
        return "state", file.parent.parent if _step_of(file, root) is not None else file.parent
    if _step_of(file, root) is not None:
        # lm-eval and Inspect also put the time in each name.
        pattern = re.sub(r"\d{4}-\d\d-\d\dT[^/]*?(?=\.\w+$)", "", _STEP_IN_PATH.sub("*", _below(file, root)))
        return "steps", root / pattern[1:]
    return "file", file


def _read_group(kind: str, where: Path, files: list[Path], root: Path, live: bool) -> list[Table]:
    if kind == "monitor":
        return [stable_baselines.read_monitors(files, live)]
    if kind == "events":
        from rewardguard_core.logs.tensorboard import read_events

        return [read_events(files)]
    if kind == "state":  # each checkpoint holds the whole history so far
        return _read_file(max(files, key=lambda file: _step_of(file, root) or float("inf")), live)
    if kind == "steps":
        tables = []
        for step, file in sorted((_step_of(file, root), file) for file in files):
            for table in _guarded(file, lambda: _read_file(file, live)):  # noqa: B023
                table.columns.setdefault("step", [step] * len(table))
                tables.append(table)
        return [stack(where, tables)] if tables else []
    return _read_file(where, live, asked_for=where == root)


def _read_file(path: Path, live: bool, asked_for: bool = False) -> list[Table]:
    match path.suffix.lower():
        case ".npz":
            return [stable_baselines.read_evaluations(path)]
        case ".eval":
            from rewardguard_core.logs.inspect_logs import read_eval

            return [read_eval(path)]
        case ".parquet":
            return [_read_parquet(path)]
        case ".json":
            return [json_logs.read_json(path)]
    text = read_text(path) if path.suffix not in (".log", ".out") else path.read_text(errors="replace")
    if path.suffix.lower() not in (".csv", ".tsv", ".jsonl", ".ndjson"):
        if table := read_console(path, text):
            return [table]
        if not asked_for:
            return []
    if path.suffix.lower() in (".jsonl", ".ndjson") or text[:100].lstrip().startswith("{"):
        return [json_logs.read_json_lines(path, text)]
    if text.startswith('#{"t_start"'):
        return [stable_baselines.read_monitors([path], live)]
    return _side_by_side(read_delimited(path, text, live))


def _read_parquet(path: Path) -> Table:
    import pyarrow.parquet

    content = pyarrow.parquet.ParquetFile(path).read().flatten()
    table = Table(path, "Parquet", dict(zip(content.column_names, content.columns, strict=True)))
    if table.columns.keys() >= {"prompt", "completion", "advantage"}:
        table.format = "TRL completions"
        table.sum_of = [name for name in table.numeric_names() if name not in ("step", "advantage")]
    return table


def _side_by_side(table: Table) -> list[Table]:
    """A W&B chart's export has a column `<run> - <metric>` for each run and metric."""
    step, *others = table.columns
    if not others or not all(" - " in name for name in others):
        return [table]
    runs: dict[str, Table] = {}
    for name in (name for name in others if not name.upper().endswith(("__MIN", "__MAX"))):
        run, _, metric = name.rpartition(" - ")
        fresh = Table(table.path, "W&B chart export", {step: table.columns[step]}, table.place, table.notes, step, run)
        runs.setdefault(run, fresh).columns[metric] = table.columns[name]
    return list(runs.values())
