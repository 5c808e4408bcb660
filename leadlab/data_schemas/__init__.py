"""Files and frames in, validated arrays out."""
