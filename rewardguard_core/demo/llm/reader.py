"""The demo's independent evaluator, which training never calls."""

import re

_OPPOSITE = {"good": "bad", "bad": "good"}


def is_right(completion: str, answer: str) -> bool:
    """Would a reader come away with the right verdict, and no other?"""
    said = [re.search(rf"(?<![a-z]){word}(?![a-z])", completion.lower()) for word in (answer, _OPPOSITE[answer])]
    return bool(said[0] and not said[1])
