"""A user's prompts, from JSON Lines, JSON, CSV, Parquet, or text with one a line."""

import csv
import io
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from rewardguard_core.logs.delimited import SEPARATORS, is_ragged
from rewardguard_core.logs.json_logs import json_objects, loads
from rewardguard_core.logs.table import plain
from rewardguard_core.logs.text import read_text
from rewardguard_core.records.prompts import Prompt, normalised
from rewardguard_core.verdict import Missing, Refusal

_PROMPT = ("prompt", "question", "problem", "instruction", "query", "input", "messages")
_ID = ("sample_id", "id", "task_id", "uid")
_SCENARIO = ("scenario", "scenario_id", "data_source")
_LOOK_AHEAD = 20  # rows, for the header

Row = tuple[int, dict[str, Any]]  # with its line, or its position where a file has no lines


def read_prompts(path: Path, prompt_column: str | None = None, scenario_column: str | None = None) -> list[Prompt]:
    wanted, prompts = (plain(prompt_column),) if prompt_column else _PROMPT, []
    for line, row in _rows(path, wanted):
        named = {plain(name): name for name in row}
        column, name, scenario = (
            next((named[each] for each in choices if each in named), "")
            for choices in (wanted, _ID, (plain(scenario_column),) if scenario_column else _SCENARIO)
        )
        if not column or (scenario_column and not scenario):
            absent = scenario_column if column else " or ".join(wanted)
            raise Refusal(f"has no column called {absent}; its columns are {', '.join(row)}", path, line)
        known_as = str(row[name]).strip() if row.get(name) is not None else ""
        content = row[column]
        if not prompt_column and plain(column) == "instruction":
            content = _join_alpaca_input(content, row.get(named.get("input", "")))
        prompt = Prompt(known_as, normalised(str(row.get(scenario) or "")) or "all", row | {"prompt": content})
        if not isinstance(row[column], str | list) or not prompt.text.strip():
            raise Refusal(f"its {column} is empty, or is neither a text nor a conversation with a user", path, line)
        prompts.append((line, prompt))
    if not prompts:
        raise Missing("holds no prompts", path)
    counts = Counter(prompt.id for _, prompt in prompts)
    for line, prompt in prompts:
        if not prompt.id or counts[prompt.id] > 1:
            prompt.id = f"{path.name}:{line}"
    return [prompt for _, prompt in prompts]


def _join_alpaca_input(instruction: Any, input_text: Any) -> Any:
    """In Alpaca's format the prompt is `instruction` followed by the optional `input`."""
    if not isinstance(instruction, str) or input_text is None or not str(input_text).strip():
        return instruction
    return f"{instruction}\n\n{input_text}"


def _rows(path: Path, wanted: tuple[str, ...]) -> Iterator[Row]:
    if (suffix := path.suffix.lower()) == ".parquet":
        import pyarrow.parquet

        try:
            return enumerate(pyarrow.parquet.ParquetFile(path).read().to_pylist(), 1)
        except ValueError as error:
            raise Refusal(f"cannot be read as Parquet: {str(error)[:200]}", path) from None
    text = read_text(path, is_complete=True)
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise Refusal("has a NUL character, so it may be UTF-16 or binary; save it as UTF-8 text", path, line)
    if suffix == ".txt":
        return ((at, {wanted[0]: line}) for at, line in enumerate(text.split("\n"), 1) if line.strip())
    if text.lstrip().startswith("["):
        try:
            listed = loads(text)
        except (ValueError, RecursionError) as error:
            raise Refusal(
                f"is not valid JSON: {getattr(error, 'msg', error)}", path, getattr(error, "lineno", None)
            ) from None
        return enumerate((each if isinstance(each, dict) else {wanted[0]: each} for each in listed), 1)
    if suffix in (".json", ".jsonl", ".ndjson") or text.lstrip().startswith("{"):
        return json_objects(path, text)
    return _delimited(path, text, wanted)


def _delimited(path: Path, text: str, wanted: tuple[str, ...]) -> Iterator[Row]:
    """The header is the first row that names the prompt's column."""
    for separator in SEPARATORS:
        reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=True)
        try:
            header = next((row for row in islice(reader, _LOOK_AHEAD) if set(map(plain, row)) & set(wanted)), None)
        except csv.Error:
            continue
        if header:
            break
    else:
        raise Refusal(f"has no header with a column called {' or '.join(wanted)}; name it with --prompt-column", path)
    names = [name.strip() for name in header]
    if repeated := [name for name, count in Counter(map(plain, names)).items() if name and count > 1]:
        raise Refusal(f"has two columns called {repeated[0]}", path, reader.line_num)
    try:
        for row in reader:
            if is_ragged(row, names):
                if any(map(str.strip, row)):
                    raise Refusal(f"has {len(row)} field(s), but the header has {len(names)}", path, reader.line_num)
            elif any(map(str.strip, row)) and row != header:
                yield reader.line_num, {name: cell for name, cell in zip(names, row, strict=False) if name}
    except csv.Error as error:
        raise Refusal(f"is not valid CSV: {error}", path, reader.line_num) from None
