"""MIGRAD as the independent judge, and the verdict."""
