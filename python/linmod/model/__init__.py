"""Fitted models: their estimates, predictions and row-by-row diagnostics."""
