"""Full covariances from pyhf models: profiled analytically, checked, regularised for reuse."""

import lazy_loader

__version__ = "0.3.0"

# The names in __init__.pyi resolve on first use, so that `--help` does not wait for SciPy and pyhf.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
