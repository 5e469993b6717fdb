"""From what users hold, in memory or in files, to a response and a design."""
