"""The plots. They draw finished results, and compute none."""
