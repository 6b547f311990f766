"""The reward audit over mutual TLS: its client, the verifier service, and their certificates."""
