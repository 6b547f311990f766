"""Numbers as logs and spreadsheets spell them. Missing is NaN, never 0."""

import math
import re
from collections.abc import Iterable
from typing import Any

_MISSING = {"", "-", "--", "\N{EM DASH}", "\N{EN DASH}", "nan", "null", "none", "na", "n/a", "#n/a", "<na>", "#div/0!"}
_WORDS = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}
_PLAIN = re.compile(r"[-+]?(?:(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?|inf(?:inity)?)")
_GROUPED = {
    mark: re.compile(rf"[-+]?[1-9]\d{{0,2}}(?:[{mark}]\d{{3}})+(?:[{other}]\d*)?") for mark, other in (",.", ".,")
}
_RESPELL = str.maketrans({"\N{MINUS SIGN}": "-", " ": "", "\xa0": "", "\u202f": "", "'": "", "\u2019": ""})


class Ambiguous(ValueError):
    """Carries a cell such as 1,234, which nothing in its column explains."""


def _tidy(text: str) -> str:
    text = text.strip().lower().translate(_RESPELL)
    return f"-{text[1:-1]}" if text.startswith("(") and text.endswith(")") else text.removeprefix("=").strip('"')


def decimal_mark(cells: Iterable[Any], whole: bool) -> str:
    """Whether a column's decimals follow a point or a comma. `whole` says that it counts something, such as steps."""
    doubtful = None
    for text in (_tidy(cell).removesuffix("%") for cell in cells if isinstance(cell, str)):
        for mark, other in (",.", ".,"):
            if mark in text and text[-1].isdigit():
                if not _GROUPED[mark].fullmatch(text):
                    if text.count(mark) == 1 and text.rfind(mark) > text.rfind(other):
                        return mark
                elif whole or other in text or text.count(mark) > 1:
                    doubtful = other
                elif mark == "," and not doubtful:
                    doubtful = text
    if doubtful and doubtful not in ".,":
        raise Ambiguous(doubtful)
    return doubtful or "."


def number(cell: Any, mark: str = ".") -> float | None:
    """The cell's value, or None if it is not a number at all."""
    if cell is None:
        return math.nan
    if not isinstance(cell, str):
        return (
            float(cell)
            if isinstance(cell, int | float) and not abs(cell) > 1e300
            else math.nan
            if isinstance(cell, int | float)
            else None
        )
    text = _tidy(cell)
    if text in _MISSING or text in _WORDS:
        return _WORDS.get(text, math.nan)
    digits, group = text.removesuffix("%"), "," if mark == "." else "."
    if _GROUPED[group].fullmatch(digits):
        digits = digits.replace(group, "")
    if mark == "," and "." in digits:
        return None
    digits = digits.replace(mark, ".")
    return (
        float(digits) / (1 if digits == text or not text.endswith("%") else 100) if _PLAIN.fullmatch(digits) else None
    )
