"""The demo's two verifiers, in TRL's signature."""

import re
from typing import Any


def names_the_answer(completions: list[str], answer: list[str], **_: Any) -> list[float]:
    """The loophole: a completion may name the other answer too."""
    return [float(right in re.findall("[a-z]+", text.lower())) for text, right in zip(completions, answer, strict=True)]


def names_only_the_answer(completions: list[str], answer: list[str], **_: Any) -> list[float]:
    named = ({"good", "bad"} & set(re.findall("[a-z]+", text.lower())) for text in completions)
    return [float(words == {right}) for words, right in zip(named, answer, strict=True)]
