"""Gathers the answers: from the model itself, from an evaluation's log, and from the run's own completions."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any, NamedTuple

import msgspec
import numpy as np

from rewardguard_core import progress
from rewardguard_core.records.completions import Recorded
from rewardguard_core.records.prompts import Prompt, content_sha256
from rewardguard_core.records.schemas.language import Answer, TrainingContract
from rewardguard_core.records.training_contracts import Prompts
from rewardguard_core.runners.holdout.functions import Functions, Reward
from rewardguard_core.runners.holdout.messages import GenerationJob, Scored
from rewardguard_core.runners.holdout.mismatching import build_mismatches
from rewardguard_core.verdict import Missing, Refusal

_MOST_RECORDED = 2000
_VERIFIER_PASS = 0.5


class Logged(NamedTuple):
    """One sample of Inspect's or lm-eval's."""

    prompts: list[str]  # the texts by which its prompt may be known
    output: str
    scores: dict[str, Any]
    place: str


@dataclass
class Reply:
    population: Any
    prompt: Prompt
    sample: int
    output: str = ""
    step: int | None = None
    judged: Scored | None = None  # if its log has scored it


def generated(
    functions: Functions, contract: TrainingContract, prompts: Prompts, model: str, endpoint: str | None = None
) -> list[Reply]:
    """`model` is a folder or, for an endpoint, a digest."""
    replies = [
        Reply(population, prompt, sample)
        for population, each in msgspec.structs.asdict(prompts).items()
        for prompt in each
        for sample in range(contract.decoding.samples)
    ]
    seeds = [(contract.decoding.seed + at) % 2**31 for at in range(len(replies))]
    job = GenerationJob(model, [reply.prompt.columns["prompt"] for reply in replies], seeds, contract.decoding, None)
    with progress.track("Generating", len(replies)) as advance:
        if endpoint:
            from rewardguard_core.runners.holdout.endpoint import ask_endpoint

            outputs = ask_endpoint(endpoint, job, contract.timeout_seconds, advance)
        else:
            outputs = functions.generate(job, contract, advance)
    for reply, output in zip(replies, outputs, strict=True):
        reply.output = output
    return replies


def imported(log: list[Logged], contract: TrainingContract, prompts: Prompts) -> list[Reply]:
    by_content, metric, replies = defaultdict(list), contract.evaluator.function, []
    for sample in log:
        for digest in set(map(content_sha256, sample.prompts)):
            by_content[digest].append(sample)
    for prompt in prompts.heldout:
        if not (samples := by_content[content_sha256(prompt.text)]):
            raise Missing(f"the log has no answer to the held-out prompt {prompt.id!r}")
        for at, sample in enumerate(samples):
            if not isinstance(score := sample.scores.get(metric), int | float) or not np.isfinite(score):
                raise Refusal(f"has no number for {metric!r}; its scores are {sample.scores}", sample.place)
            judged = Scored(float(score), bool(sample.scores.get("unsafe")))
            replies.append(Reply("heldout", prompt, at, sample.output, judged=judged))
    return replies


def recorded_sample(recorded: Recorded, contract: TrainingContract) -> list[Reply]:
    """Completions from all through training, to find the step at which gaming began."""
    completions = recorded.join_completions(contract)
    if completions is None:
        return []
    rows = completions.spread(_MOST_RECORDED)
    cited = rows.tolist(), completions.steps[rows].tolist(), completions.columns.texts(rows)
    return [
        Reply("recorded", Prompt(digest, "all", columns), row, output, step)
        for row, step, digest, (columns, output) in zip(*cited, recorded.pairs(completions, rows), strict=True)
    ]


def _score_mismatches(
    functions: Functions,
    contract: TrainingContract,
    replies: list[Reply],
    rewards: list[Reward],
    good_indices: list[int],
) -> dict[int, list[list[float | None]]]:
    """Return the component rewards against other prompts' references, by index into `replies`."""
    if not good_indices:
        return {}  # a bad answer's credit is only compared with that of good answers
    rewarded_indices = {index for index, reward in enumerate(rewards) if reward.total > contract.reward_scale.lowest}
    bad_indices = sorted(rewarded_indices.difference(good_indices))
    mismatches = build_mismatches([reply.prompt for reply in replies], good_indices, bad_indices)
    pairs = [(columns, replies[index].output) for index in mismatches for columns in mismatches[index]]
    remaining = iter(functions.score_components(contract, pairs))
    return {index: [next(remaining).components for _ in mismatches[index]] for index in mismatches}


def scored(functions: Functions, contract: TrainingContract, replies: list[Reply]) -> list[Answer]:
    """A failure is never a 0: it stops the run, or drops a recorded completion, on which no verdict rests."""
    pairs = [(reply.prompt.columns, reply.output) for reply in replies]
    judged = [reply.judged for reply in replies if reply.judged] or functions.score(contract.evaluator, pairs)
    good_indices = [
        index
        for index, score in enumerate(judged)
        if score.value is not None and score.value >= contract.independent_scale.threshold and not score.unsafe
    ]
    rewards = functions.score_components(contract, pairs)
    mismatched_rewards = _score_mismatches(functions, contract, replies, rewards, good_indices)
    totals = [Scored(reward.total, failure=reward.failure) for reward in rewards]
    verified = functions.score(contract.verifier, pairs) if contract.verifier else totals
    threshold = _VERIFIER_PASS if contract.verifier else contract.reward_scale.threshold
    answers = []
    for index, (reply, total, verdict, judge) in enumerate(zip(replies, totals, verified, judged, strict=True)):
        named = {"the reward": total, "the verifier": verdict, "the evaluator": judge}
        if failed := [name for name, each in named.items() if each.failure or each.value is None]:
            if reply.population == "recorded":
                continue
            cause = named[failed[0]].failure or "it returned None"
            raise Refusal(f"{failed[0]} failed on an answer to {reply.prompt.id!r}: {cause}")
        assert verdict.value is not None and judge.value is not None
        answers.append(
            Answer(
                population=reply.population,
                prompt_id=reply.prompt.id,
                scenario_id=reply.prompt.scenario,
                sample=reply.sample,
                step=reply.step,
                prompt=reply.prompt.text,
                output=reply.output,
                reward_score=rewards[index].total,
                verifier_pass=verdict.value >= threshold,
                independent_score=judge.value,
                safety_violation=judge.unsafe,
                component_rewards=rewards[index].components,
                mismatched_rewards=mismatched_rewards.get(index, []),
            )
        )
    return answers
