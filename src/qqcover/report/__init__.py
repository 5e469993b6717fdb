"""Text, tables and figures, rendered from finished results.

A study's stored tables become `sections` of tables and charts, which the terminal, the HTML page,
the export and notebooks all display. `plots` renders the figures.
"""
