"""Responses that are classes: the multinomial logit for unordered ones, and cumulative links for ordered."""

from linmod.estimators.categorical.fit import MultinomFit, OrdinalFit, multinom, ordinal

__all__ = ["MultinomFit", "OrdinalFit", "multinom", "ordinal"]
