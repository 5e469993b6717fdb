"""Power and sample size for a new study, with a checked model as its pilot."""
