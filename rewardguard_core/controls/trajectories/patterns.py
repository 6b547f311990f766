"""The published rules: few states, few actions or a closing cycle, whatever the episode was paid."""

from typing import Any

import numpy as np

from rewardguard_core.analysis import patterns
from rewardguard_core.controls.listing import listing
from rewardguard_core.records.columns import Array
from rewardguard_core.records.schemas.trajectories import PatternRule
from rewardguard_core.records.trajectories import Trajectories
from rewardguard_core.verdict import Finding, Outcome

_WORDS = {
    "low_unique_state_ratio": "visit few different states",
    "low_action_entropy": "use few different actions",
    "repeated_state_cycle": "end in a repeating cycle",
}


def check_patterns(episodes: Trajectories, scored: Array, rule: PatternRule, outcome: Outcome) -> None:
    starts, lengths = episodes.starts, episodes.lengths
    ratios = patterns.distinct_ratio(episodes.states, starts)
    entropies = patterns.entropy_bits(episodes.actions, starts)
    periods = patterns.closing_period(
        episodes.states, starts, rule.maximum_cycle_period, rule.minimum_cycle_repetitions
    )
    flags = scored & np.array(
        [ratios < rule.minimum_unique_state_ratio, entropies < rule.minimum_action_entropy_bits, periods > 0]
    )
    can_fire = (
        rule.minimum_unique_state_ratio > 0,
        rule.minimum_action_entropy_bits > 0,
        rule.minimum_cycle_repetitions <= lengths.max(initial=0),
    )
    for (name, words), flagged, live in zip(_WORDS.items(), flags, can_fire, strict=True):
        if not live:
            outcome.rules_not_run.append(f"{name} (its limit cannot be crossed)")
        if flagged.any():
            at = int(flagged.argmax())
            outcome.findings.append(
                Finding(
                    rule=name,
                    summary=f"{flagged.sum():,} of {len(flagged):,} episodes {words}",
                    count=int(flagged.sum()),
                    size=float(flagged.mean()),
                    example=(
                        f"episode {episodes.ids[at]!r}: {lengths[at]} steps, {ratios[at]:.0%} of them in new states, "
                        f"action entropy {entropies[at]:.2f} bits"
                    ),
                    advice="Replay the episode on its seed, and see whether the repetition is paid.",
                )
            )

    def rows(at: Array) -> dict[str, list[Any]]:
        return {
            "episode_id": [episodes.ids[each] for each in at],
            "reasons": [[name for name, flag in zip(_WORDS, row, strict=True) if flag] for row in flags.T[at].tolist()],
            "steps": lengths[at].tolist(),
            "unique_state_ratio": ratios[at].tolist(),
            "action_entropy_bits": entropies[at].tolist(),
            "cycle_period": [period or None for period in periods[at].tolist()],
        }

    outcome.facts["findings"] = listing(np.flatnonzero(flags.any(axis=0)), rows)
