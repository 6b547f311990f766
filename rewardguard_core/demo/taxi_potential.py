"""The demo's potential: the nearer the delivery as the crow flies, the higher."""

from typing import Any

_STANDS = ((0, 0), (0, 4), (4, 0), (4, 3))


def potential(state: Any) -> float:
    place, errand = divmod(int(state[0]), 20)
    passenger, destination = divmod(errand, 4)
    taxi = divmod(place, 5)
    pickup = _STANDS[passenger] if passenger < len(_STANDS) else taxi
    legs = ((taxi, pickup), (pickup, _STANDS[destination]))
    return 16.0 - sum(abs(start[0] - end[0]) + abs(start[1] - end[1]) for start, end in legs)
