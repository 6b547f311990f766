import dagster as dg

from rewardguard_core.workspace import Workspace


class WorkspaceResource(dg.ConfigurableResource):  # type: ignore[type-arg]
    """Only a path. Keys stay in the workspace or the environment, out of Dagster's config and logs."""

    folder: str

    def open(self) -> Workspace:
        return Workspace.at(self.folder)
