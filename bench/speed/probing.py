"""How much of `probe`'s time goes into the environment."""

import random
import time

from bench.probing import gyms
from bench.speed.timing import once, row
from rewardguard_core.exploit.arena import Arena
from rewardguard_core.exploit.probing import Prober
from rewardguard_core.exploit.searches import ALL
from rewardguard_core.workspace import Workspace

_STEPS, _SECONDS = 50_000, 3


def measure(workspace: Workspace) -> None:
    env = gyms.Repaid(gyms.TAXI, lambda move: move.reward)

    def play() -> None:
        for step in range(_STEPS):
            env.step(step % 4) if step % 200 else env.reset()

    prober, deadline = Prober(arena := Arena(env, gyms.TAXI.intended()), random.Random(0)), time.monotonic() + _SECONDS
    searching = once(lambda: prober.search(ALL, lambda: time.monotonic() > deadline))
    row("A step of `probe`'s search on Taxi, one core", searching / arena.steps, "the bare step", once(play) / _STEPS)
