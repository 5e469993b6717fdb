"""Parse and validate a config, and expand it into a plan of cells."""
