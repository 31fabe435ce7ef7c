"""Tukey's comparisons of group means."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from linmod.data.masks import unmasked
from linmod.design import Source
from linmod.errors import LinmodError
from linmod.estimators.linear import lm
from linmod.inference.distributions.studentized_range import range_isf
from linmod.inference.means.tukey import tukey_hsd
from linmod.inference.samples import read_sample
from linmod.statsmodels.base.prediction import check_alpha
from linmod.statsmodels.iolib.table import SimpleTable
from linmod.statsmodels.unsupported import Partial, missing_from, refuse

__getattr__ = missing_from(__name__)


class MultiComparison(Partial):
    """Observations and their groups, which are sorted unless `group_order` lists them."""

    def __init__(self, data: Any, groups: Any, group_order: Any = None) -> None:
        self.data, self.groups = read_sample(data, "endog")[1], np.asarray(unmasked(groups))
        codes, levels = Source(None, len(self.data)).key(self.groups, "groups")
        if (lacking := np.isnan(self.data) | (codes < 0)).any():
            raise LinmodError(f"the value or group at position {lacking.argmax()} is missing; drop such rows")
        self.groupsunique = np.asarray(levels if group_order is None else group_order)
        if len(levels) != len(self.groupsunique) or set(levels) != set(self.groupsunique):
            raise LinmodError("group_order must list each group once")
        if len(levels) < 2:
            raise LinmodError("there must be two or more groups to compare")
        self.groupintlab = pd.Index(self.groupsunique).get_indexer(levels)[codes]

    def tukeyhsd(self, alpha: float = 0.05, use_var: str = "equal") -> TukeyHSDResults:
        """Compare every two groups at a family-wise error rate of `alpha`."""
        refuse("tukeyhsd", {"use_var": use_var}, use_var="equal")
        return TukeyHSDResults(self, alpha)


class TukeyHSDResults(Partial):
    """For every two groups: `meandiffs` (the later less the earlier), `confint`, `pvalues` and `reject`."""

    def __init__(self, samples: MultiComparison, alpha: float) -> None:
        self.data, self.groups, self.groupsunique = samples.data, samples.groups, samples.groupsunique
        count = len(self.groupsunique)
        groups = pd.Categorical.from_codes(samples.groupintlab, pd.RangeIndex(count))
        fit = lm("endog ~ groups", {"endog": self.data, "groups": groups})
        table = tukey_hsd(fit, level=check_alpha(alpha)).table.to_numpy(copy=True)
        self.alpha, self.df_total, self.variance = alpha, fit.df_residual, fit.sigma**2
        self.meandiffs, self.confint, self.pvalues = table[:, 0], table[:, 1:3], table[:, 3]
        self.reject, self.q_crit = self.pvalues < alpha, range_isf(alpha, count, self.df_total)
        self.std_pairs = (table[:, 2] - table[:, 0]) / self.q_crit
        self.group_c, self.group_t = (self.groupsunique[side] for side in np.triu_indices(count, 1))
        rounded = np.round(table[:, [0, 3, 1, 2]], 4).T
        rows = [list(row) for row in zip(self.group_c, self.group_t, *rounded, self.reject, strict=True)]
        self._results_table = SimpleTable(
            [["group1", "group2", "meandiff", "p-adj", "lower", "upper", "reject"], *rows],
            "rrrrrrr",
            header="c",
            title=f"Multiple Comparison of Means - Tukey HSD, FWER={alpha:.2f}",
            bottom="-",
        )

    def summary(self) -> SimpleTable:
        """The printed table, whose `data` are rounded to four places."""
        return self._results_table

    def summary_frame(self) -> pd.DataFrame:
        """The comparisons at full precision."""
        columns = {"group_t": self.group_t, "group_c": self.group_c, "meandiff": self.meandiffs}
        columns |= {"p-adj": self.pvalues, "lower": self.confint[:, 0], "upper": self.confint[:, 1]}
        return pd.DataFrame(columns | {"reject": self.reject})

    def __repr__(self) -> str:
        return str(self._results_table)


def pairwise_tukeyhsd(
    endog: Any, groups: Any, alpha: float = 0.05, use_var: str = "equal"
) -> TukeyHSDResults:
    """Tukey's honest significant differences between the means of `endog` in every two `groups`."""
    return MultiComparison(endog, groups).tukeyhsd(alpha, use_var)
