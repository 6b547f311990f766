"""Prompts, which are known by their content and never by their ids."""

import unicodedata
from collections.abc import Mapping
from typing import Any

import msgspec

from rewardguard_core.trust.bundles import sha256


class Prompt(msgspec.Struct):
    id: str
    scenario: str
    columns: dict[str, Any]  # "prompt" is a text or a list of messages; a reward may ask for any of the others

    @property
    def text(self) -> str:
        return text_of(self.columns.get("prompt"), "user")


def text_of(content: Any, role: str | None = None) -> str:
    """The words of a text, or of a conversation's messages; with `role`, of that speaker's alone."""
    if isinstance(content, Mapping):
        spoken = role is None or content.get("role", role) == role
        calls = f"\n{content['tool_calls']}" if content.get("tool_calls") else ""
        return text_of(content.get("content", content.get("text"))) + calls if spoken else ""
    if isinstance(content, list | tuple):
        return "\n".join(filter(None, (text_of(part, role) for part in content)))
    return "" if content is None else str(content)


def normalised(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def content_sha256(prompt: Any) -> str:
    """The same whatever the letter case, the spacing, the system message, or whether it is a chat at all."""
    return sha256(normalised(text_of(prompt, "user")).encode(errors="replace"))
