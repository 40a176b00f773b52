"""Our iminuit costs, and the rules for adding them."""
