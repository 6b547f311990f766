"""Who signs what, and how a signature is made and checked."""
