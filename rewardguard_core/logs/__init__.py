"""Readers of trainers' and evaluators' files. Each gives the same thing: a `Table`."""
