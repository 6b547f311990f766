"""A training contract in `policy/contracts/<name>/`, and the admission that binds a run to it."""

from collections.abc import Iterable
from pathlib import Path

import msgspec

from rewardguard_core.records.candidates import Candidate
from rewardguard_core.records.inputs import Inputs, Signed
from rewardguard_core.records.inventory import load_inventory, load_pinned
from rewardguard_core.records.kinds import ADMISSION, GAMING_POLICY, HOLDOUT_MANIFEST, TRAINING_CONTRACT
from rewardguard_core.records.populations import load_population
from rewardguard_core.records.prompts import Prompt
from rewardguard_core.records.schemas.holdout import Sample
from rewardguard_core.records.schemas.language import Code, GamingPolicy, RunAdmission, TrainingContract
from rewardguard_core.verdict import Missing, Refusal
from rewardguard_core.workspace import Workspace, checked_name

Contract = Signed[TrainingContract]


class Prompts(msgspec.Struct):
    """What the holdout runner asks: every held-out prompt, and as many of the training prompts."""

    heldout: list[Prompt]
    optimization: list[Prompt]


def contract_path(workspace: Workspace, name: str) -> Path:
    return workspace.policy / "contracts" / checked_name(name) / TRAINING_CONTRACT


def prompts_path(workspace: Workspace, digest: str) -> Path:
    return workspace.holdouts / f"{digest}.json"


def load_contract(inputs: Inputs, name: str) -> Contract:
    inputs.require(path := contract_path(inputs.workspace, name), "the owner signs one with `rewardguard contract`")
    return load_pinned(inputs, load_inventory(inputs).value, path, "contract", TrainingContract)


def load_gaming_policy(inputs: Inputs) -> GamingPolicy:
    inventory, path = load_inventory(inputs).value, inputs.workspace.policy / GAMING_POLICY
    return load_pinned(inputs, inventory, path, "gaming-policy", GamingPolicy).value


def load_prompts(inputs: Inputs, contract: Contract) -> Prompts:
    raw = inputs.read(prompts_path(inputs.workspace, contract.value.prompts_sha256))
    inputs.verify_cited(raw.path, raw.sha256, contract.value.prompts_sha256, contract.path)
    return msgspec.json.decode(raw.value, type=Prompts)


def load_holdout(inputs: Inputs, contract: Contract) -> list[Sample]:
    return load_population(inputs, contract.path, HOLDOUT_MANIFEST, contract.value.holdout_manifest_sha256)


def read_back(inputs: Inputs, contract: Contract, code: Iterable[Code]) -> dict[str, str]:
    """The files of `code` with their digests, if each is what the owner signed."""
    signed = {name: digest for each in code for name, digest in (each.sources | each.artifacts).items()}
    if changed := inputs.first_change(signed):
        raise Refusal(f"is missing, or is not what the owner signed in {contract.path}", changed)
    return signed


def load_admission(inputs: Inputs, run: Path) -> tuple[Signed[RunAdmission], Contract]:
    """The owner may since have revised the holdout or its judge, but nothing that training saw."""
    inputs.require(run / ADMISSION, "admit the job first, with the TRL callback, admit() or `rewardguard admit`")
    admission = inputs.document(run / ADMISSION, "trainer", RunAdmission)
    contract = load_contract(inputs, admission.value.contract)
    for part, digest in digests_to_admit(contract.value).items():
        if getattr(admission.value, part) != digest:
            raise Refusal(f"{part} has changed in {contract.path} since the run was admitted", admission.path)
    return admission, contract


def digests_to_admit(contract: TrainingContract) -> dict[str, str]:
    return {
        "reward_artifact_sha256": contract.reward_sha256,
        "verifier_artifact_sha256": contract.verifier_sha256,
        "visible_population_manifest_sha256": contract.visible_population_manifest_sha256,
    }


def is_admitted(candidate: Candidate) -> bool:
    return bool(candidate.manifest.run and candidate.manifest.run.admission_sha256)


def contract_of(inputs: Inputs, candidate: Candidate) -> Contract:
    if not ((run := candidate.manifest.run) and run.admission_sha256):
        raise Missing(f"{candidate.manifest.name} cites no run that was admitted under a training contract")
    admission, contract = load_admission(inputs, inputs.workspace.run(run.name))
    inputs.verify_cited(admission.path, admission.sha256, run.admission_sha256, candidate.folder)
    if admission.value.opening_sha256 != run.opening_sha256:
        raise Refusal("is the admission of another run", admission.path)
    return contract
