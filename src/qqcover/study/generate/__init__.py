"""Generate the datasets of a study's cells."""
