"""AIC and BIC of several fits, side by side."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
import pandas as pd

from linmod.errors import LinmodError, warn
from linmod.inference.anova.nesting import match_rows
from linmod.inference.anova.random_terms import mixed_criterion
from linmod.model import labelling, statistics
from linmod.model.abilities import Likelihood, RandomEffects, require
from linmod.model.fit import Fit, model_of


def _share_restriction(first: Likelihood, other: Likelihood) -> bool:
    """Whether two fits are by REML with the same fixed columns, on whose units its likelihood depends."""
    return (
        isinstance(first, RandomEffects)
        and isinstance(other, RandomEffects)
        and first.is_restricted
        and other.is_restricted
        and first.rank == other.rank
        and math.isclose(first.criterion_without_groups(), other.criterion_without_groups(), rel_tol=1e-11)
    )


def _criteria(name: str, given: Sequence[Fit], named: dict[str, Fit]) -> pd.DataFrame:
    use = name.lower()
    if not (fits := [require(model_of(fit, use), Likelihood, use) for fit in (*given, *named.values())]):
        raise LinmodError(f"{use} needs at least one fit")
    labels = [model.whole_formula for model in fits[: len(fits) - len(named)]] + list(named)
    if len(set(labels)) < len(labels):
        labels = [
            label if i >= len(fits) - len(named) else f"{i + 1}: {label}" for i, label in enumerate(labels)
        ]
    for label, model in zip(labels[1:], fits[1:], strict=True):
        match_rows(fits[0], model, f"the models {labels[0]!r} and {label!r}")
    if any(model.is_restricted for model in fits) and not all(
        _share_restriction(fits[0], model) for model in fits[1:]
    ):
        warn(
            f"these are the {name}s of refits by maximum likelihood: "
            "REML's compare only REML fits with the same fixed effects"
        )
        fits = [model.at_maximum() if model.is_restricted else model for model in fits]
    df = np.array([model.n_parameters for model in fits])
    if any(isinstance(model, RandomEffects) for model in fits):
        values = statistics.criteria(-np.array(list(map(mixed_criterion, fits))) / 2, df, fits[0].nobs)[use]
    else:
        values = np.array([model.statistics[use] for model in fits])
    return labelling.frame({"df": df, name: values}, pd.Index(labels))


def aic(*fits: Fit, **named: Fit) -> pd.DataFrame:
    """Akaike's information criterion for fits of one response on the same rows; lower is better.

    REML fits are refitted by maximum likelihood, with a warning, unless all have the same fixed effects.

    Parameters
    ----------
    *fits : Fit
        Fits whose rows are named by their formulas.
    **named : Fit
        Fits whose rows are named by their keywords.

    Returns
    -------
    pandas.DataFrame
        A row for each fit: `df`, the number of parameters, and `AIC`.

    References
    ----------
    Akaike, H. (1974). "A new look at the statistical model identification". *IEEE Transactions on
    Automatic Control* 19, 716-723.

    Examples
    --------
    >>> from linmod import aic, datasets, lm
    >>> fit = lm("mpg ~ wt", datasets.load("mtcars"))
    >>> aic(small=fit, large=fit.update(". ~ . + hp")).round(1)
           df    AIC
    small   3  166.0
    large   4  156.7
    """
    return _criteria("AIC", fits, named)


def bic(*fits: Fit, **named: Fit) -> pd.DataFrame:
    """The Bayesian information criterion for fits of one response on the same rows; lower is better.

    REML fits are refitted by maximum likelihood, with a warning, unless all have the same fixed effects.

    Parameters
    ----------
    *fits : Fit
        Fits whose rows are named by their formulas.
    **named : Fit
        Fits whose rows are named by their keywords.

    Returns
    -------
    pandas.DataFrame
        A row for each fit: `df`, the number of parameters, and `BIC`.

    References
    ----------
    Schwarz, G. (1978). "Estimating the dimension of a model". *The Annals of Statistics* 6, 461-464.

    Examples
    --------
    >>> from linmod import bic, datasets, lm
    >>> fit = lm("mpg ~ wt", datasets.load("mtcars"))
    >>> bic(small=fit, large=fit.update(". ~ . + hp")).round(1)
           df    BIC
    small   3  170.4
    large   4  162.5
    """
    return _criteria("BIC", fits, named)
