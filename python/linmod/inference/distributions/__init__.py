"""Tail probabilities and quantiles for families of tests."""
