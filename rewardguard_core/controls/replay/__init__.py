"""What reward-replay and shaping-replay share (AID-H-012.001)."""
