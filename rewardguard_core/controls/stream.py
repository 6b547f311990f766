"""All the windows under judgement as one series, with the way back from a step to its file and line."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from rewardguard_core import progress
from rewardguard_core.controls.subject import Subject
from rewardguard_core.records.columns import Array, join_columns
from rewardguard_core.records.cutoff import load_judged_run, order_events
from rewardguard_core.records.inventory import require_asset
from rewardguard_core.records.kinds import REWARDS
from rewardguard_core.records.rewards import RewardWindow, read_linked_window, read_window
from rewardguard_core.records.runs import INCOMPLETE
from rewardguard_core.records.sealed import Sealed
from rewardguard_core.records.strings import Strings
from rewardguard_core.verdict import Outcome

_EPISODE_FIELDS = ("steps", "total_reward", "terminated", "success", "progress")


class Stream:
    """A step is a position in the series. Windows of parallel processes are interleaved by time."""

    def __init__(self, windows: list[RewardWindow], incomplete: bool, step_limit: int | None = None) -> None:
        self._windows, self.incomplete = windows, incomplete
        event_counts = [len(window.rewards) for window in windows]
        self._offsets = np.cumsum([0, *event_counts])
        self.recorded_count = sum(event_counts)  # including the steps past `step_limit`
        chains = [window.sealed.folder.parent.name for window in windows]
        self._run_order = order_events(chains, [window.period for window in windows], event_counts)
        self._order: Array | slice = slice(step_limit) if self._run_order is None else self._run_order[:step_limit]
        self.rewards = self._column(lambda window: window.rewards)
        self.bindings = sorted({binding for window in windows for binding in window.sealed.receipt.expected_bindings})

    def _joined(self, column: Callable[[RewardWindow], Array]) -> Array:
        return join_columns([column(window) for window in self._windows] or [np.empty(0, np.int64)])

    def _column(self, column: Callable[[RewardWindow], Array]) -> Array:
        values: Array = self._joined(column)[self._order]
        return values

    @cached_property
    def binding_of(self) -> Array:
        """Each step's position in `bindings`."""
        if len(self.bindings) == 1:
            return np.broadcast_to(np.int32(0), len(self.rewards))
        position = {binding: at for at, binding in enumerate(self.bindings)}
        return self._column(
            lambda window: np.array([position[each] for each in window.sealed.receipt.expected_bindings], np.int32)[
                window.bindings
            ]
        )

    @cached_property
    def counts(self) -> Array:
        """Of each binding's rewards."""
        several = len(self.bindings) != 1
        return np.bincount(self.binding_of, minlength=len(self.bindings)) if several else np.array([len(self.rewards)])

    @cached_property
    def sequences(self) -> Array:
        return self._column(lambda window: window.sequences)

    @cached_property
    def _event_ids(self) -> tuple[Strings, Array]:
        ids = Strings.join([window.records.strings["event_id"] for window in self._windows])
        starts = np.repeat(self._offsets[:-1], np.diff(self._offsets))
        return ids, (self._joined(lambda window: window.rows) + starts)[self._order]

    def event_ids(self, steps: Array) -> list[str]:
        ids, rows = self._event_ids
        return ids.texts(rows[steps])

    @cached_property
    def episodes(self) -> dict[str, Array]:
        """The training episodes that ended within `rewards`."""
        count = np.searchsorted(self.run_episodes["step"], len(self.rewards))
        return {name: column[:count] for name, column in self.run_episodes.items()}

    @cached_property
    def run_episodes(self) -> dict[str, Array]:
        """All of the run's episodes in the order that they ended, at `step`. The published records have none."""
        parts: dict[str, list[Array]] = {name: [np.empty(0, np.int64)] for name in ("step", *_EPISODE_FIELDS)}
        for window, offset in zip(self._windows, self._offsets, strict=False):
            if window.episodes and len(window.sequences):
                at = np.searchsorted(window.sequences, window.episodes.arrays["last_sequence"])
                parts["step"].append(offset + at.clip(max=len(window.sequences) - 1))
                for name in _EPISODE_FIELDS:
                    parts[name].append(window.episodes.arrays[name])
        if self._run_order is not None:
            step_of = np.empty(len(self._run_order), np.int64)
            step_of[self._run_order] = np.arange(len(step_of))
            parts["step"] = [step_of[np.concatenate(parts["step"])]]
        order = np.argsort(np.concatenate(parts["step"]))
        return {name: np.concatenate(arrays)[order] for name, arrays in parts.items()}

    def example(self, step: int) -> str:
        at = step if isinstance(self._order, slice) else self._order[step]
        index = int(np.searchsorted(self._offsets, at, side="right")) - 1
        window = self._windows[index]
        line = window.rows[at - self._offsets[index]] + 1
        return f"{window.records.path}, line {line}: the reward is {self.rewards[step]:.6g}"


def gather(subject: Subject, outcome: Outcome, keep_ids: bool = False) -> Stream:
    windows: list[RewardWindow] = []
    if not subject.candidate:
        sealed = Sealed(subject.inputs, REWARDS, subject.inputs.workspace.artifacts)
        receipt = sealed.receipt
        outcome.facts |= {
            name: getattr(receipt, name) for name in ("asset_id", "asset_version", "window_start", "window_end")
        }
        outcome.facts |= {"events_sha256": sealed.records_sha256, "receipt_sha256": sealed.receipt_sha256}
        windows.append(read_window(sealed, outcome, keep_ids))
        if incomplete := not receipt.collection_complete:
            outcome.lack(f"{sealed.receipt_path}: {INCOMPLETE}")
    else:
        run = load_judged_run(subject.inputs, subject.candidate.manifest, outcome)
        links = [link for link in run.links if link.value.receipt_sha256]
        with progress.track("Checking windows", len(links)) as advance:
            for link in links:
                window_outcome = outcome if run.get_judged_fraction([link]) else Outcome()
                with window_outcome.catching():  # one bad window must not hide what the others show
                    window = read_linked_window(subject.inputs, link, window_outcome, keep_ids)
                    require_asset(window.sealed.receipt, window.sealed.receipt_path, subject.candidate.manifest)
                    windows.append(window)
                advance(1)
        incomplete = not run.check_complete(outcome)
    stream = Stream(windows, incomplete, subject.candidate.manifest.step if subject.candidate else None)
    outcome.data_time = max((window.period.end for window in windows), default=None)
    outcome.facts |= {
        "expected_population": sum(window.sealed.count for window in windows),
        "expected_binding_population": len(stream.bindings),
        "evaluated_population": len(stream.rewards),
        "windows_audited_before": sum(window.audited for window in windows),
    }
    for at in np.flatnonzero(stream.counts == 0) if len(stream.rewards) == stream.recorded_count else ():
        outcome.lack(f"the receipt expects rewards from {stream.bindings[at].run_id!r}, but there are none")
    return stream
