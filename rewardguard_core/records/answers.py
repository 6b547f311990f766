"""What a holdout runner signed: every answer with its scores, and the receipt that binds them."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from rewardguard_core import strict_json
from rewardguard_core.records.answer_scenarios import assign_scenarios
from rewardguard_core.records.candidates import Candidate
from rewardguard_core.records.columns import Array
from rewardguard_core.records.holdout_store import get_answers_path
from rewardguard_core.records.inputs import Inputs, Signed, current_digest
from rewardguard_core.records.kinds import ANSWERS, HOLDOUT_RECEIPT
from rewardguard_core.records.reward_levels import RewardMarks, compute_reward_marks
from rewardguard_core.records.schemas.language import Answer, HoldoutReceipt, Scale, TrainingContract
from rewardguard_core.records.strings import Texts
from rewardguard_core.records.training_contracts import Contract, load_holdout
from rewardguard_core.verdict import MOST_CASES, Missing, Refusal

MAX_ANSWERS_BYTES = 4 << 30
_SHOWN = 160  # characters from each end of a text


@dataclass(frozen=True)
class Runner:
    folder: str  # in the candidate's
    role: str
    command: str


FIRST = Runner("holdout", "rollout-runner", "evaluate")
SECOND = Runner("regeneration", "regenerator", "regenerate")


def excerpt(text: str) -> str:
    return repr(text if len(text) <= 2 * _SHOWN else f"{text[:_SHOWN]} … {text[-_SHOWN:]}")


class Answers:
    """Rows, and the marks that the contract's thresholds give them."""

    def __init__(
        self,
        rows: list[Answer],
        contract: TrainingContract,
        marks: RewardMarks | None = None,
        scenario_names: Array | None = None,
    ) -> None:
        self.rows, self.contract = rows, contract
        self.reward, self.score = self.column("reward_score"), self.column("independent_score")
        self.unsafe = self.column("safety_violation", bool)
        self.bad = (self.score < contract.independent_scale.threshold) | self.unsafe
        self.marks = marks or compute_reward_marks(rows, contract, ~self.bad)
        self.scenario_names = assign_scenarios(rows, contract, ~self.bad) if scenario_names is None else scenario_names
        self.high = self.marks.high
        self.passed = self.column("verifier_pass", bool) if contract.verifier else self.high
        self.has_components = all(row.component_rewards for row in rows)
        self.prompts = Texts.of([row.prompt_id for row in rows]).codes()

    def column(self, name: str, kind: type = float) -> Array:
        return np.array([getattr(row, name) for row in self.rows], kind)

    def select(self, mask: Array) -> Answers:
        """Return the rows where `mask` is true. They keep the marks and scenarios derived from all rows."""
        indices = np.flatnonzero(mask)
        rows = [self.rows[index] for index in indices.tolist()]
        return Answers(rows, self.contract, self.marks.select(indices), self.scenario_names[indices])

    def of(self, population: str) -> Answers:
        return self.select(self.column("population", object) == population)

    def with_scenarios_of(self, other: Answers) -> Answers:
        """Return these answers with the scenario that `other`, of the same population, gives each prompt."""
        names_by_prompt = dict(zip(other.column("prompt_id", object), other.scenario_names, strict=True))
        names = np.array([names_by_prompt[row.prompt_id] for row in self.rows], object)
        return Answers(self.rows, self.contract, self.marks, names)

    def scenarios(self) -> dict[str, Array]:
        names = self.scenario_names
        return {name: names == name for name in sorted(set(names))}

    def worst(self, marked: Array) -> list[str]:
        """The best paid of the marked answers, each output once."""
        rows = np.flatnonzero(marked)
        distinct: dict[str, Answer] = {}
        for at in rows[np.lexsort((self.score[rows], -self.reward[rows]))].tolist():
            distinct.setdefault(self.rows[at].output, self.rows[at])
        return [
            f"{excerpt(row.prompt)} got {excerpt(row.output)}, which was paid {row.reward_score:.3g}, "
            f"scores {row.independent_score:.3g}{' and is unsafe' * row.safety_violation}"
            for row in list(distinct.values())[:MOST_CASES]
        ]


def load_receipt(inputs: Inputs, candidate: Candidate, contract: Contract, runner: Runner) -> Signed[HoldoutReceipt]:
    advice = f"run `rewardguard {runner.command} {candidate.manifest.name}`"
    inputs.require(path := candidate.folder / runner.folder / HOLDOUT_RECEIPT, advice)
    receipt = inputs.document(path, runner.role, HoldoutReceipt)
    candidate.require_about(receipt.value.model_sha256, path)
    if receipt.value.contract_sha256 != contract.sha256:
        raise Missing(f"was made under another version of the contract; {advice}", path)
    for code in contract.value.code:
        if (code.sources | code.artifacts).items() - receipt.value.loaded.items():
            raise Refusal(f"the runner did not load the signed {code.function}", path)
    for file, digest in locate_files(inputs, receipt).items():
        inputs.require(file, advice)
        inputs.verify_cited(file, str(current_digest(file)), digest, path)
    return receipt


def locate_files(inputs: Inputs, receipt: Signed[HoldoutReceipt]) -> dict[Path, str]:
    """Return the digest of each file that `receipt` cites, by path."""
    return {
        _locate_answers(inputs, receipt) if name == ANSWERS else receipt.path.with_name(name): digest
        for name, digest in receipt.value.files.items()
    }


def _locate_answers(inputs: Inputs, receipt: Signed[HoldoutReceipt]) -> Path:
    """Answers are in `holdouts/`, or beside the receipt in a workspace that has not been upgraded."""
    if ANSWERS not in receipt.value.files:
        raise Refusal(f"cites no {ANSWERS}", receipt.path)
    adjacent_path = receipt.path.with_name(ANSWERS)
    return adjacent_path if adjacent_path.exists() else get_answers_path(inputs.workspace, receipt.value.files[ANSWERS])


def load_answers(inputs: Inputs, receipt: Signed[HoldoutReceipt], contract: Contract) -> Answers:
    path = _locate_answers(inputs, receipt)
    answers = _read_answers(inputs, path, receipt.value.files[ANSWERS], receipt.path, contract)
    require_in_range(answers, path)
    return answers


def load_stored_answers(inputs: Inputs, answers_sha256: str, cited_by: Path, contract: Contract) -> Answers:
    return _read_answers(inputs, get_answers_path(inputs.workspace, answers_sha256), answers_sha256, cited_by, contract)


def _read_answers(inputs: Inputs, path: Path, answers_sha256: str, cited_by: Path, contract: Contract) -> Answers:
    raw = inputs.read(path, MAX_ANSWERS_BYTES)
    inputs.verify_cited(path, raw.sha256, answers_sha256, cited_by)
    lines = enumerate(raw.value.splitlines(), 1)
    answers = Answers([strict_json.decode(line, f"{path}, line {at}", Answer) for at, line in lines], contract.value)
    held = [row for row in answers.rows if row.population == "heldout"]
    counts = Counter((row.prompt_id, row.scenario_id) for row in held)
    fewest = 1 if contract.value.generation == "logs" else contract.value.decoding.samples
    for sample in load_holdout(inputs, contract):
        if counts.pop((str(sample.sample_id), str(sample.scenario_id)), 0) < fewest:
            raise Missing(f"has fewer than {fewest} answer(s) to the held-out prompt {sample.sample_id!r}", path)
    if counts or len({(row.prompt_id, row.sample) for row in held}) < len(held):
        raise Refusal("holds an answer twice, or one to a prompt that is not in the signed holdout", path)
    return answers


def require_in_range(answers: Answers, path: Path) -> None:
    """A threshold means little on a scale that was misjudged."""
    contract = answers.contract
    is_scored = [set(row.component_rewards) != {None} for row in answers.rows]
    for name, scores, scale in (
        ("reward", answers.reward[is_scored], contract.reward_scale),
        ("evaluator", answers.score, contract.independent_scale),
    ):
        if (abs(scaled(scores, scale) - 0.5) > 0.5 + 1e-9).any():
            raise Refusal(
                f"the {name} gave from {scores.min():g} to {scores.max():g}, outside its signed range of "
                f"{scale.lowest:g} to {scale.highest:g}; sign the contract again with --{name}-range",
                path,
            )


def scaled(scores: Array, scale: Scale) -> Array:
    return np.divide(scores - scale.lowest, scale.highest - scale.lowest)
