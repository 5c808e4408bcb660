"""Beliefs, choice models, control functions and inference."""
