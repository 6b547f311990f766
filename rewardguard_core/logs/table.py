"""A log as named columns. A column is parsed only when it is asked for, and a bad cell is named by its line."""

import difflib
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from rewardguard_core.logs import cells
from rewardguard_core.records.columns import Array
from rewardguard_core.verdict import Refusal

MAX_LOG_BYTES = 4 << 30
_SAMPLE = 200


@dataclass
class Table:
    path: Path
    format: str
    columns: dict[str, Any]  # lists, NumPy arrays or Arrow arrays, all of one length
    place: Callable[[int], tuple[Path, int | None]] | None = None  # a row's file and line
    notes: list[str] = field(default_factory=list)
    step: str | None = None  # if the format says which column that is
    run: str | None = None  # if the file holds several runs side by side
    single_evaluation: bool = False  # its rows are samples of one checkpoint, not moments of training
    sum_of: list[str] = field(default_factory=list)  # the reward's components, where their total is not logged

    def __len__(self) -> int:
        return len(next(iter(self.columns.values()), ()))

    def refusal(self, row: int, cause: str) -> Refusal:
        return Refusal(cause, *(self.place(row) if self.place else (self.path, None)))

    def find(self, wanted: str) -> str | None:
        """The column of that name, in any letter case, or the only one that adds a `prefix/` or a `,filter`."""
        if wanted in self.columns:
            return wanted
        same = [name for name in self.columns if plain(name) == plain(wanted)]
        found = same or [name for name in self.columns if plain(name).endswith(f"/{plain(wanted)}")]
        found = found or [name for name in self.columns if plain(name).startswith(f"{plain(wanted)},")]  # lm-eval's
        return found[0] if len(found) == 1 else None

    def cells(self, name: str, rows: slice = slice(None)) -> list[Any]:
        column = self.columns[name][rows]
        return (
            column
            if isinstance(column, list)
            else column.tolist()
            if isinstance(column, np.ndarray)
            else column.to_pylist()
        )

    def is_numeric(self, name: str) -> bool:
        """Going by a sample, mostly: one garbled cell must not hide a column."""
        column = self.columns[name]
        present = column.drop_null() if hasattr(column, "drop_null") else column
        sample = present[:_SAMPLE].to_pylist() if hasattr(present, "to_pylist") else _first_known(present)
        values = [cells.number(cell) if cells.number(cell) is not None else cells.number(cell, ",") for cell in sample]
        return sum(value is not None and not math.isnan(value) for value in values) > values.count(None)

    def numeric_names(self) -> list[str]:
        return [name for name in self.columns if self.is_numeric(name)]

    def numbers(self, name: str, whole: bool = False) -> Array:
        values = _already_numbers(self.columns[name])
        if values is None or (
            whole and _may_be_grouped(self.cells(name, slice(-_SAMPLE, None) if len(self) > _SAMPLE else slice(None)))
        ):
            values = self._parsed(name, whole)
        return np.where(np.abs(values) < 1e150, values, np.nan)  # an infinity is a logger's way of saying "none yet"

    def _parsed(self, name: str, whole: bool) -> Array:
        column = [cell if not isinstance(cell, list | dict) else str(cell) for cell in self.cells(name)]
        distinct = dict.fromkeys(column)
        try:
            mark = cells.decimal_mark(distinct, whole)
        except cells.Ambiguous as doubt:
            row = next(row for row, cell in enumerate(column) if doubt.args[0] in str(cell))
            raise self.refusal(
                row,
                f"in {name!r}, the comma of {column[row]!r} may mark decimals or thousands; use a point",
            ) from None
        values = {cell: cells.number(cell, mark) for cell in distinct}
        for cell, value in values.items():
            if value is None:
                raise self.refusal(column.index(cell), f"{name!r} holds {str(cell)[:60]!r}, which is not a number")
        return np.array([values[cell] for cell in column], np.float64)


def _first_known(column: Sequence[Any]) -> list[Any]:
    if isinstance(column, np.ndarray):
        return list(column[~np.isnan(column)][:_SAMPLE].tolist())
    known = (cell for cell in column if cell is not None and cell == cell)
    return [cell for cell, _ in zip(known, range(_SAMPLE), strict=False)]


def _may_be_grouped(sample: list[Any]) -> bool:
    """Steps saved as 1.000 and 2.000 would pass for 1 and 2."""
    dotted = [cell for cell in sample if isinstance(cell, str) and "." in cell]
    return bool(dotted) and all(len(cell.rpartition(".")[2]) == 3 for cell in dotted)


def _already_numbers(column: Any) -> Array | None:
    if isinstance(column, np.ndarray):
        return column.astype(np.float64)
    try:
        if isinstance(column, list):
            return np.array(column, np.float64) if set(map(type, column)) <= {int, float, bool, type(None)} else None
        floats = column.cast("float64", safe=False).combine_chunks()
    except ValueError, OverflowError, NotImplementedError:
        return None
    if not len(floats):
        return np.empty(0)
    # Straight from the buffers, because Arrow's own conversion imports pandas.
    known, data = floats.buffers()
    rows = slice(floats.offset, floats.offset + len(floats))
    values = np.frombuffer(data, np.float64, rows.stop)[rows]
    return (
        np.where(np.unpackbits(np.frombuffer(known, np.uint8), bitorder="little")[rows], values, np.nan)
        if known
        else values
    )


def plain(name: str) -> str:
    return "_".join(name.lower().replace("-", " ").split())


def no_such_column(wanted: str, tables: Sequence[Table]) -> Refusal:
    names = list(dict.fromkeys(name for table in tables for name in table.numeric_names()))
    close = [name for name in names if plain(wanted) in plain(name)] + difflib.get_close_matches(wanted, names)
    listed = list(dict.fromkeys(close + names))
    more = f", and {len(listed) - 60} more" if len(listed) > 60 else ""
    return Refusal(
        f"no one column is called {wanted!r}; the numeric columns are: {', '.join(listed[:60])}{more}", tables[0].path
    )


def from_rows(rows: Sequence[Any], prefix: str = "") -> dict[str, list[Any]]:
    """Columns from dicts. The keys of a nested dict are joined to its own by a slash."""
    columns: dict[str, list[Any]] = {}
    for key in dict.fromkeys(key for keys in dict.fromkeys(map(tuple, rows)) for key in keys):
        column = [row.get(key) for row in rows]
        if dict in set(map(type, column)) and prefix.count("/") < 8:
            columns |= from_rows([cell if isinstance(cell, dict) else {} for cell in column], f"{prefix}{key}/")
        else:
            columns[f"{prefix}{key}"] = column
    return columns


def stack(path: Path, tables: Sequence[Table]) -> Table:
    """The files of one log as one table, in the order given."""
    names = dict.fromkeys(name for table in tables for name in table.columns)
    columns = {
        name: [
            cell for table in tables for cell in (table.cells(name) if name in table.columns else [None] * len(table))
        ]
        for name in names
    }
    starts = np.cumsum([0, *map(len, tables)])

    def place(row: int) -> tuple[Path, int | None]:
        table = tables[at := int(np.searchsorted(starts, row, side="right")) - 1]
        return table.place(row - starts[at]) if table.place else (table.path, None)

    notes, first = [note for table in tables for note in table.notes], tables[0]
    return Table(path, first.format, columns, place, notes, first.step, sum_of=first.sum_of)
