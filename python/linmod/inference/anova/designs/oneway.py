"""Groups whose variances may differ: Welch's one-way test, and Games and Howell's comparisons."""

from __future__ import annotations

import math
import textwrap
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd

from linmod.design import build, open_source
from linmod.design.observations import InMemory, take
from linmod.errors import LinmodError, check_level, lists_keywords
from linmod.formula import Formula, names_in, parse, quote_name
from linmod.inference.anova.designs.cells import cell_moments
from linmod.inference.anova.designs.means import MeansModel, SeveralVariances, satterthwaite
from linmod.inference.anova.table import HasVariation, Variation, term_index
from linmod.inference.arguments import HasMeans
from linmod.inference.means.differences import Means
from linmod.inference.means.reference_grid import ReferenceGrid
from linmod.inference.means.tukey import TukeyHsd
from linmod.model import labelling, statistics
from linmod.model.parameters import Parameters
from linmod.report.base import Block, Report
from linmod.report.layout import Grid
from linmod.report.numbers import format_number, format_numbers, format_pvalue, round_to

MAX_COMPARED = 500


@lru_cache(maxsize=64)
def _as_cells(formula: Formula) -> Formula:
    """The response alone, with the combinations of the variables as its one grouping factor."""
    if formula.response is None or not formula.variables or formula.offsets:
        raise LinmodError(
            f"a one-way test needs a response and groups, as in 'y ~ group'; got {formula.text!r}"
        )
    return formula.keep([]).with_parts((), [tuple(formula.variables.values())])


class OnewayTest(Report, HasMeans, HasVariation):
    """The result of `oneway_test`. It goes into `emmeans`, `tukey_hsd` and `effect_sizes`.

    Attributes
    ----------
    statistic : float
        Welch's F.
    df : tuple of float
        Its two degrees of freedom.
    p_value : float
        The chance of so large a statistic if the means are equal.
    table : pandas.DataFrame
        One row of `statistic`, `df`, `df_error` and `p_value`.
    groups : pandas.DataFrame
        Each group's `n`, `mean` and `sd`.
    """

    def __init__(self, formula: str, data: Any, subset: Any, env: Mapping[str, Any] | None) -> None:
        parsed = parse(formula)
        self._formula = parsed = parsed.expand(open_source(data).names()) if parsed.has_dot else parsed
        frame = build(_as_cells(parsed), data, subset=subset, env=env)
        self._grouping = grouping = frame.spec.groupings[0]
        n, origins, means, lengths = cell_moments(
            take(frame.y, frame.rows), take(frame.grouping_codes(0), frame.rows)
        )
        self._counts, self._means, self._sd = n, origins + means, lengths / np.sqrt(np.maximum(n - 1, 1))
        if len(n) < 2:
            raise LinmodError(f"{grouping.label} has only one group; a one-way test needs two or more")
        variances = np.square(self._sd / (unit := float(self._sd.max()) or 1.0))
        if not variances.all():
            group = int(variances.argmin())
            cause = "has only one row" if n[group] < 2 else f"has the same {frame.spec.response} in every row"
            raise LinmodError(
                f"the group {grouping.label} = {grouping.levels[group]} {cause}, so it has no variance; "
                "leave it out with subset=, or assume equal variances with anova(lm(...))"
            )
        k, weights, means = len(n), n / variances, (means + (origins - origins[0])) / unit
        shares = weights / weights.sum()
        doubt = float((np.square(1 - shares) / (n - 1)).sum()) / (k * k - 1)
        between = float(weights @ np.square(means - shares @ means)) / (k - 1)
        self.statistic: float = between / (1 + 2 * (k - 2) * doubt)
        self.df: tuple[float, float] = (k - 1, 1 / (3 * doubt))
        self.p_value = float(statistics.f_test(self.statistic, *self.df))

    @property
    def table(self) -> pd.DataFrame:
        """One row of `statistic`, `df`, `df_error` and `p_value`."""
        values, index = (
            np.array([[self.statistic, *self.df, self.p_value]]),
            term_index([self._grouping.label]),
        )
        return labelling.matrix(values, index, ("statistic", "df", "df_error", "p_value"))

    @property
    def groups(self) -> pd.DataFrame:
        """Each group's `n`, `mean` and `sd`."""
        return pd.DataFrame({"n": self._counts, "mean": self._means, "sd": self._sd}, self._grouping.index)

    def _blocks(self) -> Iterator[Block]:
        assert self._formula.response is not None
        data = f"{self._formula.response.label} and {' * '.join(self._formula.variables)}"
        yield f"\n\tOne-way analysis of means (not assuming equal variances)\n\ndata:  {data}"
        statistic, df, df_error = (
            format_number(self.statistic, 5),
            *map(str.strip, format_numbers(self.df, 5)),
        )
        p_value = format_pvalue(self.p_value)
        p_value = p_value if p_value.startswith("<") else f"= {p_value}"
        line = f"F = {statistic}, num df = {df}, denom df = {df_error}, p-value {p_value}"
        yield from (textwrap.fill(line, 80, break_on_hyphens=False), "")

    def _variation(self) -> Variation:
        """That of a classical table with this F and these degrees of freedom."""
        (df, df_error), index = self.df, term_index([self._grouping.label])
        ss, error = np.array([[self.statistic * df], [df_error]])
        return Variation(index, ss, np.array([float(df)]), error, error, ss[0] + df_error, 1.0)

    def _means_model(self) -> MeansModel:
        n, grouping, response = self._counts, self._grouping, self._formula.response
        if len(n) > MAX_COMPARED:
            raise LinmodError(f"{grouping.label} has {len(n):,} groups, and the limit here is {MAX_COMPARED}")
        assert response is not None
        columns = [name for node in grouping.nodes for name in names_in(node)]
        factor = columns[0] if len(columns) == 1 else grouping.label
        levels = pd.Categorical.from_codes(np.arange(len(n)), list(grouping.levels))
        formula = f"{quote_name(response.label)} ~ 0 + {quote_name(factor)}"
        frame = build(formula, {response.label: self._means, factor: levels}, weights=n)
        df = n.astype(np.float64) - 1
        covariance = SeveralVariances(
            np.diag(self._sd / np.sqrt(n)),
            starts=np.arange(len(n)),
            variance_df=df,
            remark="Each group has its own variance, and each test its own degrees of freedom.",
        )
        shares = np.square(self._sd / self._sd.max())
        spread = math.sqrt(shares.mean()) * self._sd.max(), float(satterthwaite(shares, df))
        parameters = Parameters.of(self._means, int(n.sum()))
        return MeansModel("oneway_test", InMemory(frame), parameters, covariance, spread, self._formula.text)


@lists_keywords
def oneway_test(
    formula: str, data: Any, *, subset: Any = None, env: Mapping[str, Any] | None = None
) -> OnewayTest:
    """Welch's test that groups have the same mean, whatever their variances, as R's `oneway.test`.

    Parameters
    ----------
    formula : str
        Such as `"y ~ group"`. Every variable on the right is a grouping, and several make their cells.
    data : data frame or dict
        The columns that the formula names. A row with a missing value is left out.
    subset, env : optional
        As for `lm`.

    Returns
    -------
    OnewayTest
        The test's `statistic`, `df` and `p_value`.

    References
    ----------
    Welch, B. L. (1951). "On the comparison of several mean values: an alternative approach". *Biometrika*
    38, 330-336.

    Examples
    --------
    >>> from linmod import datasets, oneway_test
    >>> test = oneway_test("mpg ~ cyl", datasets.load("mtcars"))
    >>> round(test.statistic, 3), round(test.df[1], 3)
    (31.624, 18.032)
    """
    return OnewayTest(formula, data, subset, env)


@lists_keywords
class GamesHowell(TukeyHsd):
    """The result of `games_howell`. It has the letters, means and plots of `tukey_hsd`'s.

    Attributes
    ----------
    table : pandas.DataFrame
        `estimate`, `lower`, `upper`, `p_value`, `std_error` and `df` for each pair, indexed like `B-A`.
    """

    def _blocks(self) -> Iterator[Block]:
        yield f"  Games-Howell multiple comparisons of means\n    {self._title}\n\nFit: {self._call}\n"
        *values, p_values, std_error, df = self.table.to_numpy().T.tolist()
        columns = [format_numbers(column) for column in (*values, [round_to(p, 7) for p in p_values])]
        columns += [format_numbers(std_error, 4), format_numbers(df, 3)]
        yield from (Grid(list(self.table.index), ["diff", "lwr", "upr", "p adj", "SE", "df"], columns), "")


@lists_keywords
def games_howell(
    formula: str, data: Any, *, level: float = 0.95, subset: Any = None, env: Mapping[str, Any] | None = None
) -> GamesHowell:
    """Compare all pairs of groups whose variances may differ, with a family-wise error rate.

    Each pair has Welch's standard error and degrees of freedom, and is judged by the studentised range.

    Parameters
    ----------
    formula : str
        Such as `"y ~ group"`. Every variable on the right is a grouping, and several make their cells.
    data : data frame or dict
        The columns that the formula names. A row with a missing value is left out.
    level : float, default 0.95
        The family-wise confidence level.
    subset, env : optional
        As for `lm`.

    Returns
    -------
    GamesHowell
        The differences with their intervals and p-values, and compact letters.

    References
    ----------
    Games, P. A. and Howell, J. F. (1976). "Pairwise multiple comparison procedures with unequal n's and/or
    variances: a Monte Carlo study". *Journal of Educational Statistics* 1, 113-125.

    Examples
    --------
    >>> from linmod import datasets, games_howell
    >>> games_howell("mpg ~ cyl", datasets.load("mtcars")).table["df"].round(2).to_dict()
    {'6-4': 12.96, '8-4': 14.97, '8-6': 18.5}
    """
    check_level(level)
    model = OnewayTest(formula, data, subset, env)._means_model()
    (factor,) = model.spec.data_columns
    result = GamesHowell(model, factor, Means(ReferenceGrid(model, [factor], None), 0, None, None), level)
    pairs = result._differences
    values = np.column_stack([result.table.to_numpy(), pairs.std_error, pairs.multiplicity.df])
    result.table = labelling.matrix(values, result.table.index, (*result.table.columns, "std_error", "df"))
    return result
