"""The language-model demo: GRPO teaches distilgpt2 to call a review good or bad."""
