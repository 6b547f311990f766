"""One process's receipts and episode manifest, read from the windows that a candidate cites."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby, pairwise
from pathlib import Path
from typing import Any

import numpy as np

from rewardguard_core.records.columns import Array, join_columns
from rewardguard_core.records.inputs import Inputs, Signed
from rewardguard_core.records.reader import Records
from rewardguard_core.records.runs import CitedRun, read_attachment
from rewardguard_core.records.schemas.receipts import EpisodeClosing
from rewardguard_core.records.schemas.runs import WindowLink
from rewardguard_core.records.strings import Strings
from rewardguard_core.trust.bundles import sha256

_BATCH = 4096  # rows, to stay in the cache


def admission_digest(rewards: Array, terminal: Array) -> str:
    """Learners keep float32."""
    return sha256(np.concatenate([rewards, terminal]).astype("<f4").tobytes())


def closings_of(receipts: Records) -> list[EpisodeClosing]:
    """Chains each episode's receipts in a file into one digest: of each one's transition, line number and numbers."""
    order = np.argsort(receipts.arrays["episode"], kind="stable")
    transitions = receipts.strings["transition_sha256"].words.view("<f8").reshape(-1, 4)
    digests, steps = defaultdict[int, Any](hashlib.sha256), Counter[int]()
    for rows in np.split(order, range(_BATCH, len(order), _BATCH)):
        table = np.column_stack([transitions[rows], rows + 1, *(each[rows] for each in receipts.arrays.values())])
        episodes = receipts.arrays["episode"][rows]
        starts = np.flatnonzero(np.diff(episodes, prepend=-1, append=-1)).tolist()
        for episode, (start, end) in zip(episodes[starts[:-1]].tolist(), pairwise(starts), strict=True):
            digests[episode].update(table[start:end])
            steps[episode] += end - start
    return [EpisodeClosing(episode, steps[episode], digest.hexdigest()) for episode, digest in digests.items()]


class Joined:
    """One attachment of consecutive windows, as one table."""

    def __init__(self, parts: list[Records]) -> None:
        self.paths, self._offsets = [part.path for part in parts], np.cumsum([0, *(part.count for part in parts)])
        self.count = int(self._offsets[-1])
        self.arrays: dict[str, Array] = {
            name: join_columns([part.arrays.pop(name) for part in parts]) for name in list(parts[0].arrays)
        }
        self.strings = {
            name: Strings.join([part.strings.pop(name) for part in parts]) for name in list(parts[0].strings)
        }

    def __getitem__(self, name: str) -> Array:
        return self.arrays[name] if name in self.arrays else self.strings[name].values()

    def place(self, row: int) -> str:
        part = int(np.searchsorted(self._offsets, row, side="right")) - 1
        return f"{self.paths[part]}, line {row - self._offsets[part] + 1}"


@dataclass(frozen=True)
class Process:
    inputs: Inputs
    links: list[Signed[WindowLink]]
    judged_fraction: float = 1.0  # of its steps, which precede the candidate's step

    @property
    def folder(self) -> Path:
        return self.links[0].path.parents[1]

    def read(self, name: str) -> Joined | None:
        parts = [records for link in self.links if (records := read_attachment(self.inputs, link, name))]
        return Joined(parts) if parts else None


def processes(inputs: Inputs, run: CitedRun) -> Iterator[Process]:
    """Each chain up to its first missing window, after which honest receipts would look forged."""
    for _, links in groupby(run.links, lambda link: link.value.chain):
        if unbroken := [link for at, link in enumerate(links) if link.value.index == at]:
            yield Process(inputs, unbroken, run.get_judged_fraction(unbroken))
