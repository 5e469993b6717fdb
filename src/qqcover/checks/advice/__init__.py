"""What to try after a check, and whether its finding matters for the intervals."""
