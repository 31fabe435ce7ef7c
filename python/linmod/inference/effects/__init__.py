"""Effects on the response's scale, and functions of the coefficients, by the delta method."""
