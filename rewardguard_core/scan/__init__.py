"""Judges the logs that people already have. It needs no workspace and no keys."""
