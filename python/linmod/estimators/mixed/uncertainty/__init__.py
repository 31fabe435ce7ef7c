"""Degrees of freedom, profiles, the bootstrap and the comparison of fits."""
