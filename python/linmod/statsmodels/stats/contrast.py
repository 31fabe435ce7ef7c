"""Tests of linear constraints on the coefficients."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from linmod.errors import LinmodError
from linmod.inference.anova.table import chi_squared_p
from linmod.inference.hypothesis_parser import parse_hypotheses
from linmod.model import statistics
from linmod.model.covariance import lengths
from linmod.statsmodels.base.prediction import check_alpha, interval
from linmod.statsmodels.iolib.summary import coefficient_table
from linmod.statsmodels.iolib.table import SimpleTable
from linmod.statsmodels.stats.adjustment import adjusted
from linmod.statsmodels.unsupported import Partial

if TYPE_CHECKING:
    from linmod._native import Floats


def read_constraints(given: Any, names: Sequence[Any]) -> tuple[Floats, Floats]:
    """R and q of `R b = q`, from text, a list of texts, a dict of coefficients' values, R, or `(R, q)`."""
    labels = [str(name) for name in names]
    if isinstance(given, Mapping):
        given = [f"{name} = {float(value)!r}" for name, value in given.items()]
    texts = [given] if isinstance(given, str) else given
    if isinstance(texts, list | tuple | pd.Index) and len(texts) and all(isinstance(t, str) for t in texts):
        return parse_hypotheses(list(texts), labels)
    matrix, targets = given if isinstance(given, tuple) and len(given) == 2 else (given, 0.0)
    try:
        rows = np.atleast_2d(np.asarray(matrix, dtype=float))
        values = np.broadcast_to(np.ravel(np.asarray(targets, dtype=float)), len(rows))
    except (TypeError, ValueError):
        raise LinmodError("constraints must be text, a matrix R, or (R, q) with a q for each row") from None
    if rows.shape[1:] != (len(labels),) or not (np.isfinite(rows).all() and rows.any()):
        raise LinmodError(f"each constraint needs {len(labels)} finite weights, one for each coefficient")
    return rows, values


def independent(gaps: Floats, directions: Floats) -> tuple[Floats, Floats]:
    """The same hypothesis in as many constraints as it has rank; statsmodels allows redundant ones."""
    if not (directions.any() and np.isfinite(directions).all()):
        return gaps, directions
    sizes = lengths(directions)
    sizes[sizes == 0] = 1
    left, singular, _ = np.linalg.svd(directions / sizes[:, None], full_matrices=False)
    mixing = left[:, singular > 1e-13 * singular[0]].T / sizes
    return (gaps, directions) if len(mixing) == len(gaps) else (mixing @ gaps, mixing @ directions)


class ContrastResults(Partial):
    """A test's `statistic` and `pvalue`; from `t_test`, also each constraint's `effect` and `sd`."""

    statistic: float | Any
    pvalue: float | Any
    fvalue: float
    tvalue: Floats

    def __init__(self, distribution: str, statistic: Any, pvalue: Any, **members: Any) -> None:
        self.distribution, self.statistic, self.pvalue = distribution, statistic, pvalue
        self.effect: Any = None
        self.df_denom: Any = None
        self.df_num: Any = None
        self.sd: Any = None
        self.__dict__.update(members)

    @classmethod
    def of_each(cls, effect: Floats, targets: Floats, sd: Floats, df: float) -> ContrastResults:
        """Separate t or z tests. The shapes for a single constraint are statsmodels'."""
        statistic, pvalue = statistics.wald_test(effect - targets, sd, df)
        if len(effect) == 1:
            statistic, sd, pvalue = statistic[:, None], sd[:, None], pvalue.reshape(())
        name, shown = ("norm", None) if df == math.inf else ("t", df)
        return cls(name, statistic, pvalue, effect=effect, sd=sd, tvalue=statistic, df_denom=shown)

    @classmethod
    def joint(cls, chi_squared: float, df: int, df_denom: float) -> ContrastResults:
        """An F test, or with an infinite `df_denom` a chi-squared test."""
        if df_denom == math.inf:
            return cls("chi2", chi_squared, chi_squared_p(chi_squared, df), df_denom=float(df))
        f = chi_squared / df if df else math.nan
        return cls("F", f, statistics.f_test(f, df, df_denom), fvalue=f, df_num=float(df), df_denom=df_denom)

    def conf_int(self, alpha: float = 0.05) -> Floats:
        """An interval for each effect."""
        if self.effect is None:
            raise LinmodError("a joint test has no intervals or table; use t_test")
        return interval(
            self.effect, self.sd.ravel(), alpha, math.inf if self.df_denom is None else self.df_denom
        )

    def summary_frame(self, xname: Sequence[str] | None = None, alpha: float = 0.05) -> pd.DataFrame:
        """Each constraint's effect, test and interval."""
        bounds, letter = self.conf_int(alpha), "t" if self.distribution == "t" else "z"
        values = np.column_stack(
            [*map(np.ravel, (self.effect, self.sd, self.statistic, self.pvalue)), bounds]
        )
        headers = ["coef", "std err", letter, f"P>|{letter}|", "Conf. Int. Low", "Conf. Int. Upp."]
        return pd.DataFrame(
            values, [f"c{j}" for j in range(len(values))] if xname is None else xname, headers
        )

    def summary(
        self, xname: Sequence[str] | None = None, alpha: float = 0.05, title: str | None = None
    ) -> SimpleTable | str:
        """The test as a table, or a joint test as a line."""
        if self.distribution == "F":
            return (
                f"<F test: F={self.statistic}, p={self.pvalue}, "
                f"df_denom={self.df_denom:.3g}, df_num={self.df_num:.3g}>"
            )
        if self.distribution == "chi2":
            return (
                f"<Wald test (chi2): statistic={self.statistic}, p-value={self.pvalue}, "
                f"df_denom={self.df_denom:.3g}>"
            )
        title = "Test for Constraints" if title is None else title
        return coefficient_table(self.summary_frame(xname, alpha), alpha, title=title)

    def __repr__(self) -> str:
        return str(self.summary())


class WaldTestResults(Partial):
    """A joint test for each term, in `table`."""

    def __init__(self, named: Sequence[tuple[str, ContrastResults]], by_f: bool) -> None:
        names, tests = [name for name, _ in named], [test for _, test in named]
        self.distribution = "F" if by_f else "chi2"
        rows = [(t.statistic, float(t.pvalue), int(t.df_num if by_f else t.df_denom)) for t in tests]
        self.table = pd.DataFrame(rows, names, ["statistic", "pvalue", "df_constraint"])
        if by_f:
            self.table["df_denom"] = [test.df_denom for test in tests]
        self.statistic, self.pvalues = self.table["statistic"].to_numpy(), self.table["pvalue"].to_numpy()

    def summary_frame(self) -> pd.DataFrame:
        """`table` under the headers that are printed."""
        headers = [self.distribution, f"P>{self.distribution}", "df constraint", "df denom"]
        return self.table.set_axis(headers[: self.table.shape[1]], axis=1)

    def __repr__(self) -> str:
        return self.summary_frame().to_string()


class MultiCompResult(Partial):
    """The differences between every two levels of a factor, each the later less the earlier."""

    def __init__(
        self,
        t_test: Callable[[Floats], ContrastResults],
        term_name: str,
        levels: Sequence[str],
        rows: Floats,
        method: Any,
        alpha: float,
        labels: Any,
    ) -> None:
        check_alpha(alpha)
        if labels is not None and len(labels) != len(levels):
            raise LinmodError(f"factor_labels has {len(labels)} labels, but there are {len(levels)} levels")
        names, (earlier, later) = list(levels if labels is None else labels), np.triu_indices(len(levels), 1)
        self.term_name, self.contrast_matrix, self.contrasts = term_name, rows, rows[later] - rows[earlier]
        self.contrast_labels = [f"{names[j]}-{names[i]}" for i, j in zip(earlier, later, strict=True)]
        tests = t_test(self.contrasts)
        self.result_frame = frame = tests.summary_frame(self.contrast_labels, alpha)
        for name in [method] if isinstance(method, str) else method:
            frame[f"pvalue-{name}"] = adjusted(np.ravel(tests.pvalue), name)
            frame[f"reject-{name}"] = frame[f"pvalue-{name}"] <= alpha
