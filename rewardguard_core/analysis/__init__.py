"""Statistics on plain arrays. Nothing here reads a file or knows a policy."""
