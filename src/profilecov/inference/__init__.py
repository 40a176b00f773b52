"""From a likelihood to covariances, profiles, surrogates, limits and impacts."""
