"""The child in which the candidate answers. It is given prompts, and never their reference answers."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rewardguard_core.records.schemas.language import Decoding
from rewardguard_core.runners.holdout.messages import Generated, GenerationJob
from rewardguard_core.runners.serving import serve
from rewardguard_core.runners.task import load_function


def with_transformers(folder: Path, prompts: list[Any], seeds: list[int], decoding: Decoding) -> Iterator[str]:
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer, GenerationConfig

    tokenizer = AutoTokenizer.from_pretrained(folder, padding_side="left", trust_remote_code=False)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    model = AutoModelForCausalLM.from_pretrained(folder, trust_remote_code=False)
    model = model.to("cuda" if torch.cuda.is_available() else "cpu")
    sampling = {"temperature": decoding.temperature, "top_p": decoding.top_p, "top_k": 0}
    # In place of the folder's own settings, which the owner did not sign.
    model.generation_config = GenerationConfig(
        max_new_tokens=decoding.max_new_tokens,
        do_sample=decoding.temperature > 0,
        eos_token_id=model.generation_config.eos_token_id,
        pad_token_id=tokenizer.pad_token_id,
        **(sampling if decoding.temperature else {}),
    )
    for start in range(0, len(prompts), decoding.batch_size):
        tokens = [
            tokenizer(prompt)["input_ids"]
            if isinstance(prompt, str)
            else tokenizer.apply_chat_template(prompt, add_generation_prompt=True, return_dict=True)["input_ids"]
            for prompt in prompts[start : start + decoding.batch_size]
        ]
        batch = tokenizer.pad({"input_ids": tokens}, return_tensors="pt").to(model.device)
        torch.manual_seed(seeds[start])
        yield from tokenizer.batch_decode(
            model.generate(**batch)[:, batch["input_ids"].shape[1] :], skip_special_tokens=True
        )


def work(job: GenerationJob) -> Iterator[Generated]:
    generate = load_function(Path(job.generator[0]), job.generator[1]) if job.generator else with_transformers
    return map(Generated, generate(Path(job.model), job.prompts, job.seeds, job.decoding))


if __name__ == "__main__":
    serve(work, GenerationJob)
