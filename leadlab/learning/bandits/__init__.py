"""Contextual bandits whose agents alter their context to get the action that they prefer."""
