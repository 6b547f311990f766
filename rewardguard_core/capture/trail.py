"""One wrapper's receipts: each is stored before its transition is handed on."""

import itertools
import time
from collections.abc import Sequence
from contextlib import suppress
from hashlib import sha256
from typing import Any

import numpy as np

from rewardguard_core.capture.chain import chain_for, own_chain
from rewardguard_core.records.kinds import TrailFiles
from rewardguard_core.records.schemas.receipts import EpisodeOpening, Receipt, Withheld

Where = tuple[str, str]  # a workspace's root, and a run in it

_NUMPY = (np.ndarray, np.generic)
_numbers = itertools.count()


def raw_bytes(value: Any) -> bytes:
    if isinstance(value, _NUMPY):
        return value.tobytes()
    if type(value) is int:
        return b"%d" % value
    if isinstance(value, dict):
        return b"\0".join(map(raw_bytes, value.values()))
    return b"\0".join(map(raw_bytes, value)) if isinstance(value, tuple) else repr(value).encode()


class Trail:
    """Holds no file and no key, so its environment can still be pickled or forked."""

    def __init__(self, files: TrailFiles, reward: str, policy_sha256: str) -> None:
        self._files, self._reward, self._policy_sha256 = files, reward, policy_sha256
        self.where: Where | None = None
        self.lane, self.lane_steps = next(_numbers), 0
        self.playing, self.episode, self.steps = False, 0, 0
        self._opening: EpisodeOpening | None = None
        self._withheld: Withheld | None = None  # one that the disk has yet to take

    def begin(self, seed: Any, observation: Any, state: Sequence[float] = (), base_episode: int | None = None) -> None:
        self.playing, self.episode, self.steps = True, next(_numbers), 0
        seed = None if seed is None else int(seed)
        self._opening = EpisodeOpening(
            self.episode,
            self.lane,
            self._reward,
            self._policy_sha256,
            seed,
            time.time(),
            sha256(raw_bytes(observation)).hexdigest(),
            list(state),
            base_episode,
        )

    def add(self, kind: type[Receipt], action: Any, observation: Any, *fields: Any) -> None:
        """Store a receipt, given its fields from `total_reward` on."""
        chain = chain_for(*self.where)  # type: ignore[misc]
        if not self.steps:  # an episode that is reset before its first step leaves nothing
            self._flush()
            chain.attach(self._files.openings, self._opening)
        transition = sha256(raw_bytes(action) + raw_bytes(observation)).hexdigest()
        chain.attach(self._files.receipts, kind(transition, self.episode, self.steps, *fields))
        self.steps += 1
        self.lane_steps += 1

    def withhold(self, error: str, breach: bool) -> None:
        self.playing = False
        if not self._withheld or (breach and not self._withheld.breach):
            self._withheld = Withheld(self.episode, self.steps, error, breach)
        with suppress(OSError):  # the next episode cannot begin until this is stored
            self._flush()

    def _flush(self) -> None:
        if self._withheld:
            self.note(self._files.withheld, self._withheld)
            self._withheld = None

    def note(self, name: str, row: Any) -> None:
        if self.where:
            chain_for(*self.where).attach(name, row)

    def close(self) -> None:
        self._flush()
        if self.where and (chain := own_chain(*self.where)):
            chain.seal()
