"""Verdicts for people: in the terminal, and as plots."""
