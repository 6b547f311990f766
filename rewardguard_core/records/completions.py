"""The completions that a run recorded, each with its rewards added up as the contract weighs them."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np

from rewardguard_core.records.columns import Array
from rewardguard_core.records.inputs import Inputs, Signed
from rewardguard_core.records.kinds import COMPLETION_REWARDS, TEXTS
from rewardguard_core.records.receipts import Joined, Process
from rewardguard_core.records.reward_levels import compute_signed_threshold
from rewardguard_core.records.runs import load_cited_run, read_attachment
from rewardguard_core.records.schemas.language import TrainingContract
from rewardguard_core.records.schemas.runs import Manifest, WindowLink
from rewardguard_core.records.strings import Strings, Texts
from rewardguard_core.trust.bundles import sha256
from rewardguard_core.verdict import Outcome, Refusal

_SPANS = 50  # of a run whose trainer passes no step
CONTEXT_SUFFIX = "/#context"  # of a component's name, in a row whose completion_sha256 cites the call's context


class Recorded:
    """A killed writer loses nothing here: a row is stored before its reward is returned.

    `rows` indexes the rows of `rewards` up to the manifest's step, which are all of them if the trainer passed no step.
    """

    def __init__(self, inputs: Inputs, manifest: Manifest, outcome: Outcome) -> None:
        self._inputs = inputs
        self._links: list[Signed[WindowLink]] = load_cited_run(inputs, manifest, outcome).links
        self.rewards: Joined | None = Process(inputs, self._links).read(COMPLETION_REWARDS)
        steps = self.rewards["step"] if self.rewards else np.empty(0)
        self.rows = np.arange(len(steps)) if manifest.step is None else np.flatnonzero(~(steps > manifest.step))
        self.later_row_count = len(steps) - len(self.rows)

    def join_completions(self, contract: TrainingContract) -> Completions | None:
        """Return the completions of `rows`, or None if there are none."""
        if not self.rewards:
            return None
        names = Texts.of([code.function for code in contract.rewards])
        components = self.rewards.strings["component"].rows_in(names)
        rows = self.rows[components[self.rows] >= 0]
        return _join_components(self.rewards, rows, components, contract) if len(rows) else None

    def get_final_trainer_state(self) -> dict[str, Any]:
        """Return the fields of TRL's `trainer_state` in the last call of `rows`. Empty if it passed no step."""
        if not self.rewards or np.isnan(self.rewards["step"][self.rows]).all():
            return {}
        last_step = int(np.nanmax(self.rewards["step"][self.rows]))
        rows = self.rows[self.rewards["step"][self.rows] == last_step]
        names = self.rewards.strings["component"].texts(rows)
        context_rows = rows[[name.endswith(CONTEXT_SUFFIX) for name in names]]
        state = {"global_step": last_step, "max_steps": last_step + 1}
        for text in self.find(set(self.rewards.strings["completion_sha256"].texts(context_rows[-1:]))).values():
            state |= msgspec.json.decode(text).get("trainer_state", {})
        return state

    def texts(self) -> Iterator[tuple[str, str]]:
        """Each text with its digest, a window at a time."""
        for link in self._links:
            if rows := read_attachment(self._inputs, link, TEXTS):
                parts: dict[str, dict[int, str]] = defaultdict(dict)
                digests, texts = (rows.strings[name].tolist() for name in ("sha256", "text"))
                for digest, part, text in zip(digests, rows.arrays["part"].tolist(), texts, strict=True):
                    parts[digest][part] = text
                for digest, pieces in parts.items():
                    if sha256((text := "".join(pieces.values())).encode()) == digest:
                        yield digest, text
                    elif link.value.complete:  # or else its writer died within it, before any reward cited it
                        raise Refusal(f"the text {digest[:12]}… does not have that digest", rows.path)

    def find(self, digests: set[str]) -> dict[str, str]:
        if not digests:
            return {}
        found = {digest: text for digest, text in self.texts() if digest in digests}
        if absent := digests - found.keys():
            raise Refusal(f"a reward cites the text {min(absent)[:12]}…, which the run does not hold")
        return found

    def pairs(self, completions: Completions, rows: Array) -> list[tuple[dict[str, Any], str]]:
        """Each row's prompt, as its columns, and its completion."""
        return self.load_pairs(completions.columns, completions.texts, rows)

    def load_pairs(
        self, columns_sha256: Strings, texts_sha256: Strings, rows: Array
    ) -> list[tuple[dict[str, Any], str]]:
        columns = columns_sha256.texts(rows)
        outputs = texts_sha256.texts(rows)
        texts = self.find({*columns, *outputs})
        return [(msgspec.json.decode(texts[one]), texts[other]) for one, other in zip(columns, outputs, strict=True)]


@dataclass
class Completions:
    """In order of step. Where the trainer passes none, a completion's step is its place in time."""

    steps: Array
    stepped: bool
    rewards: Array  # NaN if a component failed, or if every component returned None
    failed: Array
    high_thresholds: Array  # from the components that apply to each completion
    groups: Array  # completions of one prompt that were compared with each other
    columns: Strings
    texts: Strings

    def spread(self, most: int) -> Array:
        """Every row or, of more than `most`, that many from all through the run."""
        return np.linspace(0, len(self.steps) - 1, min(most, len(self.steps))).round().astype(np.int64)

    def advantages(self) -> Array:
        """How much more each was paid than its group."""
        known = np.isfinite(self.rewards)
        totals, counts = (np.bincount(self.groups, each) for each in (np.where(known, self.rewards, 0), known))
        advantages: Array = self.rewards - (totals / counts.clip(1))[self.groups]
        return advantages


def _join_components(rewards: Joined, rows: Array, component: Array, contract: TrainingContract) -> Completions:
    rows = rows[np.argsort(rewards["time"][rows], kind="stable")]
    component, logged = component[rows], rewards["step"][rows]
    stepped = not np.isnan(logged).any()
    prompts, texts = (rewards.strings[name].codes()[rows] for name in ("columns_sha256", "completion_sha256"))
    # Each component is paid in a call of its own, so the nth row of each for one text belongs to one completion.
    same = _codes(logged if stepped else 0 * rows, prompts, texts)
    _, first, completion = np.unique(_codes(same, _occurrence(_codes(same, component))), True, True)
    paid = np.nan_to_num(rewards["reward"][rows]) * np.array([each.weight for each in contract.rewards])[component]
    failed = np.bincount(completion, rewards["failure"][rows] != "") > 0
    applies = np.zeros((len(first), len(contract.rewards)), bool)
    applies[completion, component] = ~np.isnan(rewards["reward"][rows])
    totals = np.where(applies.any(axis=1) & ~failed, np.bincount(completion, paid), np.nan)
    patterns, pattern_indices = np.unique(applies, axis=0, return_inverse=True)
    thresholds = np.array([compute_signed_threshold(contract, pattern) for pattern in patterns])[pattern_indices]
    order = np.lexsort((first, logged[first]) if stepped else (first,))
    first, totals = first[order], totals[order]
    steps = logged[first].astype(np.int64) if stepped else np.arange(len(first))
    groups = _codes(steps if stepped else steps * _SPANS // max(1, len(steps)), prompts[first])
    cited = (rewards.strings[name].take(rows[first]) for name in ("columns_sha256", "completion_sha256"))
    return Completions(steps, stepped, totals, failed[order], thresholds[order], groups, *cited)


def _codes(*columns: Array) -> Array:
    """A small integer for each distinct combination."""
    codes = np.zeros(len(columns[0]), np.int64)
    for column in columns:
        codes = np.unique(codes * len(codes) + np.unique(column, return_inverse=True)[1], return_inverse=True)[1]
    return codes


def _occurrence(codes: Array) -> Array:
    """How many earlier rows have the same code."""
    order = np.argsort(codes, kind="stable")
    counts = np.empty(len(codes), np.int64)
    counts[order] = np.arange(len(codes)) - np.searchsorted(codes[order], codes[order])
    return counts
