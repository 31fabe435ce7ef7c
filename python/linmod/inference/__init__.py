"""Tests and tables computed from fits: ANOVA, post-hoc comparisons and diagnostics."""
