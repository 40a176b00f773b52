"""What a measurement contains, and the rules by which several go together."""
