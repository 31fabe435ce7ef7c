"""Formulas as statsmodels reads them."""
