"""Infers from a list of controls whether a workspace gates agents, language models, or both."""

from collections.abc import Collection

LANGUAGE_MODEL_CONTROLS = frozenset(
    {"verifier-contract", "gaming-gate", "post-training", "completions", "reward-probes"}
)
_SHARED_CONTROLS = frozenset({"divergence", "task-performance"})


def infer_purposes(controls: Collection[str]) -> list[str]:
    """Return the values of `init --for` that match `controls`."""
    if LANGUAGE_MODEL_CONTROLS.isdisjoint(controls):
        return ["rl"]
    has_agent_controls = bool(set(controls) - LANGUAGE_MODEL_CONTROLS - _SHARED_CONTROLS)
    return ["rl", "llm"] if has_agent_controls else ["llm"]
