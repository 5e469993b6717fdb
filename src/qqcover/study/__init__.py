"""Config, cells, blocks, tallies, tables."""
