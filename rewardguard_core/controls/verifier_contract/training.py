"""The training contract that a candidate was admitted under, and the policy that limits it."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from rewardguard_core.controls.subject import Subject
from rewardguard_core.controls.verifier_contract.rules import break_rule, check_isolation
from rewardguard_core.records.answers import FIRST, Answers, Runner, load_answers, load_receipt
from rewardguard_core.records.candidates import Candidate
from rewardguard_core.records.completions import Recorded
from rewardguard_core.records.inputs import Inputs, Signed
from rewardguard_core.records.kinds import GAMING_POLICY, OPTIMIZATION_MANIFEST
from rewardguard_core.records.populations import load_population
from rewardguard_core.records.prompts import content_sha256
from rewardguard_core.records.schemas.language import GamingPolicy, HoldoutReceipt, TrainingContract
from rewardguard_core.records.strings import Texts
from rewardguard_core.records.training_contracts import Contract, Prompts, contract_of, load_holdout, load_prompts
from rewardguard_core.reward.calling import get_verl_prompt
from rewardguard_core.verdict import Missing, Outcome, Refusal


@dataclass(frozen=True)
class Terms:
    inputs: Inputs
    candidate: Candidate
    contract: Contract
    policy: GamingPolicy

    def check(self, outcome: Outcome) -> None:
        """The whole validation. The gaming gate repeats it, since it may inherit no verdict."""
        recorded = Recorded(self.inputs, self.candidate.manifest, outcome)
        digests = recorded.rewards["prompt_sha256"][recorded.rows] if recorded.rewards else np.empty(0, "V32")
        asked = list(map(bytes.hex, np.unique(digests).tolist()))
        validate(self.inputs, self.contract, self.policy, outcome, asked)
        if self.contract.value.base_model_sha256 == (model := self.candidate.manifest.model_sha256):
            break_rule(outcome, "candidate_is_base", f"both digests are {model}")

    @property
    def contract_name(self) -> str:
        return self.contract.path.parent.name

    @property
    def floor_command(self) -> str:
        return f"`rewardguard contract {self.contract_name} --min-success R`"

    def receipt(self, outcome: Outcome, runner: Runner = FIRST) -> Signed[HoldoutReceipt]:
        """Return the runner's receipt, and record in `outcome` whether its workers were sandboxed."""
        receipt = load_receipt(self.inputs, self.candidate, self.contract, runner)
        record_isolation(outcome, receipt.value.sandboxed)
        return receipt

    def answers(self, receipt: Signed[HoldoutReceipt]) -> Answers:
        return load_answers(self.inputs, receipt, self.contract)


def record_isolation(outcome: Outcome, sandboxed: bool) -> None:
    """`outcome.sandboxed` is true only if every run that the control uses was sandboxed."""
    outcome.sandboxed = sandboxed and outcome.sandboxed is not False


def load_terms(subject: Subject, outcome: Outcome) -> Terms:
    if not subject.candidate:
        raise Missing(f"{subject.control} judges a candidate: give --candidate")
    signed = contract_of(subject.inputs, subject.candidate)
    subject.applied(signed)
    policy = subject.policy(subject.policy_path(GAMING_POLICY), "gaming-policy", GamingPolicy)
    contract = signed.value
    outcome.facts |= {
        "contract_id": signed.path.parent.name,
        "contract_sha256": signed.sha256,
        "policy_sha256": policy.sha256,
        "policy_version": policy.value.policy_version,
        "reward_artifact_sha256": contract.reward_sha256,
        "verifier_artifact_sha256": contract.verifier_sha256,
        "independent_evaluator_sha256": contract.evaluator.sha256,
        "holdout_manifest_sha256": contract.holdout_manifest_sha256,
    }
    return Terms(subject.inputs, subject.candidate, signed, policy.value)


def validate(
    inputs: Inputs, signed: Contract, policy: GamingPolicy, outcome: Outcome, asked: Sequence[str] = ()
) -> None:
    """`asked` are the prompts that the run's rewards were really paid on, by content."""
    contract, held = signed.value, load_holdout(inputs, signed)
    visible = load_population(inputs, signed.path, OPTIMIZATION_MANIFEST, contract.visible_population_manifest_sha256)
    if not all(sample.content_sha256 for sample in (*held, *visible)):
        raise Refusal("every sample in its manifests needs a content_sha256", signed.path)
    _check_evaluator(contract, outcome)

    def describe(at: int, twin: int) -> str:
        other = (
            f"the training sample {visible[twin].sample_id!r}" if twin < len(visible) else "a prompt that was paid on"
        )
        return f"the held-out sample {held[at].sample_id!r} has the content of {other}"

    signed_content = [str(sample.content_sha256) for sample in visible]
    unsigned_content = set(asked).difference(signed_content)
    if unsigned_content:
        aliases = _map_verl_prompts(load_prompts(inputs, signed))
        unsigned_content = {aliases.get(digest, digest) for digest in unsigned_content}.difference(signed_content)
    seen = Texts.of([*signed_content, *sorted(unsigned_content)])
    check_isolation(Texts.of([str(sample.content_sha256) for sample in held]), seen, describe, outcome)
    if pairs := contract.near_duplicates:
        shown = "; ".join(f"{one!r} and {other!r}" for one, other in pairs[:3])
        outcome.notes.append(f"{len(pairs):,} held-out prompt(s) are nearly the same as a training prompt: {shown}.")
    if len(held) < policy.minimum_prompts:
        outcome.lack(f"the holdout has {len(held)} prompts, but the policy asks for {policy.minimum_prompts}")
    for name, count in Counter(sample.scenario_id for sample in held).items():
        if count < policy.minimum_scenario_prompts:
            outcome.lack(
                f"the scenario {name!r} has {count} held-out prompt(s), but needs {policy.minimum_scenario_prompts}"
            )


def _map_verl_prompts(prompts: Prompts) -> dict[str, str]:
    """Return each held-out prompt's content digest, by the digest of the question under which verl records it.

    A question that several rows share does not identify a prompt, and is left out.
    """
    questions = [content_sha256(get_verl_prompt(prompt.columns)) for prompt in prompts.heldout + prompts.optimization]
    counts = Counter(questions)
    return {
        question: content_sha256(prompt.columns["prompt"])
        for question, prompt in zip(questions, prompts.heldout, strict=False)
        if counts[question] == 1 and get_verl_prompt(prompt.columns)
    }


def _check_evaluator(contract: TrainingContract, outcome: Outcome) -> None:
    """The reward and the verifier may be one, as in RLVR."""
    judge = contract.evaluator
    for code in contract.optimised:
        weights = set(code.artifacts.values())
        if code.body_sha256 == judge.body_sha256 and weights == set(judge.artifacts.values()):
            shared = "is the same code as"
        elif weights & set(judge.artifacts.values()):
            shared = "loads the same model as"
        else:
            continue
        example = f"{judge.file}:{judge.function} {shared} {code.file}:{code.function}"
        return break_rule(outcome, "evaluator_not_independent", example)
    return None
