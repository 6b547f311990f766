"""Families of Gymnasium agents."""
