"""One process's chain of windows in a run, shared by all the environments that it records."""

import fcntl
import os
import threading
import time
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from multiprocessing.util import Finalize
from pathlib import Path
from typing import IO, Any

from msgspec.structs import astuple, replace

from rewardguard_core.capture.jobs import join_run
from rewardguard_core.capture.run import Run, open_run
from rewardguard_core.capture.window import SEAL_REQUEST, OpenWindow, Transition, salvage
from rewardguard_core.records.kinds import EPISODES, REWARDS
from rewardguard_core.records.runs import chain_prefix, window_name
from rewardguard_core.records.schemas.rewards import Binding, RewardEvent
from rewardguard_core.records.schemas.runs import Episode
from rewardguard_core.records.writer import encode_lines
from rewardguard_core.workspace import Workspace

POLL_SECONDS = 0.1

_chains: dict[tuple[str, str], Chain] = {}
os.register_at_fork(after_in_child=_chains.clear)  # a forked worker starts a chain of its own


def chain_for(root: str, run: str) -> Chain:
    if (chain := _chains.get((root, run))) is None:
        chain = _chains.setdefault((root, run), Chain(open_run(Workspace(Path(root)), run)))
    return chain


def own_chain(root: str, run: str) -> Chain | None:
    return _chains.get((root, run))


def claim(chain: Path, wait: bool) -> IO[bytes] | None:
    """The lock that a chain's writer holds for life, or None if it is taken.

    A POSIX lock, because forked workers do not inherit it: it is free as soon as the writer itself is dead.
    """
    chain.mkdir(exist_ok=True)
    lock = (chain / ".writer.lock").open("ab")
    try:
        fcntl.lockf(lock, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
    except BlockingIOError, PermissionError:
        lock.close()
        return None
    return lock


def _has_live_writer(chain: Path) -> bool:
    lock = claim(chain, wait=False)
    if lock:
        lock.close()
    return lock is None


class Chain:
    """A window ends with the hour, when it is full, on `seal()`, or when another process asks."""

    def __init__(self, run: Run) -> None:
        self.run = run
        self.folder: Path | None = None
        self._lock = threading.RLock()
        self._window: OpenWindow | None = None
        self._torn = False  # a write began and did not finish
        self._previous, self._index, self._sequence = run.opening_sha256, 0, 0
        self._now = self._hour_end = datetime.min.replace(tzinfo=UTC)
        self._event_prefix = ""
        self._binding: Binding | None = None  # of the last event

    def record(
        self, binding: Binding, rewards: list[float], ended: list[Episode], transitions: list[Transition]
    ) -> None:
        """On return, the rewards survive the process. Each episode's `last_sequence` is its place in `rewards`."""
        with self._lock:
            window, first = self._open_window(), self._sequence
            named = self.run.opening.asset_id, self.run.opening.asset_version, *astuple(binding)
            events = [
                RewardEvent(f"{self._event_prefix}{sequence}", *named, sequence, self._now, reward)  # type: ignore[arg-type, call-arg]
                for sequence, reward in enumerate(rewards, first)
            ]
            self._torn = True
            window.bindings.add(binding)
            if transitions:
                window.add_transitions(events, transitions)
            window.add(events)
            self._sequence += len(events)
            if ended:
                for episode in ended:
                    episode.last_sequence += first
                window.attach(EPISODES, ended)
            self._torn, self._binding = False, binding

    def record_one(self, binding: Binding, reward: float) -> None:
        """`record` for the usual step. A learner's own work leaves the caches cold, so every call here counts."""
        with self._lock:
            window, now = self._window, datetime.now(UTC)
            if window and window.last and binding == self._binding and self._now <= now < self._hour_end:
                sequence = self._sequence
                event = replace(
                    window.last,
                    event_id=f"{self._event_prefix}{sequence}",
                    sequence=sequence,
                    observed_at=now,
                    reward=reward,
                )
                if self._offer(window, REWARDS.records_name, event):
                    window.last, self._now, self._sequence, self._torn = event, now, sequence + 1, False
                    return
            self.record(binding, [reward], [], [])

    def attach(self, name: str, row: Any) -> None:
        """On return, the row survives the process."""
        with self._lock:
            if not (self._window and self._offer(self._window, name, row)):
                self.attach_all(name, [row])
            self._torn = False

    def attach_all(self, name: str, rows: list[Any]) -> None:
        with self._lock:
            window = self._open_window()
            self._torn = True
            window.attach(name, rows)
            self._torn = False

    def _offer(self, window: OpenWindow, name: str, row: Any) -> bool:
        """Put the row in its file's tail, if nothing more than that is needed."""
        if self._torn or not (records := window.files.get(name)) or records.count >= window.most_rows:
            return False
        self._torn = True
        try:
            records.tail.write(encode_lines((row,)))
        except ValueError:  # there is no room
            self._torn = False
            return False
        records.count += 1
        return True

    def _open_window(self) -> OpenWindow:
        self._now = max(self._now, datetime.now(UTC))  # a clock may be set back
        if self._window is None or self._torn or self._now >= self._hour_end or self._window.is_full():
            return self._next_window()
        return self._window

    def seal(self) -> None:
        with self._lock:
            if not (window := self._window):
                return
            torn, self._torn = self._torn, True  # until the seal is through
            if not torn and window.files:
                self._previous, self._index = window.seal(complete=True), self._index + 1
            elif saved := salvage(self.run, window.folder, self._previous):
                self._previous, self._index = saved[0], self._index + 1
                if last := saved[1].last:
                    self._sequence = last.sequence + 1
            self._window, self._torn = None, False

    def _next_window(self) -> OpenWindow:
        self.seal()
        if self.folder is None:
            join_run(self.run.folder, _has_live_writer)
            token = os.urandom(4).hex()
            folder = self.run.folder / f"{chain_prefix(self._now)}-pid{os.getpid()}-{token}"
            self._claim, self.folder, self._event_prefix = claim(folder, wait=True), folder, f"{token}-"
            Finalize(None, self.seal, exitpriority=0)  # unlike atexit, this also runs in multiprocessing's workers
        self._hour_end = self._now.replace(minute=0, second=0, microsecond=0) + timedelta(hours=1)
        self._window = window = OpenWindow(self.run, self.folder / window_name(self._index, self._now), self._previous)
        threading.Thread(target=self._watch, args=(window,), name="rewardguard-sealer", daemon=True).start()
        return window

    def _watch(self, window: OpenWindow) -> None:
        """A worker that is waiting for its next action must still seal when the hour ends, or a model is submitted."""
        while self._window is window:
            time.sleep(POLL_SECONDS)
            if datetime.now(UTC) >= self._hour_end or (window.folder / SEAL_REQUEST).exists():
                with self._lock, suppress(OSError):  # the trainer meets the same error on its next step
                    if self._window is window:
                        self.seal()
