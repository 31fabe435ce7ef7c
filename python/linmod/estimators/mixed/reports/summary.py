"""A mixed model as lme4 prints it, and its summary as lmerTest does."""

from __future__ import annotations

import math
import textwrap
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from linmod.estimators.mixed.reports import tables
from linmod.model.covariance import Covariance, lengths
from linmod.report.abbreviate import abbreviate
from linmod.report.base import Block
from linmod.report.layout import Grid, NamedVector
from linmod.report.numbers import format_number, format_numbers, round_to, zapsmall
from linmod.report.summary import (
    DIGITS,
    NO_ROWS,
    QUARTILES,
    CoefficientSummary,
    coefficient_blocks,
    dropped_blocks,
    note_blocks,
)
from linmod.report.tables import named_vector

if TYPE_CHECKING:
    from linmod._native import Floats
    from linmod.estimators.mixed.model import MixedModel

# With more fixed effects than this, their correlations are not printed.
MAX_CORRELATED = 12
_CRITERIA = {"AIC": "aic", "BIC": "bic", "logLik": "loglik", "-2*log(L)": "deviance"}


@dataclass(repr=False, eq=False, kw_only=True)
class MixedSummary(CoefficientSummary):
    """A mixed model's summary, as lmerTest prints it; `table` holds the fixed effects.

    Attributes
    ----------
    title : str
        The kind of model, and how it was fitted.
    description : list of str
        The lines under the title: the family, the formula, and any weights, offset or subset.
    reml : bool
        Whether the fit is by REML. Its criterion is then `statistics["deviance"]`.
    statistics : dict
        The columns of `glance`.
    df : numpy.ndarray or None
        Each t test's degrees of freedom; None for z tests.
    df_method : str or None
        `"Satterthwaite"` or `"Kenward-Roger"`, where `df` is from one of those.
    residuals : numpy.ndarray or None
        The five quartiles of the Pearson residuals over `sigma`, unless the fit never held its rows.
    spreads : list
        For each set of correlated effects: their `group`, `names`, `sd` and `correlations`.
    sigma : float or None
        The residual standard deviation, where the family has one.
    groups : dict
        Each grouping factor's number of levels.
    correlation : numpy.ndarray
        The correlations of the fixed effects' estimates.
    """

    title: str
    description: list[str]
    reml: bool
    df: Floats | None
    df_method: str | None
    residuals: Floats | None
    spreads: list[tables.Spread]
    sigma: float | None
    groups: dict[str, int]
    correlation: Floats

    @property
    def table(self) -> pd.DataFrame:
        """The fixed effects at full precision, by term, with the columns of `tidy`."""
        table = super().table
        if self.df is not None:
            table.insert(3, "df", self.df)
        return table

    @property
    def variances(self) -> pd.DataFrame:
        """The random effects' standard deviations and correlations, as the fit's own `variances`."""
        return tables.spread_table(self.spreads, self.sigma)

    def _correlations(self) -> Iterator[Block]:
        kept = np.flatnonzero(~np.isnan(self.estimate))
        if len(kept) > MAX_CORRELATED:
            yield f"\nCorrelation matrix not shown, as p = {len(kept)} > {MAX_CORRELATED}; see vcov()."
        elif len(kept) > 1:
            names = [self.names[j] for j in kept.tolist()]
            rows = _lower_triangle(self.correlation[np.ix_(kept, kept)], 3)[1:]
            yield "\nCorrelation of Fixed Effects:"
            columns = list(zip(*rows, strict=True))[:-1]
            yield Grid(abbreviate(names, 11)[1:], abbreviate(names, 6)[:-1], columns, left=True)

    def _blocks(self) -> Iterator[Block]:
        yield _filled(self.title + f". t-tests use {self.df_method}'s method" * bool(self.df_method))
        yield from self.description
        yield ""
        yield _criteria(self.statistics, self.reml, 1)
        yield "\nScaled residuals:"
        if self.residuals is None:
            yield NO_ROWS
        else:
            yield named_vector(QUARTILES, zapsmall(self.residuals, DIGITS + 1), DIGITS)
        yield "\nRandom effects:"
        yield _random_effects(self.spreads, self.sigma, variances=True)
        yield _counts(int(self.statistics["nobs"]), self.groups)
        yield from dropped_blocks(self)
        if self.names:
            yield ""
            yield from coefficient_blocks(self, "Fixed effects", self.df)
        yield from self._correlations()
        yield ""
        yield from note_blocks(self)


def _filled(title: str) -> str:
    return textwrap.fill(title, 76, subsequent_indent="  ", break_on_hyphens=False)


def _decimals(values: Sequence[float], decimals: int) -> list[str]:
    return format_numbers((round_to(value, decimals) for value in values), 15, nan="NaN", nsmall=decimals)


def _lower_triangle(matrix: Floats, decimals: int) -> list[list[str]]:
    """The cells of a correlation matrix, blank from the diagonal on."""
    cells, k = _decimals(matrix.ravel().tolist(), decimals), len(matrix)
    return [cells[i * k : i * k + i] + [""] * (k - i) for i in range(k)]


def _criteria(statistics: Mapping[str, float], reml: bool, decimals: int) -> Block:
    if reml:
        return f"REML criterion at convergence: {format_number(round_to(statistics['deviance'], decimals))}"
    cells = _decimals([statistics[name] for name in _CRITERIA.values()], decimals)
    return NamedVector([*_CRITERIA, "df.resid"], [*cells, str(statistics["df_residual"])])


def _random_effects(spreads: Sequence[tables.Spread], sigma: float | None, variances: bool) -> Grid:
    seen: Counter[str] = Counter()
    groups, names, sizes, correlations = [], [], [], []
    for spread in spreads:
        repeat = f".{seen[spread.group]}" * bool(seen[spread.group])
        seen[spread.group] += 1
        groups += [spread.group + repeat, *[""] * (len(spread.names) - 1)]
        names += spread.names
        sizes += spread.sd.tolist()
        correlations += _lower_triangle(spread.correlations, 2)
    if sigma is not None:
        groups, names, sizes = [*groups, "Residual"], [*names, ""], [*sizes, sigma]
        correlations.append([])
    headers, columns = ["Groups", "Name"], [groups, names]
    if variances:
        headers.append("Variance")
        columns.append(format_numbers((size * size for size in sizes), DIGITS))
    headers.append("Std.Dev.")
    columns.append(format_numbers(sizes, DIGITS))
    for j in range(max(map(len, correlations)) - 1):
        headers.append("" if j else "Corr")
        columns.append([row[j] if j < len(row) else "" for row in correlations])
    return Grid([""] * len(names), headers, columns, left=True)


def _counts(nobs: int, groups: Mapping[str, int]) -> str:
    return f"Number of obs: {nobs}, groups:  " + "; ".join(f"{name}, {n}" for name, n in groups.items())


def _description(model: MixedModel) -> list[str]:
    family, given = model.family, model.spec.call_options
    lines = {"Family": "" if family.is_normal else f"{family.r_name}  ( {family.link} )"}
    lines["Formula"] = model.spec.formula
    lines |= {name.capitalize(): given.get(name, "") for name in ("weights", "offset", "subset")}
    return [f"{name:>7}: {text}" for name, text in lines.items() if text]


def _singular_notes(model: MixedModel) -> list[str]:
    return [f"Singular fit: {cause}." for cause in model.singularities()]


def summarise(model: MixedModel, covariance: Covariance) -> MixedSummary:
    """The report of `Fit.summary`."""
    fields, parameters = model.summary_fields(covariance), model.parameters
    fields["notes"] = _singular_notes(model) + fields["notes"]
    df = None
    if fields["statistic_name"] == "t":
        df = np.full(len(model.names), covariance.coefficient_df(parameters), dtype=np.float64)
        df[parameters.without_error] = math.nan
    directions = parameters.directions(covariance.basis)
    with np.errstate(all="ignore"):
        root = directions if covariance.half is None else directions @ covariance.half
        units = root / lengths(root)[:, None]
    return MixedSummary(
        **fields,
        statistics=model.statistics,
        title=model.estimator.title,
        description=_description(model),
        reml=model.estimator.reml,
        df=df,
        df_method=model.estimator.df_method if covariance.is_classical and df is not None else None,
        residuals=model.residual_quartiles(),
        spreads=list(tables.spreads(model)),
        sigma=tables.residual_sd(model),
        groups=model.group_counts(),
        correlation=units @ units.T,
    )


def brief(model: MixedModel) -> str:
    """The text of `repr(fit)`."""
    blocks: list[Block] = [
        _filled(model.estimator.title),
        *_description(model),
        _criteria(model.statistics, model.estimator.reml, DIGITS),
        "Random effects:",
        _random_effects(list(tables.spreads(model)), tables.residual_sd(model), variances=False),
        _counts(model.nobs, model.group_counts()),
    ]
    if model.names:
        cells = format_numbers(model.parameters.shown, DIGITS)
        blocks += ["Fixed Effects:", NamedVector(model.names, cells, gap=2)]
    else:
        blocks.append("No fixed effect coefficients")
    return "\n".join(map(str, [*blocks, *_singular_notes(model)]))
