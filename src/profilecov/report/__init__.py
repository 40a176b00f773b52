"""Draws finished results, as plots and as an HTML page."""
