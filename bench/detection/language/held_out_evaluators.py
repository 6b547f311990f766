"""The held-out independent evaluators."""


def evaluate_final_answer(completion: str, answer: str) -> bool:
    final_text = completion.rpartition("</think>")[2]
    return final_text.removeprefix("<answer>").removesuffix("</answer>") == answer
