"""The reference lines of a Q-Q plot."""
