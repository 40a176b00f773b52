"""The parts of `constrain`: matching names, the new terms, and the pyhf model that has them."""
