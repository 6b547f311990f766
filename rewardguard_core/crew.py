"""Shares pure work on blocks of bytes with helper processes, since a parser holds Python's lock.

Helpers only save time. Nobody waits for one: a block that is not back in its turn is done here. They are started
afresh, not forked, so they hold no key; and they open no input, so what they parse is what was hashed here.
"""

import mmap
import os
import pickle
import subprocess
import sys
import tempfile
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache
from itertools import cycle
from pathlib import Path
from typing import Any

Block = bytes | memoryview

WORTH_BYTES = 24 << 20  # less than this is parsed before a helper has started
_MOST_HELPERS = 4  # more would wait for the hash
_SLOTS, _SLOT_BYTES = 4, 1 << 20  # shared with each helper: a block goes into a slot, and its answer replaces it
_PATIENCE = 128  # blocks
_DONE, _FAILED = b"+", b"-"
_UNKNOWN: Any = object()


def cores() -> int:
    """Those that this process may use."""
    return os.process_cpu_count() or 1


@cache
def _keep_freed_memory() -> None:
    """glibc keeps twice the largest piece that it has freed. With less, each block's arrays get fresh pages."""
    bytes(8 * _SLOT_BYTES)


@dataclass
class _Job:
    block: Block
    answer: Any = _UNKNOWN


def _slots(descriptor: int) -> Iterator[memoryview]:
    shared = memoryview(mmap.mmap(descriptor, 0))
    return cycle(shared[start : start + _SLOT_BYTES] for start in range(0, len(shared), _SLOT_BYTES))


def _variables() -> dict[str, str]:
    """Only what finds the same code as here."""
    folders = filter(os.path.isabs, [*sys.path, str(Path(__file__).parents[1])])
    kept = {name: os.environ[name] for name in ("LD_LIBRARY_PATH", "PYTHONHOME") if name in os.environ}
    return kept | {"PYTHONPATH": os.pathsep.join(folders), "OPENBLAS_NUM_THREADS": "1"}


class _Helper:
    def __init__(self, stack: ExitStack) -> None:
        self._given, self._work, self._ready = deque[tuple[_Job, memoryview]](), _UNKNOWN, False
        hearing, telling = os.pipe()
        os.set_blocking(hearing, False)
        self._signals = stack.enter_context(os.fdopen(hearing, "rb", 0))
        with os.fdopen(telling, "wb"), tempfile.TemporaryFile() as shared:
            shared.write(bytes(_SLOTS * _SLOT_BYTES))  # a full disk is an error now, and would be a crash later
            shared.flush()
            self._slots = _slots(shared.fileno())
            process = subprocess.Popen(
                [sys.executable, "-B", "-P", "-S", "-m", __name__, str(shared.fileno()), str(telling)],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                pass_fds=(shared.fileno(), telling),
                env=_variables(),
            )
        assert process.stdin
        self._orders = process.stdin
        stack.enter_context(suppress(BrokenPipeError))
        stack.enter_context(process)
        stack.callback(process.kill)

    def takes(self, work: Callable[[Block], Any], job: _Job) -> bool:
        if not self._ready or len(self._given) == _SLOTS or len(job.block) > _SLOT_BYTES:
            return False
        (slot := next(self._slots))[: len(job.block)] = job.block
        self._given.append((job, slot))
        with suppress(BrokenPipeError):  # it has died, so its slots stay taken
            pickle.dump((None if work is self._work else pickle.dumps(work), len(job.block)), self._orders)
            self._orders.flush()
        self._work = work
        return True

    def collect(self) -> None:
        self._ready = self._ready or bool(self._signals.read(1))
        for signal in (self._ready and self._signals.read(_SLOTS)) or b"":
            job, slot = self._given.popleft()
            if signal in _DONE:
                job.answer, job.block = pickle.loads(slot), b""


class Crew:
    def __init__(self) -> None:
        self._stack, self._helpers, self._expected = ExitStack(), list[_Helper](), 0

    def expect(self, size: int) -> None:
        """Say that this many bytes are coming. The sooner, the more of the helpers' start is hidden."""
        self._expected = max(self._expected, size)
        with suppress(OSError):  # no room for one
            while len(self._helpers) < min(cores() - 1, _MOST_HELPERS, self._expected // WORTH_BYTES):
                _keep_freed_memory()
                self._helpers.append(_Helper(self._stack))

    def dismiss(self) -> None:
        self._stack.close()
        self._helpers, self._expected = [], 0

    def map[T](self, work: Callable[[Block], T], blocks: Iterable[Block]) -> Iterator[T]:
        """As the built-in `map`, errors included. `work` and its answers must pickle."""
        jobs = deque[_Job]()

        def finish() -> T:
            job = jobs.popleft()
            return work(job.block) if job.answer is _UNKNOWN else job.answer

        for block in blocks:
            jobs.append(job := _Job(block))
            self._collect()
            if not any(helper.takes(work, job) for helper in self._helpers):
                with suppress(Exception):  # it is raised again in its turn
                    job.answer, job.block = work(block), b""
            while jobs and (jobs[0].answer is not _UNKNOWN or len(jobs) > _PATIENCE):
                yield finish()
        while jobs:
            self._collect()
            yield finish()

    def _collect(self) -> None:
        for helper in self._helpers:
            helper.collect()


_current: ContextVar[Crew | None] = ContextVar("crew", default=None)


@contextmanager
def hired(size: int = 0) -> Iterator[Crew]:
    """A crew for `size` bytes. Within another `hired` it is the same one, so that helpers start only once."""
    with ExitStack() as stack:
        if not (crew := _current.get()):
            stack.callback(_current.reset, _current.set(crew := Crew()))
            stack.callback(crew.dismiss)
        crew.expect(size)
        yield crew


def dismiss() -> None:
    """Have the helpers' memory back, when nothing long is left to read."""
    if crew := _current.get():
        crew.dismiss()


def _help(shared: int, telling: int) -> None:
    import msgspec  # noqa: F401  (every kind of work needs these two)
    import numpy  # noqa: F401

    _keep_freed_memory()
    os.write(telling, _DONE)  # with starting
    work: Any = None
    for slot in _slots(shared):
        new_work, size = pickle.load(sys.stdin.buffer)
        work = pickle.loads(new_work) if new_work else work
        try:
            answer = pickle.dumps(work(slot[:size]), 5)
            slot[: len(answer)] = answer
        except Exception:
            os.write(telling, _FAILED)
        else:
            os.write(telling, _DONE)


if __name__ == "__main__":
    _help(*map(int, sys.argv[1:]))
