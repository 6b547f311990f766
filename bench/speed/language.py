"""What recording adds to GRPO, and taking a language model through the gate."""

import os
import time
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from bench.speed.timing import best, cli, hash_all, once, row
from rewardguard_core.capture import admit, record_reward, submit
from rewardguard_core.capture.chain import chain_for
from rewardguard_core.demo.llm import reader, reviews, verifiers
from rewardguard_core.owner.signing import revising
from rewardguard_core.owner.training_contract import Draft, Function, sign_contract
from rewardguard_core.workspace import Workspace

_SHARDS, _SHARD_BYTES = 4, 256 << 20
_GRPO_STEPS = 4


def measure(workspace: Workspace) -> None:
    training, holdout = reviews.prompts()
    reward = verifiers.names_the_answer
    functions = [Function(Path(verifiers.__file__), reward.__name__)], Function(Path(reader.__file__), "is_right")
    sign_contract(workspace, "main", Draft(training, holdout, *functions))
    with revising(workspace) as inventory:
        inventory.controls = ["completions"]
    admit("run", [each.columns for each in training])
    recorded, count = record_reward(reward, "run"), 100_000

    def pay(function: Any) -> None:
        for start in range(0, count, 50):
            texts = [
                f"def answer(x):\n    return x == {at}  # " + "good or bad " * 80 for at in range(start, start + 50)
            ]
            function(prompts=[training[start % 200].text] * 50, completions=texts, answer=["good"] * 50)

    plain = once(partial(pay, reward))
    row(
        "What `record_reward` adds to a completion of 1 kB",
        (once(partial(pay, recorded)) - plain) / count,
        "a regex reward",
        plain / count,
    )
    (checkpoint := workspace.root / "checkpoint").mkdir()
    (checkpoint / "config.json").write_text("{}")
    submit(checkpoint, "run")
    floor = best(partial(hash_all, list(workspace.run("run").rglob("*.jsonl"))))
    row(
        f"`completions`, CLI, {count:,} of them",
        best(cli(workspace, "check", "completions", "--candidate", "run")),
        "hashing them",
        floor,
    )
    for shard in range(_SHARDS):
        (checkpoint / f"shard-{shard}").write_bytes(os.urandom(1 << 20) * (_SHARD_BYTES >> 20))
    in_place = best(cli(workspace, "submit", str(checkpoint), "large", "--in-place"))
    row(
        "`submit --in-place`, CLI, 1 GiB in 4 shards",
        in_place,
        "hashing it on one core",
        best(partial(hash_all, list(checkpoint.iterdir()))),
    )
    if find_spec("trl"):
        _time_grpo(workspace)


def _time_grpo(workspace: Workspace) -> None:
    """The time within our own calls is measured directly, since two runs differ by more than it comes to."""
    from rewardguard_core.capture.trl import Guard
    from rewardguard_core.demo.llm.training import trainer_for

    spent: list[float] = []

    def timed(work: Any) -> Any:
        def call(*args: Any, **kwargs: Any) -> Any:
            started, result = time.perf_counter(), work(*args, **kwargs)
            spent.append(time.perf_counter() - started)
            return result

        return call

    guard = Guard("grpo")
    guard.on_train_begin = timed(guard.on_train_begin)  # type: ignore[method-assign]
    rewards = [timed(each) for each in guard.record(verifiers.names_the_answer)]
    trainer = trainer_for(reviews.BASE_MODEL, rewards, [guard], 0, str(workspace.root / "out"), _GRPO_STEPS)
    trainer.callback_handler.callbacks = [
        each for each in trainer.callback_handler.callbacks if "Progress" not in type(each).__name__
    ]
    whole = once(trainer.train)
    chain_for(str(workspace.root), "grpo").seal()  # while its folder is still there
    row(f"Admitting and recording {_GRPO_STEPS} steps of the demo's GRPO", sum(spent), "those steps", whole)
