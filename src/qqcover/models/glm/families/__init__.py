"""One module per family, with its distribution and the model that fits it."""
