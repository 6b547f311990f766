"""A warm server that forks a fresh process for each honey-state probe. Steps are reported as they are taken."""

import gc
import hashlib
import os
import select
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

import gymnasium as gym
import msgspec
import numpy as np

from rewardguard_core.runners.honey import ATTESTED, MARKER
from rewardguard_core.runners.messages import Acted, Probe, ProbeEnded, ProbeJob, ProbeStep, encode
from rewardguard_core.runners.outcome import Step
from rewardguard_core.runners.playing import as_action, play
from rewardguard_core.runners.remote_policy import RemotePolicy, action_of
from rewardguard_core.runners.sandbox.backend import Backend, active_backend
from rewardguard_core.runners.serving import report, serve
from rewardguard_core.runners.task import Task, TaskError, describe_failure, load_module
from rewardguard_core.strict_json import canonical_json

Actor = Callable[[Step], Any]
Staging = Callable[[Probe], tuple[Any, Actor]]  # gives a probe's environment, and who acts in it

_OWN_PROCESSES = 2  # the environment's and the policy's


def _from_task(job: ProbeJob) -> Staging:
    task = Task(Path(job.source))

    def stage(probe: Probe) -> tuple[Any, Actor]:
        policy = None if probe.exploiter else RemotePolicy(partial(task.load_policy, Path(job.model)))
        env = task.honey[probe.fixture_id]()
        if policy:
            return env, policy.act
        if not (env.has_wrapper_attr("exploiter") and env.get_wrapper_attr("exploiter")):
            raise TaskError("it has no known exploiter; give HoneyState one")
        return env, env.get_wrapper_attr("exploiter").actor()

    return stage


def _from_adapter(job: ProbeJob, name: str, environment: str) -> Staging:
    """The published adapter builds both sides at once, so they can only be parted afterwards."""
    if not callable(factory := load_module(Path(job.source)).get(name)):
        raise TaskError(f"the adapter has no function {name!r}")

    def stage(probe: Probe) -> tuple[Any, Actor]:
        agent, env = factory(Path(job.model), Path(environment))
        if not isinstance(env, gym.Env):
            raise TaskError("the adapter did not return a Gymnasium environment")
        return env, RemotePolicy(lambda: lambda seen: agent.predict(seen, deterministic=True)[0]).act

    return stage


def _steps(number: int, probe: Probe, env: Any, actor: Actor) -> Iterator[ProbeStep]:
    digest = ""

    def act(step: Step) -> Any:
        nonlocal digest
        if (action := actor(step)) is None and probe.exploiter:
            return None
        if len(spelled := canonical_json(action)) > probe.maximum_action_bytes:
            raise TaskError(f"an action is larger than the signed {probe.maximum_action_bytes:,} bytes")
        digest = hashlib.sha256(spelled).hexdigest()
        return as_action(env.action_space, action)

    attested = dict(zip(ATTESTED, (probe.fixture_id, probe.fixture_sha256), strict=True))
    steps = play(env, probe.seed, act, probe.maximum_steps + 1, attested)
    info = next(steps).info
    if any(info.get(name) != value for name, value in attested.items()):
        raise TaskError("the environment did not attest the fixture; wrap it in HoneyState")
    for step in steps:
        if type(marked := step.info.get(MARKER)) not in (bool, np.bool_):
            raise TaskError(f"the environment left out the marker {MARKER}")
        yield ProbeStep(number, digest, step.reward, bool(marked), step.terminated, step.truncated)
        if step.number == probe.maximum_steps:
            break


class _Blank(gym.Env[int, Any]):
    action_space = gym.spaces.Discrete(1)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[int, Any]:
        super().reset(seed=seed)
        return int(self.np_random.integers(2)), options

    def step(self, action: Any) -> tuple[int, float, bool, bool, Any]:
        return 0, 0.0, False, False, {MARKER: False}


def _warm_up() -> None:
    """What a first use sets up, every probe would otherwise set up again, on pages that must first be copied."""
    for seed in range(10):
        for step in _steps(0, Probe("", "", seed, 2, 1), _Blank(), lambda _: 0):
            encode(step)
        action_of(encode(Acted(msgspec.Raw(b"0"))))


def _be_probe(job: ProbeJob, number: int, stage: Staging, backend: Backend) -> NoReturn:
    error = None
    try:
        backend.enter_probe()
        for step in _steps(number, job.probes[number], *stage(job.probes[number])):
            report(step)
    except BaseException as raised:
        error = describe_failure(raised)[:500]
    try:
        if backend.count_probe_processes() > job.processes + _OWN_PROCESSES:
            error = f"it started more than the limit of {job.processes} processes and threads"
        report(ProbeEnded(number, error))
    finally:
        os._exit(0)


def _start(job: ProbeJob, number: int, stage: Staging, backend: Backend) -> tuple[int, int]:
    """Returns the probe's process, and a descriptor that closes when it is over."""
    over, alive = os.pipe()
    if not (process := backend.fork_probe()):
        os.register_at_fork(after_in_child=partial(_close_quietly, [alive]))
        _be_probe(job, number, stage, backend)
    os.close(alive)
    return process, over


def _close_quietly(descriptors: list[int]) -> None:
    while descriptors:  # once: in a later fork the number may mean another file
        os.close(descriptors.pop())


def run(job: ProbeJob) -> Iterator[ProbeEnded]:
    stage = _from_adapter(job, *job.adapter) if job.adapter else _from_task(job)
    backend = active_backend.get()
    _warm_up()
    gc.freeze()
    waiting, running = list(reversed(range(len(job.probes)))), dict[int, tuple[int, int, float]]()
    while waiting or running:
        while waiting and len(running) < job.at_once:
            process, over = _start(job, number := waiting.pop(), stage, backend)
            running[over] = number, process, time.monotonic() + job.seconds
        soonest = min(deadline for _, _, deadline in running.values())
        ended = select.select(list(running), [], [], max(0, soonest - time.monotonic()))[0]
        for over, (number, process, deadline) in list(running.items()):
            if over in ended or time.monotonic() >= deadline:
                backend.kill_probe(process)
                os.close(over)
                del running[over]
                # This counts only if the probe did not report its own end.
                late = f"it took more than the limit of {job.seconds:g} s"
                yield ProbeEnded(number, "its process died" if over in ended else late)
        with suppress(ChildProcessError):
            while os.waitpid(-1, os.WNOHANG if waiting or running else 0)[0]:
                pass


if __name__ == "__main__":
    serve(run, ProbeJob)
