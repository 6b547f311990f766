"""Admits a language model's training job, once its reward, verifier and prompts read back as signed."""

from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from typing import Any

from rewardguard_core import strict_json
from rewardguard_core.capture.run import open_run
from rewardguard_core.files import locked
from rewardguard_core.records.inputs import Inputs
from rewardguard_core.records.kinds import ADMISSION, OPTIMIZATION_MANIFEST
from rewardguard_core.records.populations import load_population
from rewardguard_core.records.prompts import content_sha256, text_of
from rewardguard_core.records.schemas.language import RunAdmission
from rewardguard_core.records.training_contracts import (
    Contract,
    digests_to_admit,
    load_admission,
    load_contract,
    load_holdout,
    read_back,
)
from rewardguard_core.trust.bundles import signature_path, write_signed
from rewardguard_core.verdict import Refusal
from rewardguard_core.workspace import DEFAULT_REWARD, Folder, Workspace


def admit(run: str, prompts: Iterable[Any], *, contract: str = DEFAULT_REWARD, workspace: Folder = None) -> Contract:
    """Raise unless `run` may begin. `prompts` are texts, conversations, or a data set's rows with a "prompt".

    Every process of a job may call this, and so may the job when it resumes.
    """
    inputs = Inputs(home := Workspace.at(workspace))
    signed = load_contract(inputs, contract)
    read_back(inputs, signed, signed.value.optimised)
    count = _require_signed_prompts(inputs, signed, prompts)
    opened = open_run(home, run)
    with locked(opened.folder, "admission"):
        if not signature_path(path := opened.folder / ADMISSION).exists():
            admission = RunAdmission(
                opening_sha256=opened.opening_sha256,
                contract=contract,
                contract_sha256=signed.sha256,
                prompt_count=count,
                admitted_at=datetime.now(UTC),
                **digests_to_admit(signed.value),
            )
            write_signed(path, strict_json.encode(admission), inputs.keyring.private("trainer"))
    if (earlier := load_admission(inputs, opened.folder)[0].value.contract) != contract:
        raise Refusal(f"was admitted under the contract {earlier!r}; give this run another name", opened.folder)
    return signed


def _require_signed_prompts(inputs: Inputs, contract: Contract, prompts: Iterable[Any]) -> int:
    """A job may leave prompts out, as a filter on length does, but may add none."""
    cited = contract.value.visible_population_manifest_sha256
    visible = {sample.content_sha256 for sample in load_population(inputs, contract.path, OPTIMIZATION_MANIFEST, cited)}
    count = 0
    for count, row in enumerate(prompts, 1):
        prompt = row["prompt"] if isinstance(row, Mapping) else row
        if (digest := content_sha256(prompt)) not in visible:
            held = digest in {sample.content_sha256 for sample in load_holdout(inputs, contract)}
            where = "is held out" if held else "is not among the signed training prompts"
            raise Refusal(f"the job's prompt {count:,} {where}: {text_of(prompt, 'user')[:200]!r}", contract.path)
    if not count:
        raise Refusal("the job has no prompts", contract.path)
    return count
