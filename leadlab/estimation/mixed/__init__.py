"""Logits whose coefficients differ across persons, with the tastes integrated out."""
