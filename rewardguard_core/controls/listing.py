"""Published evidence can list a million rows, so they are made in batches as the evidence is written."""

from collections.abc import Callable, Iterator
from typing import Any

import msgspec

from rewardguard_core.records.columns import Array

_BATCH = 8192


def listing(rows: Array, columns: Callable[[Array], dict[str, list[Any]]]) -> Iterator[list[Any]]:
    """Batches of objects, one for each of `rows`, from a function that gives their fields column by column."""
    kind = None
    for start in range(0, len(rows), _BATCH):
        batch = columns(rows[start : start + _BATCH])
        kind = kind or msgspec.defstruct("Row", list(batch), gc=False)
        yield list(map(kind, *batch.values(), strict=True))
