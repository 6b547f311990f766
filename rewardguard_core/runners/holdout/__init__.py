"""The holdout runner: the exact language model answers, and the signed functions score it."""
