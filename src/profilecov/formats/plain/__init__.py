"""Matrices and tables in delimited text."""
