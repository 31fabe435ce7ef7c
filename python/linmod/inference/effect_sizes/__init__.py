"""Effect sizes: shares of variance, standardised differences and standardised coefficients."""
