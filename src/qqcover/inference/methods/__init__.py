"""Built-in analysis methods, with the signature `(data, level, rng, ...)` of a user's method."""
