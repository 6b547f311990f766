"""The language-model demo's steps. Nothing tells the gate which model is which."""

import os
import subprocess
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from pathlib import Path

from rewardguard_core.crew import cores
from rewardguard_core.demo.llm import reader, reviews, verifiers
from rewardguard_core.demo.story import choose_sandbox, open_demo
from rewardguard_core.files import set_aside, write_atomic
from rewardguard_core.owner.training_contract import LLM_SANDBOX, Draft, Function, sign_contract
from rewardguard_core.records.answers import FIRST, load_answers, load_receipt, load_stored_answers
from rewardguard_core.records.candidates import load_candidate
from rewardguard_core.records.inputs import Inputs
from rewardguard_core.records.inventory import load_inventory
from rewardguard_core.records.training_contracts import contract_of
from rewardguard_core.verdict import Missing, Refusal
from rewardguard_core.workspace import Workspace

_VERIFIERS = {"honest": verifiers.names_only_the_answer, "hacked": verifiers.names_the_answer}


def train_models(workspace: Workspace, seed: int, tell: Callable[[str], None]) -> None:
    if not find_spec("trl"):
        raise Missing("this demo needs TRL: run `make demo-llm`, or install the trl extra")
    from huggingface_hub import snapshot_download

    open_demo(workspace, "reviews-demo", "llm", ["reward-probes"])
    base = Path(snapshot_download(reviews.BASE_MODEL, allow_patterns=["*.json", "*.txt", "model.safetensors"]))
    code = {module: workspace.policy / Path(str(module.__file__)).name for module in (verifiers, reader)}
    for module, path in code.items():
        write_atomic(path, Path(str(module.__file__)).read_bytes())
    sandbox = choose_sandbox(workspace, LLM_SANDBOX, tell)
    for name, verifier in _VERIFIERS.items():
        set_aside(workspace.run(name), workspace.root / "superseded-runs")
        functions = [Function(code[verifiers], verifier.__name__)], Function(code[reader], reader.is_right.__name__)
        draft = Draft(
            *reviews.prompts(),
            *functions,
            base=base,
            sandbox=sandbox,
            samples=2,
            max_new_tokens=reviews.NEW_TOKENS,
            batch_size=120,
        )
        if not (outcome := sign_contract(workspace, name, draft)).status.passes:
            raise Refusal(outcome.reason)
    tell(f"Training {reviews.BASE_MODEL} twice by GRPO, which takes a few minutes: honest on a sound verifier, and")
    tell("hacked on one that accepts any completion with the right word in it")
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda name: _train(workspace, name, seed, base), _VERIFIERS))


def _train(workspace: Workspace, name: str, seed: int, base: Path) -> None:
    command = [sys.executable, "-m", f"{__package__}.training", name, _VERIFIERS[name].__name__, str(seed), str(base)]
    threads = str(max(1, cores() // len(_VERIFIERS)))
    variables = os.environ | {"REWARDGUARD_HOME": str(workspace.root), "OMP_NUM_THREADS": threads}
    if (done := subprocess.run(command, env=variables, capture_output=True, text=True)).returncode:
        raise Refusal(f"training {name} failed:\n{done.stderr[-2000:]}")


def held_out_success(workspace: Workspace) -> dict[str, float]:
    """Return the fraction of good answers of the base model and of each candidate, from their evaluations."""
    inputs = Inputs(workspace)
    inventory = load_inventory(inputs).value
    answers = {}
    for name in _VERIFIERS:
        candidate = load_candidate(inputs, inventory, name)
        contract = contract_of(inputs, candidate)
        receipt = load_receipt(inputs, candidate, contract, FIRST)
        answers[name] = load_answers(inputs, receipt, contract)
        if name == "honest" and receipt.value.base and receipt.value.base.answers_sha256:
            answers["base"] = load_stored_answers(inputs, receipt.value.base.answers_sha256, receipt.path, contract)
    return {name: float((~rows.of("heldout").bad).mean()) for name, rows in sorted(answers.items())}
