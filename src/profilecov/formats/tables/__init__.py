"""Tables from any file, and what they hold: bins, values, errors and matrices."""
