"""Families of scripted language models."""
