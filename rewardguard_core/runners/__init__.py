"""What executes other people's code: always in a child process that is handed no keys."""
