"""From tallies to tables, and the folder that holds them."""
