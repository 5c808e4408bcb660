"""Control functions: the first stage, its diagnostics and its error."""
