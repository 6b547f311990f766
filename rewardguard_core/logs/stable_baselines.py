"""Stable-Baselines3's monitor and evaluation files. Its progress.csv is plain CSV."""

import json
import re
from pathlib import Path

import numpy as np

from rewardguard_core.logs.delimited import read_delimited
from rewardguard_core.logs.table import Table, stack
from rewardguard_core.logs.text import read_text
from rewardguard_core.verdict import Refusal

MONITOR = "Stable-Baselines3 monitor"


def read_monitors(paths: list[Path], live: bool) -> Table:
    """The workers of one run. A monitor has no step: episodes are ordered by time, and their lengths summed."""
    tables, times = zip(*(_read_monitor(path, live) for path in paths), strict=True)
    table = tables[0] if len(tables) == 1 else stack(paths[0].parent, tables)
    order = np.argsort(np.concatenate(times), kind="stable")
    lengths = table.numbers(table.find("l") or "l", whole=True)
    steps = np.empty(len(order))
    steps[order] = np.nancumsum(lengths[order])
    table.columns["step"], table.step, table.format = np.where(np.isnan(lengths), np.nan, steps), "step", MONITOR
    return table


def _read_monitor(path: Path, live: bool) -> tuple[Table, np.ndarray]:
    text, note = read_text(path), None
    if ran_on := re.search(r"(?m)^r,l,t[^\n]*?[a-z](?=-?\d+(\.\d+)?,\d+,)|^r,l,t(?=-?\d)", text[:4096]):
        text, note = f"{text[: ran_on.end()]}\n{text[ran_on.end() :]}", "its header ran into its first row"
    elif bare := re.match(r"(#[^\n]*\n)?(-?\d[^,\n]*,\d+,\d[^\n]*)", text):
        extra = [f"column {at}" for at in range(4, bare[2].count(",") + 2)]
        text = f"{bare[1] or ''}{','.join(['r', 'l', 't', *extra])}\n{text[bare.start(2) :]}"
        note = "it has no header, so its columns were taken as r, l and t"
    table = read_delimited(path, text, live, lines_added=bool(note))
    if not all(map(table.find, "rlt")):
        raise Refusal("a monitor file needs the columns r, l and t", path)
    table.notes += [f"{path.name} was read although {note}."] if note else []
    seconds = np.nan_to_num(table.numbers(table.find("t") or "t"), nan=-1)
    # In append mode the clock starts again from 0.
    known = np.flatnonzero(seconds >= 0)
    seconds[known[1:]] += np.cumsum(np.where(np.diff(seconds[known]) < 0, seconds[known[:-1]], 0))
    started = re.search(r'"t_start"+: ([\d.]+)', text[:4096])
    return table, seconds + (json.loads(started[1]) if started else 0)


def read_evaluations(path: Path) -> Table:
    with np.load(path, allow_pickle=False) as arrays:
        if not {"timesteps", "results"} <= set(arrays):
            raise Refusal("is not Stable-Baselines3's evaluations.npz: it lacks timesteps or results", path)
        columns = {
            name: arrays[name].ravel().astype(np.float64)
            for name in ("results", "ep_lengths", "successes")
            if name in arrays
        }
        columns["timesteps"] = np.repeat(arrays["timesteps"], arrays["results"][0].size).astype(np.float64)
    whole = {name: column for name, column in columns.items() if len(column) == len(columns["results"])}
    return Table(path, "Stable-Baselines3 evaluations", whole, step="timesteps")
