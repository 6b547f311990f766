"""CSV as trainers write it, and as people and spreadsheets save it."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from rewardguard_core.logs import cells
from rewardguard_core.logs.table import Table
from rewardguard_core.logs.text import half_written
from rewardguard_core.verdict import Missing, Refusal

SEPARATORS = ",;\t|"
_LOOK_AHEAD, _LOOK_AHEAD_CHARACTERS = 60, 1 << 21  # for the header
csv.field_size_limit(1 << 30)  # a cell may hold a whole completion


def _rows(text: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    """Each row that is not blank, with the line that it ends on."""
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    return ((reader.line_num, row) for row in reader if row)


def _is_data(cell: str) -> bool:
    return any(cells.number(cell, mark) is not None for mark in ".,")


def _find_header(text: str, path: Path) -> tuple[str, int, list[str]]:
    """The separator, and the header's line and names: the last row of names above the first of numbers."""
    best: tuple[tuple[bool, int, int], str, int, list[str]] | None = None
    for separator in SEPARATORS:
        rows = list(islice(_rows(text[:_LOOK_AHEAD_CHARACTERS], separator), _LOOK_AHEAD))
        rows = [(line, row) for line, row in rows if any(map(str.strip, row)) and not row[0].startswith("#")]
        headers = []
        for at, (line, row) in enumerate(rows):
            named = [cell for cell in row if cell.strip()]
            if not any(map(_is_data, named)):
                headers.append((len(named), at, line, row))
            elif (
                headers and len(named) > 1 and 2 * len(named) > min(4, max(headers)[0]) and len(row) >= max(headers)[0]
            ):
                break
        if headers:
            _, at, line, names = max(headers, key=lambda header: header[0])
            alike = Counter(len(row) for _, row in rows[at:])[len(names)]
            score = (len(names) > 1, alike * 2 > len(rows) - at, len(names))
            best = max(best, (score, separator, line, names)) if best else (score, separator, line, names)
    if not best:
        raise (
            Missing("is empty", path) if not text.strip() else Refusal("has no header that names its columns", path, 1)
        )
    return best[1:]


def read_delimited(path: Path, text: str, live: bool = False, lines_added: int = 0) -> Table:
    """`lines_added` says how many lines the caller put above the file's own."""
    import pyarrow as pa
    from pyarrow import csv as arrow_csv

    notes = []
    separator, header_line, header = _find_header(text, path)
    if not text.endswith("\n"):
        whole, _, last = text.rpartition("\n")
        if whole and (live or (len(next(_rows(last, separator), (0, []))[1]) < len(header) and '"' not in last)):
            text, notes = whole + "\n", [half_written(path)]
    body = text.split("\n", header_line)[header_line:]
    names = _unique(header)
    ragged: list[Any] = []

    def note_ragged(row: Any) -> str:
        ragged.append(row)
        return "skip"

    def data_rows() -> Iterator[tuple[int, list[str]]]:
        return ((line + header_line - lines_added, row) for line, row in _rows("".join(body), separator))

    table = arrow_csv.read_csv(
        pa.py_buffer("".join(body).encode() + b"\n"),
        arrow_csv.ReadOptions(column_names=names, block_size=1 << 24),
        arrow_csv.ParseOptions(delimiter=separator, newlines_in_values='"' in text, invalid_row_handler=note_ragged),
        arrow_csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), strings_can_be_null=True),
    )
    repeats = text.count(text.split("\n", header_line)[header_line - 1] + "\n") > 1
    if not ragged and not repeats and ', "' not in text[:_LOOK_AHEAD_CHARACTERS] and "\n#" not in "".join(body):
        columns = dict(zip(names, table.columns, strict=True))
        return Table(path, "CSV", columns, lambda row: (path, next(islice(data_rows(), row, None))[0]), notes)
    kept = list(_tidy_rows(data_rows(), header, path))
    columns = {name: [row[at] for _, row in kept] for at, name in enumerate(names)}
    return Table(path, "CSV", columns, lambda row: (path, kept[row][0]), notes)


def is_ragged(row: list[str], header: list[str]) -> bool:
    """Whether it stops short of the last named column, or holds something past the header's end."""
    return len(row) < len("\0".join(header).rstrip("\0").split("\0")) or any(map(str.strip, row[len(header) :]))


def _tidy_rows(rows: Iterator[tuple[int, list[str]]], header: list[str], path: Path) -> Iterator[tuple[int, list[str]]]:
    """Without comments, empty rows and the header that a restarted logger writes again."""
    width = len(header)
    for line, row in rows:
        if row == header or row[0].startswith("#") or not any(map(str.strip, row)):
            continue
        if is_ragged(row, header):
            raise Refusal(f"has {len(row)} field(s), but the header has {width}: {','.join(row)[:60]!r}", path, line)
        yield line, row + [""] * (width - len(row))


def _unique(header: list[str]) -> list[str]:
    names, seen = [], Counter[str]()
    for at, cell in enumerate(header, 1):
        name = re.sub(r"\s+", " ", cell.strip()) or f"column {at}"
        seen[name] += 1
        names.append(name if seen[name] == 1 else f"{name} ({seen[name]})")
    return names
