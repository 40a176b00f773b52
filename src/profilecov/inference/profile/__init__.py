"""The exact profile likelihood."""
