"""The delta method: a smooth function of the coefficients, with its error."""

from __future__ import annotations

import math
import numbers
import operator
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from linmod.data.text import listing, suggestion
from linmod.design import INTERCEPT
from linmod.errors import LinmodError, check_level, described, lists_keywords, warn
from linmod.formula.nodes import SYNONYMS, Call, Chain, Literal, Name, Node, Unary, quote
from linmod.formula.parser import parse_expression
from linmod.inference.effects.derivatives import ARITHMETIC, ELEMENTARY, combine, plain_name
from linmod.inference.effects.wald_table import wald_blocks, wald_columns
from linmod.model import labelling
from linmod.model.covariance import Covariance
from linmod.model.fit import Fit, model_of
from linmod.model.protocol import Request
from linmod.report.base import Block, Report
from linmod.report.numbers import format_number

if TYPE_CHECKING:
    from linmod._native import Floats
    from linmod.model.options import Clusters, CovarianceChoice

MAX_LENGTH = 10_000
_OPERATIONS: dict[str, Any] = dict(
    zip(ARITHMETIC, (operator.add, operator.sub, operator.mul, np.divide, np.power), strict=True)
)
_TOKEN = re.compile(r"`(?:[^`\\]|\\.)*`|[\d.]+[eE][-+]?\d+|[\w.]+(?:\s*\()?|.", re.DOTALL)
_WORD = re.compile(r"[\w.]")


class _Expression:
    """Arithmetic on the coefficients. Its tree is walked here, with the gradient; nothing is executed."""

    def __init__(self, names: Sequence[str], values: Floats) -> None:
        self.names, self.values = names, values
        self.places = {name.replace(" ", ""): j for j, name in enumerate(names)}
        if INTERCEPT in names:
            self.places["Intercept"] = names.index(INTERCEPT)
        self.places |= {name: j for j, name in enumerate(names)}
        self.lengths = sorted(set(map(len, self.places)) - {0}, reverse=True)

    def _quoted(self, text: str) -> str:
        """The text with each name in backticks. Names hold operators, so the longest that fits is taken."""
        pieces, at = [], 0
        while at < len(text):
            fitting = (
                text[at : at + length]
                for length in self.lengths
                if text[at : at + length] in self.places and not _WORD.match(text, at + length)
            )
            name, token = next(fitting, ""), _TOKEN.match(text, at)
            assert token is not None
            is_name = len(name) >= len(token[0])
            pieces.append(quote(name, "`") if is_name else token[0])
            at += len(name if is_name else token[0])
        return "".join(pieces)

    def read(self, text: str) -> tuple[float, Floats]:
        """The value and the gradient."""
        if len(text) > MAX_LENGTH:
            raise LinmodError(f"the expression has {len(text):,} characters; the limit is {MAX_LENGTH:,}")
        try:
            with np.errstate(all="ignore"):
                value, gradient = self._value(parse_expression(self._quoted(text)))
        except LinmodError as error:
            raise LinmodError(f"in the expression {described(text)}: {error}") from None
        if gradient is None:
            raise LinmodError(f"the expression {described(text)} involves no coefficient")
        return value, gradient

    def _value(self, node: Node) -> tuple[Any, Floats | None]:
        if isinstance(node, Literal) and not isinstance(node.value, str):
            return np.float64(node.value), None
        if isinstance(node, Name):
            return self._named(node.name)
        if isinstance(node, Unary) and node.operator != "!":
            value, gradient = self._value(node.operand)
            sign = -1.0 if node.operator == "-" else 1.0
            return sign * value, None if gradient is None else sign * gradient
        if isinstance(node, Call):
            if (name := plain_name(node.function)) not in ELEMENTARY or len(node.arguments) != 1:
                raise LinmodError(
                    f"{node.label[:200]} is neither a coefficient nor a function of one argument among "
                    + ", ".join(ELEMENTARY)
                )
            (function, slope), (value, gradient) = ELEMENTARY[name], self._value(node.arguments[0][1])
            return function(value), combine("*", None, slope(value), gradient, None)
        if isinstance(node, Chain) and all(SYNONYMS.get(sign, sign) in ARITHMETIC for sign, _ in node.rest):
            value, gradient = self._value(node.first)
            for symbol, operand in node.rest:
                symbol, (other, by_other) = SYNONYMS.get(symbol, symbol), self._value(operand)
                gradient = combine(symbol, value, other, gradient, by_other)
                value = _OPERATIONS[symbol](value, other)
            return value, gradient
        raise LinmodError(
            f"{node.label[:200]} is neither a coefficient nor arithmetic with {' '.join(ARITHMETIC)}; "
            f"the coefficients are {listing(self.names)}"
        )

    def _named(self, name: str) -> tuple[Any, Floats | None]:
        if name == "pi" and name not in self.places:
            return np.float64(math.pi), None
        if name not in self.places:
            hint = suggestion(name, self.names) or f"; they are {listing(self.names)}"
            raise LinmodError(f"{described(name)} is not one of the fit's coefficients{hint}")
        if np.isnan(value := self.values[self.places[name]]):
            raise LinmodError(f"{name} has no estimate, as the data do not determine it")
        return value, 1.0 * (np.arange(len(self.names)) == self.places[name])


class DeltaMethod(Report):
    """The result of `delta_method`.

    Attributes
    ----------
    table : pandas.DataFrame
        `estimate`, `std_error`, `statistic`, `p_value`, `lower` and `upper`, indexed by expression. Where
        each has its own degrees of freedom, they are in `df`.
    level : float
        The confidence level.
    """

    def __init__(self, table: pd.DataFrame, covariance: Covariance, level: float, rhs: float) -> None:
        self.table, self.level, self._covariance, self._rhs = table, level, covariance, rhs

    def _blocks(self) -> Iterator[Block]:
        yield from wald_blocks({"": list(self.table.index)}, self.table, self._covariance, self.level)
        yield f"Tests are against {format_number(self._rhs)}."


@lists_keywords
def delta_method(
    fit: Fit,
    expression: str | Sequence[str] | Mapping[str, str],
    *,
    rhs: float = 0.0,
    level: float = 0.95,
    vcov: CovarianceChoice | None = None,
    cluster: Clusters = None,
) -> DeltaMethod:
    """A function of the coefficients, with the error that its exact gradient gives, as car's `deltaMethod`.

    Parameters
    ----------
    fit : Fit
        The fitted model.
    expression : str, list of str or dict
        Arithmetic (`+ - * / ^`) on the coefficients' names, with functions such as `exp`, `log`, `sqrt` and
        `plogis`. It is parsed, never executed. A dict gives each expression a name.
    rhs : float
        The value that the test is against.
    level : float
        The confidence level.
    vcov : str or array, optional
        Another covariance than the fit's own, such as `"HC3"`, as in `Fit.vcov`.
    cluster : str, array or list, optional
        The clusters of a cluster-robust covariance, as in `Fit.vcov`.

    Returns
    -------
    DeltaMethod
        The estimates, with tests and intervals on the fit's degrees of freedom.

    References
    ----------
    Fox, J. and Weisberg, S. (2019). *An R Companion to Applied Regression*, 3rd edition. Sage.

    Examples
    --------
    >>> from linmod import datasets, delta_method, lm
    >>> fit = lm("mpg ~ hp + I(hp^2)", datasets.load("mtcars"))
    >>> delta_method(fit, {"lowest at": "-hp / (2 * I(hp^2))"}).table[["estimate", "std_error"]].round(1)
               estimate  std_error
    lowest at     253.4       21.2
    """
    model = model_of(fit, "delta_method")
    check_level(level)
    if isinstance(rhs, bool) or not (isinstance(rhs, numbers.Real) and math.isfinite(rhs)):
        raise LinmodError(f"rhs={described(rhs)} is not valid; give one finite number")
    given = expression if isinstance(expression, Mapping | list | tuple) else [expression]
    texts = list(given.values() if isinstance(given, Mapping) else given)
    if not texts or not all(isinstance(text, str) for text in texts):
        raise LinmodError(
            "the expression is text such as '-a / b', a list of those, or a dict of them by name"
        )
    parameters, covariance = model.parameters, model.covariance_if_any(Request(vcov, cluster))
    estimate, gradient = map(
        np.array, zip(*map(_Expression(model.names, parameters.shown).read, texts), strict=True)
    )
    if (broken := ~(np.isfinite(estimate) & np.isfinite(gradient).all(axis=1))).any():
        warn(f"{described(texts[broken.argmax()])} has no finite value or gradient at the estimates")
    each = parameters.directions(covariance.basis)
    lacking = np.isnan(each).any(axis=1)
    with np.errstate(all="ignore"):
        directions = gradient[:, ~lacking] @ each[~lacking]
    directions[gradient[:, lacking].any(axis=1)] = np.nan
    columns = wald_columns(estimate, directions, covariance, level, rhs)
    return DeltaMethod(labelling.frame(columns, pd.Index(list(map(str, given)))), covariance, level, rhs)
