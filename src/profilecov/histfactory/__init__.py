"""A pyhf workspace as flat arrays: its likelihood, derivatives and fit."""
