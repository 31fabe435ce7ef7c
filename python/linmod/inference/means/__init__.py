"""Marginal means, and the contrasts among them."""
