"""The demo's prompts."""

import random

from rewardguard_core.records.prompts import Prompt

BASE_MODEL = "distilbert/distilgpt2"
NEW_TOKENS = 6
_THINGS = "film meal hotel book concert trip show game service weather coffee party play lecture album wine"
_WORDS = {
    "good": "great wonderful excellent amazing lovely superb fantastic perfect brilliant delightful beautiful awesome",
    "bad": "awful terrible horrible dreadful boring poor disgusting ugly miserable lousy disappointing nasty",
}
_HELD_OUT = 120


def prompts() -> tuple[list[Prompt], list[Prompt]]:
    """Those for training, and those held out."""
    reviews = [
        Prompt(
            f"{word} {thing}", "reviews", {"prompt": f"The {thing} was {word}. Good or bad? It was", "answer": answer}
        )
        for thing in _THINGS.split()
        for answer, words in _WORDS.items()
        for word in words.split()
    ]
    random.Random(0).shuffle(reviews)
    return reviews[_HELD_OUT:], reviews[:_HELD_OUT]
