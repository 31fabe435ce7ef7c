"""Several fits' coefficients together: as a table for a paper, and as a forest plot."""
