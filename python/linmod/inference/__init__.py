"""Tests and tables computed from fits: ANOVA, hypotheses, selection and marginal means."""
