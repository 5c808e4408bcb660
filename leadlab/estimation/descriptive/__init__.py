"""Descriptive statistics, logits and partial effects."""
