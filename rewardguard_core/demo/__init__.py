"""The demo: two agents trained from scratch, one on a flawed reward, and both taken through Dagster."""
