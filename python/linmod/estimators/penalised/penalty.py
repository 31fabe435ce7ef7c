"""What is penalised and how much: the checked options, and each column's penalty factor."""

from __future__ import annotations

import math
import numbers
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from linmod import families
from linmod.data.text import listing, suggestion
from linmod.design import Spec
from linmod.errors import LinmodError, described
from linmod.families import Family
from linmod.formula import parse, quote_name

if TYPE_CHECKING:
    from linmod._native import Floats

MAX_LAMBDAS = 10_000
_VARIANCE_POWERS = {"poisson": 1.0, "gamma": 2.0, "inverse_gaussian": 3.0}
_LINK_POWERS = {"identity": 1.0, "sqrt": 0.5, "log": 0.0, "inverse": -1.0, "1/mu^2": -2.0}


def check_number(name: str, value: Any, most: float = math.inf) -> float:
    """`value` as a finite number from 0 to `most`."""
    is_number = isinstance(value, float | int | numbers.Real) and not isinstance(value, bool)
    if not (is_number and 0 <= value <= most and value < 1e308):
        wanted = (
            "a finite number that is not negative" if most == math.inf else f"a number from 0 to {most:g}"
        )
        raise LinmodError(f"{name}={described(value)} is not valid; give {wanted}")
    return float(value)


def read_lambdas(lambdas: Any) -> Floats:
    """The distinct lambdas, largest first."""
    try:
        given = np.atleast_1d(lambdas)
    except ValueError:
        given = np.empty(0)
    if given.ndim != 1 or given.dtype.kind not in "iuf" or not 0 < len(given) <= MAX_LAMBDAS:
        raise LinmodError(f"lambdas must be a number, or a list of 1 to {MAX_LAMBDAS:,} numbers")
    check_number("lambda", given.min().item())
    check_number("lambda", given.max().item())
    return np.unique(given)[::-1].astype(np.float64)


def _powers(family: Family) -> tuple[float, float]:
    """Of the mean, in the variance and in the link. The binomial's and negative binomial's variance has
    none.
    """
    (name, parameter), link = family.model[:2], family.link
    variance = parameter if name == "tweedie" else _VARIANCE_POWERS.get(name, 0.0)
    return variance, _LINK_POWERS.get(link, math.nan) if isinstance(link, str) else link


def has_edge(family: Family) -> bool:
    """Whether, under a convex loss, a finite predictor can put a mean at the edge of its range."""
    if family.is_binomial:
        return family.link in ("log", "identity")
    variance, link = _powers(family)
    return variance > 0 and (link > 0 or 0 > link == 2 - variance)


def check_convex(family: Family) -> None:
    """Refuse a loss that may have several minima, of which a path would find an arbitrary one."""
    if family.estimates_theta:
        raise LinmodError(
            "a penalised fit cannot estimate theta, in which the loss is not convex; give it, as in "
            "family=linmod.families.NegativeBinomial(theta=2), for instance from a smaller model's glm"
        )
    (variance, power), link, usual = _powers(family), family.link, "log"
    if family.is_binomial:
        convex, usual = link != "cauchit", "logit"
    elif isinstance(family, families.NegativeBinomial):
        convex = link == "log"
    elif not variance:
        convex, usual = link == "identity", "identity"
    else:
        # With variance mu^v and link mu^q, the loss's two terms are both convex if 1 - v <= q <= 2 - v.
        convex = 1 - variance <= power <= 2 - variance
        usual = usual if variance <= 2 else "1/mu^2" if variance == 3 else str(1 - variance)
    if not convex:
        raise LinmodError(
            f"a penalised fit needs a convex loss, which the {family.name} family does not have under the "
            f"{link} link; use the {usual} link"
        )


def read_factors(given: Any) -> dict[str, float]:
    """`penalty_factor=`, checked."""
    if given is None:
        return {}
    if not (isinstance(given, Mapping | pd.Series) and all(isinstance(name, str) for name in dict(given))):
        raise LinmodError("penalty_factor must be a dict from terms to numbers, such as {'age': 0}")
    return {name: check_number(f"penalty_factor[{name!r}]", value) for name, value in given.items()}


def variables_of(term: str) -> frozenset[str]:
    """The variables of a term, however it is spaced or ordered."""
    try:
        terms = parse(f"~{term}").terms
    except LinmodError:
        terms = ()
    return frozenset(terms[0] if len(terms) == 1 else [quote_name(term)])


def columns_named(spec: Spec, factors: Mapping[str, float]) -> dict[str, slice]:
    """The columns of each of these that is a term or else a coefficient other than the intercept."""
    terms: dict[str | frozenset[str], slice] = {}
    start = int(spec.intercept)
    for term in spec.terms:
        terms[term.label] = terms[frozenset(term.variables)] = slice(
            start, start := start + term.width(spec.variables)
        )
    columns = {name: slice(j, j + 1) for j, name in enumerate(spec.names) if j >= spec.intercept}
    found = {name: terms.get(name) or columns.get(name) or terms.get(variables_of(name)) for name in factors}
    return {name: place for name, place in found.items() if place}


def column_factors(spec: Spec, factors: Mapping[str, float]) -> Floats:
    """Each column's penalty factor. That of one coefficient overrides its term's."""
    found = np.ones(len(spec.names))
    if factors:
        places = columns_named(spec, factors)
        for name in factors.keys() - places:
            labels = [term.label for term in spec.terms]
            raise LinmodError(
                f"penalty_factor names {described(name)}, which is not a term of the model"
                + (suggestion(name, labels) or f"; its terms are {listing(labels) or 'none'}")
            )
        for name in sorted(places, key=lambda name: places[name].start - places[name].stop):
            found[places[name]] = factors[name]
    found[: spec.intercept] = 0
    return found
