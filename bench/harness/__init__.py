"""Runs entrants on rewardhack-bench, and reports their scores."""
