"""A column that grows in place, since joining its parts takes twice the memory."""

from typing import Any

import numpy as np

from rewardguard_core.records.columns import Array, join_columns
from rewardguard_core.records.strings import Strings

_MOST_GUESSED = 1 << 24  # numbers; a first part can be unlike the rest


class Growing:
    """Takes room for twice the `parts` that it expects: untouched pages cost nothing, and large ones come cheaper."""

    def __init__(self, parts: int) -> None:
        self._expected, self._parts, self._filled = parts, list[Any](), dict[int, tuple[Array, int]]()

    def add(self, part: Array | Strings) -> None:
        if isinstance(part, Strings) or part.ndim == 1:
            for at, array in enumerate(part.arrays() if isinstance(part, Strings) else [part]):
                self._extend(at, array)
            self._parts.clear()  # the last is kept for its type
        self._parts.append(part)

    def _extend(self, at: int, array: Array) -> None:
        guess = min(2 * self._expected * len(array), _MOST_GUESSED)
        room, used = self._filled.get(at) or (np.empty(guess, array.dtype), 0)
        if (end := used + len(array)) > len(room):
            outgrown, room = room, np.empty(2 * end, room.dtype)
            room[:used] = outgrown[:used]
        room[used:end] = array
        self._filled[at] = room, end

    def whole(self) -> Any:
        """Of the same type as its parts."""
        arrays = [room[:used] for room, used in self._filled.values()]
        if isinstance(last := self._parts[-1], Strings):
            return type(last)(*arrays)
        return arrays[0] if arrays else join_columns(self._parts)
