"""Contextual inverse optimization: learn what an expert values from their choices."""
