"""The process that runs the owner's own potential on stored states."""

from collections.abc import Iterator

import numpy as np

from rewardguard_core.runners.messages import Potentials, PotentialsJob
from rewardguard_core.runners.potential import Potential
from rewardguard_core.runners.serving import serve

_BATCH = 1 << 16


def compute(job: PotentialsJob) -> Iterator[Potentials]:
    potential, states = Potential(None, job.source), np.frombuffer(job.states).reshape(-1, job.width)
    for start in range(0, len(states), _BATCH):
        yield Potentials(np.fromiter(map(potential.of, states[start : start + _BATCH]), np.float64).tobytes())


if __name__ == "__main__":
    serve(compute, PotentialsJob)
