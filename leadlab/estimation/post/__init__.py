"""What follows a choice fit: predictions, substitution, welfare and each group's own values."""
