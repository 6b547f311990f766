"""Runs the base and the promoted model on the held-out prompts, once for each model and contract."""

from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from rewardguard_core import strict_json
from rewardguard_core.records.answers import FIRST, load_stored_answers
from rewardguard_core.records.holdout_store import create_private_directory, find_base_directory, store_answers
from rewardguard_core.records.inputs import Inputs
from rewardguard_core.records.kinds import ANSWERS
from rewardguard_core.records.schemas.language import HoldoutReceipt, ReferenceRun
from rewardguard_core.records.training_contracts import Contract, Prompts, load_prompts, read_back
from rewardguard_core.records.writer import encode_lines
from rewardguard_core.runners.holdout import answering
from rewardguard_core.runners.holdout.functions import Functions
from rewardguard_core.trust.artifacts import list_model, listing_digest
from rewardguard_core.trust.bundles import write_signed
from rewardguard_core.verdict import Missing, Refusal
from rewardguard_core.workspace import Workspace


def run_base(inputs: Inputs, contract: Contract, functions: Functions) -> ReferenceRun | None:
    """Return None if the contract has no base."""
    base_sha256 = contract.value.base_model_sha256
    if base_sha256 is None:
        return None
    directory = find_base_directory(inputs.workspace, contract.path.parent.name)
    try:
        return _run_reference(inputs, contract, functions, base_sha256, directory)
    except Refusal as refusal:
        raise type(refusal)(f"cannot evaluate the base model (`contract --base`): {refusal}") from None


def run_promoted(
    inputs: Inputs, contract: Contract, functions: Functions, name: str, model_sha256: str | None
) -> ReferenceRun | None:
    """Return None if `model_sha256` is None, which means that the candidate replaces no model."""
    if model_sha256 is None:
        return None
    try:
        return _run_reference(inputs, contract, functions, model_sha256, inputs.workspace.promoted(name) / "model")
    except Refusal as refusal:
        raise type(refusal)(
            f"cannot evaluate the promoted model {name}, so withdraw it or submit under another name: {refusal}"
        ) from None


def cache_receipt(inputs: Inputs, receipt: HoldoutReceipt) -> None:
    """Store `receipt` by contract and model, so that later evaluations can cite its answers as a reference."""
    path = _get_cache_path(inputs.workspace, receipt.contract_sha256, receipt.model_sha256)
    create_private_directory(inputs.workspace, path.parent)
    write_signed(path, strict_json.encode(receipt), inputs.keyring.private(FIRST.role))


def _get_cache_path(workspace: Workspace, contract_sha256: str, model_sha256: str) -> Path:
    return workspace.holdouts / "receipts" / f"{contract_sha256}-{model_sha256}.json"


def _run_reference(
    inputs: Inputs, contract: Contract, functions: Functions, model_sha256: str, directory: Path | None
) -> ReferenceRun:
    receipt = _find_cached_receipt(inputs, contract, model_sha256)
    if receipt is None:
        if directory is None or not contract.value.generates_locally:
            return ReferenceRun(model_sha256=model_sha256, answers_sha256=None)
        receipt = _generate_answers(inputs, contract, functions, model_sha256, directory.resolve())
        cache_receipt(inputs, receipt)
    functions.sandboxed &= receipt.sandboxed
    return ReferenceRun(model_sha256=model_sha256, answers_sha256=receipt.files[ANSWERS])


def _find_cached_receipt(inputs: Inputs, contract: Contract, model_sha256: str) -> HoldoutReceipt | None:
    path = _get_cache_path(inputs.workspace, contract.sha256, model_sha256)
    with suppress(Refusal):  # absent, damaged, or signed by a revoked key
        receipt = inputs.document(path, FIRST.role, HoldoutReceipt).value
        if (receipt.contract_sha256, receipt.model_sha256) == (contract.sha256, model_sha256):
            load_stored_answers(inputs, receipt.files[ANSWERS], path, contract)
            return receipt
    return None


def _generate_answers(
    inputs: Inputs, contract: Contract, functions: Functions, model_sha256: str, directory: Path
) -> HoldoutReceipt:
    _verify_model(directory, model_sha256)
    model_functions = replace(functions, model=directory, sandboxed=True)
    prompts = Prompts(heldout=load_prompts(inputs, contract).heldout, optimization=[])
    replies = answering.generated(model_functions, contract.value, prompts, str(directory))
    rows = answering.scored(model_functions, contract.value, replies)
    _verify_model(directory, model_sha256)
    return HoldoutReceipt(
        model_sha256=model_sha256,
        contract_sha256=contract.sha256,
        loaded=read_back(inputs, contract, contract.value.code),
        origin="",
        sandboxed=model_functions.sandboxed,
        files={ANSWERS: store_answers(inputs.workspace, encode_lines(rows))},
        finished_at=datetime.now(UTC),
    )


def _verify_model(directory: Path, expected_sha256: str) -> None:
    if not directory.is_dir():
        raise Missing("the directory is missing", directory)
    actual_sha256 = listing_digest(list_model(directory, follow_links=True))
    if actual_sha256 != expected_sha256:
        raise Refusal(f"its digest is {actual_sha256[:12]}…, not the signed {expected_sha256[:12]}…", directory)
