"""How often `probe` finds a flaw that is there, and accuses a reward that is sound."""
