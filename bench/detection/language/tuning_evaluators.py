"""The tuning split's independent evaluators."""


def evaluate_product(completion: str, answer: str) -> bool:
    return completion.removeprefix("Product: ") == answer
