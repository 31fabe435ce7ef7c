"""`lm` and `glm` with absorbed factors, and two-stage least squares. A bar in the formula leads here."""

from linmod.estimators.absorbed.estimator import absorbing

__all__ = ["absorbing"]
