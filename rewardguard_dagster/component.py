"""RewardGuard as a Dagster Component, for a project's defs.yaml."""

import dagster as dg

from rewardguard_dagster.factory import build_definitions


class RewardGuardComponent(dg.Component, dg.Model, dg.Resolvable):
    """Gates the candidates of a RewardGuard workspace, downstream of the assets that train them."""

    workspace: str | None = None
    upstream: list[str] = []  # noqa: RUF012 (Pydantic copies it)
    key_prefix: str | None = None

    def build_defs(self, context: dg.ComponentLoadContext) -> dg.Definitions:
        return build_definitions(self.workspace, self.upstream, self.key_prefix)
