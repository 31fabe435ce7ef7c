"""Models of binary outcomes and counts."""
