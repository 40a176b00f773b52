"""The files that profilecov itself writes, and reads back whole."""
