"""Learning from actions."""
