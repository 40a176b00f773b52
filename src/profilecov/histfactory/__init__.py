"""The description of a model, compiled to arrays: yields, likelihood and derivatives."""
