"""Supervises and isolates a worker. These modules run before the worker's own, so they import little."""
