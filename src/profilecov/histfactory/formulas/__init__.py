"""Formulas of parameters: parsed from text, and evaluated with exact derivatives."""
