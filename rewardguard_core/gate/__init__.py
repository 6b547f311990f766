"""From signed evidence to a signed decision, and from there to a promoted model."""
