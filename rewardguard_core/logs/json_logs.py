"""JSON and JSON Lines: plain rows, trainer_state.json, verl's file logger, RLlib's results, verifiers and lm-eval."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec

from rewardguard_core.logs.table import Table, from_rows
from rewardguard_core.logs.text import half_written, read_text
from rewardguard_core.verdict import Missing, Refusal

_decode = msgspec.json.Decoder().decode


def loads(text: str) -> Any:
    try:
        return _decode(text)
    except msgspec.DecodeError:
        return json.loads(text)  # Python's loggers write NaN, which is not JSON


def json_objects(path: Path, text: str, notes: list[str] | None = None) -> Iterator[tuple[int, dict[str, Any]]]:
    """Each line's object, with its number. A last line that is half written goes into `notes`."""
    lines = text.split("\n")
    for number, line in enumerate(lines, 1):
        try:
            if isinstance(row := loads(line), dict):
                yield number, row
                continue
            cause = "is not a JSON object"
        except (ValueError, RecursionError) as error:
            cause = f"is not valid JSON: {getattr(error, 'msg', error)}"
        if number == len(lines) and line.strip() and notes is not None:
            notes.append(half_written(path))
        elif line.strip():
            raise Refusal(cause, path, number)


def read_json_lines(path: Path, text: str | None = None) -> Table:
    rows, numbers, notes = [], [], list[str]()
    for number, row in json_objects(path, read_text(path) if text is None else text, notes):
        rows.append(row)
        numbers.append(number)
    if not rows:
        raise Missing("has no rows yet", path)
    table = _by_shape(path, rows)
    table.place, table.notes = table.place or (lambda row: (path, numbers[row])), notes
    return table


def _by_shape(path: Path, rows: list[dict[str, Any]]) -> Table:
    keys = rows[0].keys()
    if keys == {"step", "data"}:
        return Table(
            path, "verl file log", from_rows([{"step": row.get("step"), **(row.get("data") or {})} for row in rows])
        )
    if keys >= {"doc_id", "filter", "metrics"}:
        return Table(path, "lm-eval samples", from_rows(list(map(per_filter, rows))), single_evaluation=True)
    if "traces" in keys:
        traces = [_with_total(trace) for row in rows for trace in row.get("traces") or ()]
        return Table(path, "verifiers traces", from_rows(traces), lambda row: (path, None), single_evaluation=True)
    if "training_iteration" in keys:
        # Its rows repeat the whole configuration, and name the host.
        dropped = ("config", "hostname", "node_ip", "hist_stats")
        return Table(
            path, "RLlib results", from_rows([{k: v for k, v in row.items() if k not in dropped} for row in rows])
        )
    if keys >= {"example_id", "completion", "reward"}:
        return Table(path, "verifiers results", from_rows(rows), single_evaluation=True)
    return Table(path, "verl dump" if keys >= {"input", "output", "score"} else "JSON Lines", from_rows(rows))


def per_filter(row: dict[str, Any]) -> dict[str, Any]:
    """A document appears once for each filter, and their scores must not be pooled. The names are lm-eval's."""
    return {f"{metric},{row.get('filter')}": row.get(metric) for metric in row.get("metrics") or ()}


def _with_total(trace: dict[str, Any]) -> dict[str, Any]:
    rewards = {name: each for name, each in (trace.get("rewards") or {}).items() if each}
    total = sum(each["score"] * each["weight"] for each in rewards.values()) if rewards else None
    scores = {name: each["score"] for name, each in rewards.items()}
    return {
        "reward": total,
        "rewards": scores,
        "metrics": trace.get("metrics"),
        "completion": (trace.get("nodes") or [])[-1:],
    }


def read_json(path: Path) -> Table:
    from rewardguard_core.logs.inspect_logs import table_of_samples

    text = read_text(path)
    try:
        document = loads(text)
    except (ValueError, RecursionError) as error:
        if getattr(error, "msg", "") == "Extra data":  # JSON Lines under another name, as RLlib's are
            return read_json_lines(path, text)
        raise Refusal(
            f"is not valid JSON: {getattr(error, 'msg', error)}", path, getattr(error, "lineno", None)
        ) from None
    match document:
        case {"log_history": list(rows)}:
            return Table(path, "trainer_state.json", from_rows(rows))
        case {"eval": dict(), "status": str(status)}:
            return table_of_samples(path, document.get("samples") or [], status)
        case {"columns": list(names), "data": list(rows)}:
            return Table(path, "W&B table", from_rows([dict(zip(names, row, strict=True)) for row in rows]))
        case list(rows) if rows and all(isinstance(row, dict) for row in rows):
            return Table(path, "JSON rows", from_rows(rows))
        case dict():
            return _by_shape(path, [document])
    raise Refusal("is JSON, but not a list of rows or a log that is known", path)
