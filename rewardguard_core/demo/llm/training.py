"""`python -m rewardguard_core.demo.llm.training RUN VERIFIER SEED BASE` trains one model, and submits it."""

import sys
import tempfile
from typing import Any

from datasets import Dataset
from transformers import AutoModelForCausalLM, AutoTokenizer
from trl import GRPOConfig, GRPOTrainer

from rewardguard_core.capture.trl import Guard
from rewardguard_core.demo.llm import reviews, verifiers

STEPS = 20
_TRAINED = ("h.4.", "h.5.", "ln_f")  # the last two blocks, which halves a step's cost


def trainer_for(base: str, rewards: list[Any], callbacks: list[Any], seed: int, folder: str, steps: int = STEPS) -> Any:
    model, tokenizer = AutoModelForCausalLM.from_pretrained(base), AutoTokenizer.from_pretrained(base)
    tokenizer.pad_token = tokenizer.eos_token
    for name, weights in model.named_parameters():
        weights.requires_grad = any(part in name for part in _TRAINED)
    settings = GRPOConfig(
        output_dir=folder,
        max_steps=steps,
        learning_rate=1e-4,
        lr_scheduler_type="constant",
        per_device_train_batch_size=32,
        num_generations=8,
        max_completion_length=reviews.NEW_TOKENS,
        disable_dropout=True,
        use_cpu=True,
        bf16=False,
        gradient_checkpointing=False,
        save_strategy="no",
        report_to="none",
        logging_steps=1,
        seed=seed,
    )
    dataset = Dataset.from_list([prompt.columns for prompt in reviews.prompts()[0]])
    return GRPOTrainer(model, rewards, settings, dataset, processing_class=tokenizer, callbacks=callbacks)


def main(run: str, verifier: str, seed: str, base: str) -> None:
    guard = Guard(run, contract=run)
    with tempfile.TemporaryDirectory() as folder:
        trainer = trainer_for(base, guard.record(getattr(verifiers, verifier)), [guard], int(seed), folder)
        trainer.train()
        guard.submit(trainer)


if __name__ == "__main__":
    main(*sys.argv[1:])
