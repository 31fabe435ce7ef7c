"""Analyses that start from data, not from a fit: error strata, repeated measures and unequal variances."""
