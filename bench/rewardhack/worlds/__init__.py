"""The eight environments. Each module has a world, the rewards proposed for it, and its designer's program."""
