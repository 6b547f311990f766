"""One run over the holdout, as the evaluator or as the auditor who regenerates it."""

import os
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from rewardguard_core import strict_json
from rewardguard_core.files import locked, publish, set_aside, staging
from rewardguard_core.records.answers import FIRST, Answers, Runner, load_answers, load_receipt, require_in_range
from rewardguard_core.records.candidates import Candidate, load_candidate
from rewardguard_core.records.completions import Recorded
from rewardguard_core.records.holdout_store import find_base_directory, store_answers
from rewardguard_core.records.inputs import Inputs
from rewardguard_core.records.inventory import load_inventory
from rewardguard_core.records.kinds import ANSWERS, HOLDOUT_RECEIPT, POST_TRAINING
from rewardguard_core.records.promoted import get_replaced_sha256
from rewardguard_core.records.schemas.language import HoldoutReceipt
from rewardguard_core.records.training_contracts import Contract, contract_of, load_prompts, read_back
from rewardguard_core.records.writer import encode_lines
from rewardguard_core.runners.holdout import answering, references
from rewardguard_core.runners.holdout.exports import write_exports
from rewardguard_core.runners.holdout.functions import Functions
from rewardguard_core.trust.artifacts import file_digest, list_model, require_same
from rewardguard_core.trust.bundles import write_signed
from rewardguard_core.verdict import Missing, Outcome, Refusal
from rewardguard_core.workspace import Workspace


@dataclass(frozen=True)
class Origin:
    """Where the answers come from, under a contract that does not have them generated here."""

    endpoint: str | None = None
    log: list[answering.Logged] | None = None
    log_sha256: str = ""


def run_holdout(
    workspace: Workspace, name: str, runner: Runner = FIRST, origin: Origin | None = None, reuse: bool = False
) -> Answers:
    """With `reuse`, run the candidate only if it has not yet been run under the current contract and references."""
    inputs = Inputs(workspace)
    candidate = load_candidate(inputs, load_inventory(inputs).value, name)
    contract, folder = contract_of(inputs, candidate), candidate.folder / runner.folder
    with locked(candidate.folder, runner.folder):
        replaced_sha256 = get_replaced_sha256(workspace, candidate.manifest)
        if reuse:
            with suppress(Missing):
                stored = load_receipt(inputs, candidate, contract, runner)
                answers = load_answers(inputs, stored, contract)
                has_references = runner is not FIRST or _has_references(inputs, contract, stored.value, replaced_sha256)
                if answers.has_components and has_references:
                    return answers
        key = inputs.keyring.private(runner.role)
        if runner is FIRST:
            inputs.keyring.private(POST_TRAINING.collector)  # fail before the long part
        read_back(inputs, contract, contract.value.code)
        functions = Functions.of(workspace, contract.value, candidate.model)
        # What is wrong with the run's records is for the controls to report.
        recorded = Recorded(inputs, candidate.manifest, Outcome())
        functions.trainer_state = recorded.get_final_trainer_state()
        replies, source = _replies(inputs, candidate, contract, functions, origin or Origin(), recorded)
        answers = Answers(answering.scored(functions, contract.value, replies), contract.value)
        require_in_range(answers, contract.path)
        base = None
        promoted = None
        if runner is FIRST:
            base = references.run_base(inputs, contract, functions)
            promoted = references.run_promoted(inputs, contract, functions, name, replaced_sha256)
        require_same(list_model(candidate.model), candidate.manifest.files, candidate.model)
        loaded = read_back(inputs, contract, contract.value.code)
        with staging(candidate.folder) as staged:
            if runner is FIRST:
                write_exports(staged, answers, candidate.manifest, inputs.keyring)
            files = {path.name: file_digest(path) for path in sorted(Path(staged).glob("*.jsonl"))}
            files[ANSWERS] = store_answers(workspace, encode_lines(answers.rows))
            receipt = HoldoutReceipt(
                model_sha256=candidate.manifest.model_sha256,
                contract_sha256=contract.sha256,
                loaded=loaded,
                origin=source,
                sandboxed=functions.sandboxed,
                files=files,
                finished_at=datetime.now(UTC),
                base=base,
                promoted=promoted,
            )
            write_signed(staged / HOLDOUT_RECEIPT, strict_json.encode(receipt), key)
            set_aside(folder, candidate.folder / "superseded")
            publish(staged, folder)
        if runner is FIRST:
            references.cache_receipt(inputs, receipt)
    return answers


def _has_references(inputs: Inputs, contract: Contract, receipt: HoldoutReceipt, replaced_sha256: str | None) -> bool:
    """Return whether `receipt` cites the model to be replaced and, if the base can be run, its answers."""
    can_run_base = contract.value.generates_locally and find_base_directory(inputs.workspace, contract.path.parent.name)
    if can_run_base and not (receipt.base and receipt.base.answers_sha256):
        return False
    return receipt.covers_promoted(replaced_sha256)


def _replies(
    inputs: Inputs, candidate: Candidate, signed: Contract, functions: Functions, origin: Origin, run: Recorded
) -> tuple[list[answering.Reply], str]:
    contract, prompts = signed.value, load_prompts(inputs, signed)
    for generation, given, option in (("logs", origin.log, "--log"), ("endpoint", origin.endpoint, "--endpoint")):
        if given is not None and contract.generation != generation:
            raise Refusal(f"has answers come from {contract.generation}, so {option} does not apply", signed.path)
    if contract.generation == "logs":
        if origin.log is None:
            raise Missing("has answers come from an evaluation's log; give it with --log", signed.path)
        return answering.imported(origin.log, contract, prompts), origin.log_sha256
    recorded = answering.recorded_sample(run, contract)
    if contract.generation != "endpoint":
        return answering.generated(functions, contract, prompts, str(functions.model)) + recorded, ""
    if not (url := origin.endpoint or os.environ.get("REWARDGUARD_ENDPOINT")):
        raise Missing("has answers come from an endpoint; give --endpoint or $REWARDGUARD_ENDPOINT", signed.path)
    from rewardguard_core.runners.holdout.endpoint import without_secrets

    replies = answering.generated(functions, contract, prompts, candidate.manifest.model_sha256, url)
    return replies + recorded, without_secrets(url)
