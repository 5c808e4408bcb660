"""A whole study: its settings, stages and output files."""
