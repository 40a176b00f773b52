"""A profile likelihood as a Gaussian in straightened coordinates: the map and its building."""
