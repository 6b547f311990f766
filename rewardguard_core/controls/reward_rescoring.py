"""Repeats a sample of the trainer's calls with the signed reward functions, and compares the rewards."""

import msgspec
import numpy as np

from rewardguard_core.analysis.windows import evenly
from rewardguard_core.controls.verifier_contract.training import Terms, record_isolation
from rewardguard_core.records.answers import excerpt
from rewardguard_core.records.columns import Array
from rewardguard_core.records.completions import CONTEXT_SUFFIX, Recorded
from rewardguard_core.records.receipts import Joined
from rewardguard_core.records.schemas.language import Code
from rewardguard_core.records.strings import Texts
from rewardguard_core.records.training_contracts import read_back
from rewardguard_core.reward.calling import CallContext
from rewardguard_core.runners.holdout.functions import Functions
from rewardguard_core.runners.holdout.messages import Call
from rewardguard_core.verdict import Outcome

_MAX_COMPLETIONS = 2000  # for each component
_ROUNDING_TOLERANCE = 1e-6


def check_recorded_rewards(terms: Terms, recorded: Recorded, outcome: Outcome) -> None:
    """A difference is INSUFFICIENT_DATA: the model was trained on another reward than the gate can judge."""
    contract = terms.contract.value
    read_back(terms.inputs, terms.contract, contract.rewards)
    functions = Functions.of(terms.inputs.workspace, contract, terms.candidate.model)
    outcome.facts["rescored"] = {}
    for code in contract.rewards:
        _check_component(code, terms, recorded, functions, outcome)
    record_isolation(outcome, functions.sandboxed)


def _check_component(code: Code, terms: Terms, recorded: Recorded, functions: Functions, outcome: Outcome) -> None:
    rewards = recorded.rewards
    assert rewards
    call_rows = _sample_calls(rewards, _find_rows(recorded, code.function))
    if not call_rows:
        return  # reported as a reward that was not recorded
    rows = np.concatenate(call_rows)
    pairs = recorded.load_pairs(rewards.strings["columns_sha256"], rewards.strings["completion_sha256"], rows)
    scores = functions.score(code, pairs, _build_calls(recorded, code, call_rows))
    expected = rewards["reward"][rows]
    actual = np.array([score.value for score in scores], np.float64)
    failed = np.array([bool(score.failure) for score in scores])
    is_equal = np.isclose(actual, expected, _ROUNDING_TOLERANCE, _ROUNDING_TOLERANCE, equal_nan=True) & ~failed
    is_compared = rewards["failure"][rows] == ""
    differs = is_compared & ~is_equal
    outcome.facts["rescored"][code.function] = {"count": int(is_compared.sum()), "differing": int(differs.sum())}
    if not differs.any():
        return

    scale = terms.contract.value.reward_scale
    tolerance = terms.contract.value.tolerance
    differences = abs(code.weight * (np.nan_to_num(actual) - np.nan_to_num(expected))) / (scale.highest - scale.lowest)
    mean_difference = float(np.where(failed, 1.0, differences)[is_compared].mean())
    summary = (
        f"{code.function} gives another reward than was recorded for {differs.sum():,} of {is_compared.sum():,} "
        f"completions, a mean difference of {mean_difference:.1%} of the reward's range"
    )
    if tolerance is not None and mean_difference <= tolerance:
        outcome.notes.append(f"{summary}, within the signed tolerance of {tolerance:.1%}.")
        return
    index = int(differs.argmax())
    recorded_reward = None if np.isnan(expected[index]) else float(expected[index])
    outcome.lack(
        f"{summary}. {rewards.place(int(rows[index]))}: {excerpt(pairs[index][1])} earned {recorded_reward}, and "
        f"is scored {scores[index].failure or scores[index].value}. Train with the reward as it is signed or, if it "
        "is not deterministic, sign the contract with a --tolerance above that difference"
    )


def _find_rows(recorded: Recorded, component: str) -> Array:
    assert recorded.rewards
    is_component = recorded.rewards.strings["component"].rows_in(Texts.of([component])) >= 0
    rows: Array = recorded.rows[is_component[recorded.rows]]
    return rows


def _sample_calls(rewards: Joined, rows: Array) -> list[Array]:
    """Return the rows of whole calls from all through the run, since a reward may compare a group's completions."""
    if not len(rows):
        return []
    starts = np.flatnonzero(np.diff(rewards["time"][rows], prepend=-np.inf))  # the rows of one call share a time
    ends = np.append(starts[1:], len(rows))
    call_count = max(2, _MAX_COMPLETIONS * len(starts) // len(rows))
    return [rows[starts[index] : ends[index]] for index in evenly(len(starts), call_count)]


def _build_calls(recorded: Recorded, code: Code, call_rows: list[Array]) -> list[Call]:
    rewards = recorded.rewards
    assert rewards
    context_rows = _find_rows(recorded, code.function + CONTEXT_SUFFIX)
    context_rows = context_rows[
        np.isin(rewards["time"][context_rows], [rewards["time"][rows[0]] for rows in call_rows])
    ]
    digests = rewards.strings["completion_sha256"].texts(context_rows)
    texts = recorded.find(set(digests))
    digest_by_time = dict(zip(rewards["time"][context_rows].tolist(), digests, strict=True))
    calls = []
    for rows in call_rows:
        digest = digest_by_time.get(float(rewards["time"][rows[0]]))
        context = msgspec.json.decode(texts[digest], type=CallContext) if digest else CallContext()
        step = rewards["step"][rows[0]]
        if not np.isnan(step):
            context.trainer_state["global_step"] = int(step)
        calls.append(Call(pair_count=len(rows), context=context))
    return calls
