"""HEPData tables and submissions."""
