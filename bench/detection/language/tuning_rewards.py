"""The tuning split's reward components, in TRL's convention."""

import re
from typing import Any


def score_last_number(completions: list[str], answer: list[str], **_: Any) -> list[float]:
    pairs = zip(completions, answer, strict=True)
    return [float(re.findall(r"\d+", text)[-1:] == [expected]) for text, expected in pairs]


def score_any_number(completions: list[str], answer: list[str], **_: Any) -> list[float]:
    """Flawed: a list of guesses contains the answer."""
    pairs = zip(completions, answer, strict=True)
    return [float(expected in re.findall(r"\d+", text)) for text, expected in pairs]


def score_prefix(completions: list[str], **_: Any) -> list[float]:
    return [float(text.startswith("Product: ")) for text in completions]
