"""Policies, the replay, its equilibrium and outcomes."""
