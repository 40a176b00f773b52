"""pyhf JSON, a built `pyhf.Model` and HS3, each read into one description of a model."""
