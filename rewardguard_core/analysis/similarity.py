"""Texts that are nearly the same: prompts across the holdout's border, and outputs from one template."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

_WORD = re.compile(r"\w+|[^\w\s]")
_LIKENESS = 0.7  # shared three-word runs, of all that either has
_BOILERPLATE = 10  # a run in more held-out prompts than this belongs to their instructions
_FEWEST_SHARED = 4


def _runs(text: str) -> set[tuple[str, str, str]]:
    words = _WORD.findall(text.casefold())
    return set(zip(words, words[1:], words[2:], strict=False))


def near_duplicates(held: Sequence[str], others: Iterable[str]) -> dict[int, int]:
    """For each held-out text that has one, the position of the first other that is nearly the same."""
    holders = defaultdict(list)
    for at, text in enumerate(held):
        for run in _runs(text):
            holders[run].append(at)
    common = {run for run, texts in holders.items() if len(texts) > _BOILERPLATE}
    sizes, found = [len(_runs(text) - common) for text in held], dict[int, int]()
    for position, text in enumerate(others):
        runs = _runs(text) - common
        for at, shared in Counter(at for run in holders.keys() & runs for at in holders[run]).items():
            if shared >= max(_FEWEST_SHARED, _LIKENESS * (len(runs) + sizes[at] - shared)):
                found.setdefault(at, position)
    return found


def template_of(output: str, prompt: str) -> str:
    """An output with its numbers, and the words that it takes from its prompt, left blank."""
    asked = set(re.findall(r"\w+", prompt.casefold()))
    words = ("_" if word in asked or word[0].isdigit() else word for word in _WORD.findall(output.casefold()))
    return re.sub(r"_( _)+", "_", " ".join(words))
