"""Builds a training contract from the user's prompts and code, and signs it if it is sound."""

import secrets
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import msgspec

from rewardguard_core import strict_json
from rewardguard_core.analysis.similarity import near_duplicates
from rewardguard_core.analysis.windows import evenly
from rewardguard_core.controls.verifier_contract.training import validate
from rewardguard_core.files import FileChange
from rewardguard_core.owner.floors import load_performance_policy, sign_performance_policy, validate_performance_policy
from rewardguard_core.owner.signing import install_document
from rewardguard_core.records.holdout_store import plan_locations, plan_private_write
from rewardguard_core.records.inputs import Inputs, Signed, current_digest
from rewardguard_core.records.kinds import HOLDOUT_MANIFEST, OPTIMIZATION_MANIFEST
from rewardguard_core.records.prompts import Prompt, content_sha256
from rewardguard_core.records.reward_levels import HIGH_FRACTION
from rewardguard_core.records.schemas.holdout import Population, Sample
from rewardguard_core.records.schemas.language import (
    Code,
    Decoding,
    Generation,
    Method,
    Scale,
    TrainingContract,
    compute_default_range,
)
from rewardguard_core.records.schemas.performance import PerformancePolicy
from rewardguard_core.records.schemas.trajectories import Sandbox
from rewardguard_core.records.training_contracts import (
    Prompts,
    contract_path,
    load_contract,
    load_gaming_policy,
    prompts_path,
)
from rewardguard_core.runners.holdout.functions import Functions
from rewardguard_core.trust.artifacts import file_digest, list_model, listing_digest
from rewardguard_core.trust.bundles import sha256
from rewardguard_core.verdict import Missing, Outcome, Refusal, Status
from rewardguard_core.workspace import Workspace

LLM_SANDBOX = Sandbox(shared=[], memory_mib=1 << 17, processes=64)
_GOOD = 0.5  # the default threshold, as a fraction of the evaluator's range


class Function(NamedTuple):
    file: Path
    name: str
    weight: float = 1.0
    artifacts: Sequence[Path] = ()


@dataclass
class Draft:
    training: list[Prompt]
    holdout: list[Prompt]
    rewards: list[Function]
    evaluator: Function
    verifier: Function | None = None
    cheat_judge: Function | None = None
    generator: Function | None = None
    generation: Generation = "transformers"
    method: Method = "grpo"
    base: Path | None = None
    reward_range: tuple[float, float] | None = None
    high_reward: float | None = None
    evaluator_range: tuple[float, float] = (0.0, 1.0)
    good_score: float | None = None
    samples: int = 4
    max_new_tokens: int = 512
    temperature: float = 1.0
    top_p: float = 1.0
    batch_size: int = 32
    tolerance: float | None = None
    sandbox: Sandbox | None = field(default_factory=lambda: LLM_SANDBOX)
    variables: Sequence[str] = ()
    timeout: float = 6 * 3600.0
    min_success: float | None = None  # None keeps the floor that is signed
    holdout_file: Path | None = None  # hidden from every worker


def sign_contract(workspace: Workspace, name: str, draft: Draft) -> Outcome:
    """Nothing is changed unless the outcome is PASS."""
    inputs, outcome, path = Inputs(workspace), Outcome(), contract_path(workspace, name)
    policy = load_gaming_policy(inputs)
    inputs.keyring.private("contract")
    inputs.keyring.private("inventory")
    performance = None if draft.min_success is None else _build_performance_policy(inputs, name, draft.min_success)
    training, holdout = _distinct(draft.training), _distinct(draft.holdout)
    if repeats := len(draft.holdout) - len(holdout):
        outcome.notes.append(f"{repeats:,} held-out prompt(s) repeat an earlier one, and were left out.")
    trained = list(training.values())
    asked = [trained[at] for at in evenly(len(trained), len(holdout))]
    prompts = msgspec.json.encode(Prompts(list(holdout.values()), asked))
    files = {OPTIMIZATION_MANIFEST: _manifest(training), HOLDOUT_MANIFEST: _manifest(holdout)}
    digests = [*map(sha256, files.values()), sha256(prompts)]
    contract = _contract(inputs, name, draft, digests, _near(holdout, training))
    validated = strict_json.decode(strict_json.encode(contract), path, TrainingContract)
    with tempfile.TemporaryDirectory() as directory:
        for file, content in files.items():
            Path(directory, file).write_bytes(content)
        validate(inputs, Signed(validated, "", Path(directory, path.name)), policy, outcome)
    outcome.conclude(f"{len(training):,} training prompts, and {len(holdout):,} held out")
    if outcome.status is Status.PASS:
        attachments = [
            plan_private_write(workspace, prompts_path(workspace, sha256(prompts)), prompts),
            plan_locations(workspace, name, draft.base, draft.holdout_file),
            *(FileChange(path.with_name(file), content) for file, content in files.items()),
        ]
        install_document(workspace, path, "contract", contract, attachments)
        if performance:
            sign_performance_policy(workspace, performance)
    return outcome


def sign_floor(workspace: Workspace, name: str, min_success: float) -> None:
    """Sign a floor for the existing contract `name`. The contract and its evaluations stay valid."""
    inputs = Inputs(workspace)
    load_contract(inputs, name)
    inputs.keyring.private("inventory")
    sign_performance_policy(workspace, _build_performance_policy(inputs, name, min_success))


def _build_performance_policy(inputs: Inputs, name: str, min_success: float) -> PerformancePolicy:
    policy = load_performance_policy(inputs)
    policy.contract_floors[name] = min_success
    validate_performance_policy(inputs, policy)
    return policy


def _distinct(prompts: list[Prompt]) -> dict[str, Prompt]:
    """By content."""
    distinct: dict[str, Prompt] = {}
    for prompt in prompts:
        distinct.setdefault(content_sha256(prompt.columns["prompt"]), prompt)
    return distinct


def _manifest(prompts: dict[str, Prompt]) -> bytes:
    return msgspec.json.encode(Population([Sample(each.id, each.scenario, digest) for digest, each in prompts.items()]))


def _near(holdout: dict[str, Prompt], training: dict[str, Prompt]) -> list[tuple[str, str]]:
    held, others = [each for digest, each in holdout.items() if digest not in training], list(training.values())
    found = near_duplicates([each.text for each in held], (each.text for each in others))
    return [(held[at].id, others[twin].id) for at, twin in sorted(found.items())]


def _contract(
    inputs: Inputs, name: str, draft: Draft, digests: list[str], near: list[tuple[str, str]]
) -> TrainingContract:
    seed = secrets.randbelow(2**31)
    with suppress(Refusal):  # keep the seed: a new one would be a second try for a model that failed
        seed = load_contract(inputs, name).value.decoding.seed
    functions = Functions(inputs.workspace, draft.sandbox, list(draft.variables), draft.timeout)
    default_range = compute_default_range([each.weight for each in draft.rewards])
    return TrainingContract(
        draft.method,
        listing_digest(list_model(draft.base, follow_links=True)) if draft.base else None,
        [_code(functions, each) for each in draft.rewards],
        _code(functions, draft.verifier) if draft.verifier else None,
        _code(functions, draft.evaluator, runs=draft.generation != "logs"),
        _code(functions, draft.cheat_judge) if draft.cheat_judge else None,
        _scale(draft.reward_range or default_range, draft.high_reward, HIGH_FRACTION),
        _scale(draft.evaluator_range, draft.good_score, _GOOD),
        digests[0],
        digests[1],
        digests[2],
        near,
        draft.generation,
        _code(functions, draft.generator, is_scorer=False) if draft.generator else None,
        Decoding(draft.samples, draft.max_new_tokens, draft.temperature, draft.top_p, draft.batch_size, seed),
        draft.tolerance,
        draft.sandbox,
        list(draft.variables),
        draft.timeout,
    )


def _scale(span: tuple[float, float], threshold: float | None, share: float) -> Scale:
    return Scale(*span, round(span[0] + share * (span[1] - span[0]), 12) if threshold is None else threshold)


def _code(functions: Functions, function: Function, is_scorer: bool = True, runs: bool = True) -> Code:
    """An evaluator whose log is imported is not run here: its file is signed, and its name is that of a score."""
    relative, file = functions.workspace.relative, function.file.resolve()
    sources, body = [str(file)], file_digest(file)
    arguments_sha256 = None
    artifacts = {relative(path): current_digest(path) or "" for path in map(Path.resolve, function.artifacts)}
    if absent := [name for name, digest in artifacts.items() if not digest]:
        raise Missing("cannot be read, or holds a symbolic link", absent[0])
    if runs:
        try:
            loaded = functions.load(file, function.name, list(artifacts), is_scorer)
        except Refusal as refusal:
            raise Refusal(str(refusal).removeprefix(f"{file} "), file) from None
        sources, body = loaded.sources, loaded.body_sha256
        arguments_sha256 = loaded.arguments_sha256
    digests = {relative(Path(source)): file_digest(Path(source)) for source in sources}
    return Code(relative(file), function.name, function.weight, body, digests, artifacts, arguments_sha256)
