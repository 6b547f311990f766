"""What the owner does: sets up a workspace, and signs what candidates are held to."""
