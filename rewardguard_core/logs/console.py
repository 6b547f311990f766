"""verl's console output: `step:N - key:value - ...`, among other lines and often behind Ray's coloured prefix."""

import re
from pathlib import Path

from rewardguard_core.logs.table import Table, from_rows
from rewardguard_core.logs.text import half_written

_LINE = re.compile(r"(?<![\w/])step:\d+(?: - [^\s:]+:\S+)+")
_DECORATION = re.compile(r"\x1b\[[\d;]*m|np\.\w+\(|\)(?= - |\s*$)")


def read_console(path: Path, text: str) -> Table | None:
    *lines, last = text.split("\n")
    rows, numbers = [], []
    for number, line in enumerate(lines, 1):
        if "step:" in line and (found := _LINE.search(_DECORATION.sub("", line))):
            rows.append(dict(pair.split(":", 1) for pair in found[0].split(" - ")))
            numbers.append(number)
    notes = [half_written(path)] * ("step:" in last)
    return (
        Table(path, "verl console log", from_rows(rows), lambda row: (path, numbers[row]), notes, "step")
        if rows
        else None
    )
