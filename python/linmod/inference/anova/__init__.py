"""Analyses of variance and deviance: of one fit's terms, of nested fits, and of repeated measures."""
