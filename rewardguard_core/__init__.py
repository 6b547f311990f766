"""RewardGuard's logic. The command line and the Dagster assets both call it."""

__version__ = "0.2.0"
