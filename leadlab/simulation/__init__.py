"""Synthetic markets, and whatever replays and then refits."""
