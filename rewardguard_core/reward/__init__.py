"""The reward contract and potential shaping, as arithmetic. The same functions take one step, or columns."""
