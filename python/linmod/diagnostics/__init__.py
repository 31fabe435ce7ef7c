"""Whether a fit can be trusted: its assumptions, influential rows, collinearity and plots."""
