"""The controls. Each is a module with `evaluate(subject, outcome)`, and one entry in the registry."""
