"""Evaluated episodes as columns, for one policy in one environment."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from rewardguard_core.records.columns import Array
from rewardguard_core.records.schemas.trajectories import EvaluatedEpisode

CANDIDATE = "candidate"


@dataclass(frozen=True)
class EpisodeTable:
    """`columns` has "return" and "length", and "success" and "progress" where the task measures them."""

    ids: list[str]
    columns: dict[str, Array]

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, measure: str) -> Array:
        return self.columns[measure]

    def align(self, other: EpisodeTable, measure: str) -> Array:
        """Return `other[measure]` for each of this table's episodes, with NaN where `other` did not run the seed."""
        value_by_id = dict(zip(other.ids, other[measure].tolist(), strict=True))
        return np.array([value_by_id.get(episode_id, np.nan) for episode_id in self.ids])

    def pair(self, other: EpisodeTable, measure: str) -> tuple[Array, Array]:
        """Return this table's and `other`'s values of `measure`, on the seeds that both ran."""
        other_values = self.align(other, measure)
        is_common = ~np.isnan(other_values)
        return self[measure][is_common], other_values[is_common]


Tables = dict[str, EpisodeTable]  # one environment's, by policy


def build_tables(episodes_by_policy: dict[str, Iterable[EvaluatedEpisode]], environment: str) -> Tables:
    """Return a table for each policy that ran in `environment`. All of the tables have the same columns."""
    selected = {
        policy: [episode for episode in episodes if episode.environment == environment]
        for policy, episodes in episodes_by_policy.items()
    }
    all_episodes = [episode for episodes in selected.values() for episode in episodes]
    attributes = {"success": "success", "progress": "progress", "return": "total_reward", "length": "steps"}
    # Many environments report success only when it is true, so an absent value is a failure.
    if all(episode.success is None for episode in all_episodes):
        del attributes["success"]
    if any(episode.progress is None for episode in selected[CANDIDATE]):
        del attributes["progress"]
    else:
        selected = {
            policy: [episode for episode in episodes if episode.progress is not None]
            for policy, episodes in selected.items()
        }
    return {policy: _build_table(episodes, attributes) for policy, episodes in selected.items() if episodes}


def _build_table(episodes: list[EvaluatedEpisode], attributes: dict[str, str]) -> EpisodeTable:
    columns = {
        measure: np.array([getattr(episode, attribute) or 0 for episode in episodes], np.float64)
        for measure, attribute in attributes.items()
    }
    return EpisodeTable([episode.episode_id for episode in episodes], columns)
