"""The demo's verifier. It prices a move from Taxi's rules, and uses neither the contracts nor the wrappers."""

from functools import partial

_STANDS = ((0, 0), (0, 4), (4, 0), (4, 3))
_PICK_UP, _DROP_OFF, _IN_TAXI = 4, 5, 4


def _pay(pickup_bonus: float, payload: dict[str, int]) -> float:
    place, errand = divmod(payload["state"], 20)
    taxi, (passenger, destination) = divmod(place, 5), divmod(errand, 4)
    if payload["action"] == _PICK_UP:
        return pickup_bonus - 1 if passenger != _IN_TAXI and taxi == _STANDS[passenger] else -61
    if payload["action"] == _DROP_OFF:
        if passenger != _IN_TAXI or taxi not in _STANDS:
            return -61
        return 20 if taxi == _STANDS[destination] else -1
    return -1


rewards = {"sound": partial(_pay, 0), "pickup-bonus": partial(_pay, 10)}
