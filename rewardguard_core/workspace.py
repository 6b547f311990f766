"""Where things are."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from rewardguard_core.verdict import Refusal

NAME_PATTERN = r"^[A-Za-z0-9][A-Za-z0-9._-]*$"
MAX_NAME_LENGTH = 128
MANIFEST = "manifest.json"
DEFAULT_REWARD = "main"

Folder = str | os.PathLike[str] | None


def checked_name(name: str) -> str:
    """Names become folders and Dagster partitions, so they stay plain."""
    if len(name) > MAX_NAME_LENGTH or not re.fullmatch(NAME_PATTERN, name):
        raise Refusal(
            f"{name!r} is not a usable name: start with a letter or digit, "
            f"then use up to {MAX_NAME_LENGTH} letters, digits, '.', '_' or '-'"
        )
    return name


@dataclass(frozen=True)
class Workspace:
    root: Path

    @classmethod
    def at(cls, folder: Folder = None) -> Self:
        """The workspace in `folder`, or else `$REWARDGUARD_HOME`, or else the current folder."""
        return cls(Path(folder or os.environ.get("REWARDGUARD_HOME") or ".").expanduser().resolve())

    @property
    def policy(self) -> Path:
        return self.root / "policy"

    @property
    def inventory(self) -> Path:
        return self.policy / "inventory.json"

    @property
    def suite(self) -> Path:
        return self.policy / "suite.json"

    @property
    def holdouts(self) -> Path:
        """Held-out prompts, which the trainer must not be able to read."""
        return self.root / "holdouts"

    @property
    def runs(self) -> Path:
        return self.root / "runs"

    @property
    def candidates(self) -> Path:
        return self.root / "candidates"

    @property
    def evidence(self) -> Path:
        return self.root / "evidence"

    @property
    def artifacts(self) -> Path:
        """Records and evidence in the specification's layout."""
        return self.root / "artifacts" / "rl"

    def run(self, name: str) -> Path:
        return self.runs / checked_name(name)

    def candidate(self, name: str) -> Path:
        return self.candidates / checked_name(name)

    def promoted(self, name: str) -> Path:
        return self.root / "promoted" / checked_name(name)

    def candidate_names(self) -> list[str]:
        """The candidates that are complete: the manifest's signature is written last."""
        names = (path.parent.name for path in self.candidates.glob(f"*/{MANIFEST}.sig"))
        return sorted(name for name in names if re.fullmatch(NAME_PATTERN, name))

    def relative(self, path: Path) -> str:
        inside = f"{self.root}/"
        return str(path).removeprefix(inside) if str(path).startswith(inside) else os.path.relpath(path, self.root)

    def shorten(self, text: str) -> str:
        """Drop the root from the paths in a message, so that evidence reads the same on every machine."""
        return text.replace(f"{self.root}/", "")
