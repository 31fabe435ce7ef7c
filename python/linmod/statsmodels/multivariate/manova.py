"""Multivariate analysis of variance."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from linmod.data.masks import unmasked
from linmod.design.observations import InMemory
from linmod.errors import LinmodError
from linmod.estimators.linear import LinearEstimator
from linmod.inference.anova.manova import multivariate_tests
from linmod.inference.anova.mckeon import mckeon
from linmod.model import labelling, problems
from linmod.statsmodels.base.data import FormulaInput, ModelData, read_matrix
from linmod.statsmodels.base.model import Model
from linmod.statsmodels.formula.translation import split_responses
from linmod.statsmodels.iolib.summary2 import Summary
from linmod.statsmodels.stats.contrast import read_constraints
from linmod.statsmodels.unsupported import NotSupportedError, Partial, missing_from, refuse

if TYPE_CHECKING:
    from linmod._native import Floats

__getattr__ = missing_from(__name__)

_STATISTICS = ("Wilks' lambda", "Pillai's trace", "Hotelling-Lawley trace", "Roy's greatest root")
_COLUMNS = ("Value", "Num DF", "Den DF", "F Value", "Pr > F")


class MANOVA(Model):
    """Least squares of each column of `endog`, or of each response in `a + b ~ x`, for joint tests."""

    def __init__(
        self, endog: Any, exog: Any, missing: str = "none", hasconst: bool | None = None, **kwargs: Any
    ) -> None:
        refuse("MANOVA", kwargs)
        if type(endog) is FormulaInput and isinstance(endog.text, str):
            names, terms = split_responses(endog.text)
            first, *others = (
                endog._replace(text=f"{name} ~ {'1' if j else terms}") for j, name in enumerate(names)
            )
            parts = [ModelData(other, None, missing, False, {}) for other in others]
        elif np.ndim(endog) == 2:
            is_named = isinstance(endog, pd.DataFrame)
            first, *others = (
                (column for _, column in endog.items()) if is_named else np.asarray(unmasked(endog)).T
            )
            names = list(endog.columns) if is_named else [f"y{j + 1}" for j in range(1 + len(others))]
            parts = [
                ModelData(other, np.broadcast_to(1.0, len(other)), missing, False, {}) for other in others
            ]
        else:
            parts = []
        if not parts:
            raise LinmodError("MANOVA needs two or more responses")
        data = ModelData(first, exog, missing, False, {})
        if lacking := [part.usable for part in parts if part.design.rows is not None]:
            data = ModelData(first, exog, missing, False, {}, np.logical_and.reduce(lacking))
        data.ynames, own = names, self.__dict__
        if data.info is not None:
            data.__dict__["formula"] = endog.text
        frame = data.design.with_spec(replace(data.design.spec, responses=tuple(map(str, names))))
        frame.responses = tuple(np.asarray(part.design.y) for part in (data, *parts))
        own["data"], own["_hasconst"], own["_frame"] = data, hasconst, frame
        self._fit: Any = LinearEstimator().for_design(frame.spec).fit(InMemory(frame))
        if (null_space := self._fit.parameters.null_space).size:
            raise LinmodError(f"the design is singular: {problems.dependencies(frame.spec, null_space)}")

    @property
    def endog(self) -> Floats:
        """The responses on the rows used."""
        return self.data.used(np.column_stack(self.__dict__["_frame"].responses))

    def mv_test(
        self, hypotheses: Sequence[tuple[Any, ...]] | None = None, skip_intercept_test: bool = False
    ) -> MultivariateTestResults:
        """Test `L @ params @ M = C` for each `(name, L, M, C)`, where M and C may be left out.

        By default, test each of a formula's terms, or else each column.
        """
        data, identity = self.data, np.eye(self.data.width)
        if hypotheses is None:
            columns = {f"x{j}": slice(j, j + 1) for j in range(data.width)}
            terms = (columns if data.info is None else data.info.term_name_slices).items()
            skipped = "Intercept" if skip_intercept_test else None
            hypotheses = [
                (name, identity[own]) for name, own in terms if name != skipped and len(identity[own])
            ]
        if not all(isinstance(one, tuple | list) and 2 <= len(one) <= 4 for one in hypotheses):
            raise LinmodError("each hypothesis is (name, L), (name, L, M) or (name, L, M, C)")
        return MultivariateTestResults(
            {name: self._test(*rest) for name, *rest in hypotheses}, data.ynames, data.xnames
        )

    def _test(self, functions: Any, combinations: Any = None, target: Any = None) -> dict[str, Any]:
        data, fit = self.data, self._fit
        rows, count = read_constraints(functions, data.xnames)[0], len(data.ynames)
        mixing = np.eye(count)
        if combinations is not None:
            is_text = all(isinstance(one, str) for one in combinations)
            mixing = read_constraints(combinations if is_text else np.transpose(combinations), data.ynames)[
                0
            ].T
        if any(len(one) > 1 and np.linalg.matrix_rank(one) < len(one) for one in (rows, mixing.T)):
            raise NotSupportedError("a hypothesis whose rows of L, or columns of M, depend on each other")
        shape = len(rows), mixing.shape[1]
        target = np.zeros(shape) if target is None else read_matrix(target, "C", shape[1])
        if target.shape != shape:
            raise LinmodError(f"C must have a row for each of the {len(rows)} of L")
        inward = rows if data.basis is None else rows @ data.basis
        tests = multivariate_tests(fit, inward, None if combinations is None else mixing, target)
        tests["Hotelling-Lawley"] = mckeon(tests["Hotelling-Lawley"], shape[1], shape[0], fit.df_residual)
        table = np.array([tests[name] for name in ("Wilks", "Pillai", "Hotelling-Lawley", "Roy")])[
            :, [0, 2, 3, 1, 4]
        ]
        norms, correlation = fit.residual_products()
        spread, gaps = inward @ fit.parameters.root, fit.combinations(inward) @ mixing - target
        return {
            "stat": labelling.matrix(table, labelling.coefficient_index(_STATISTICS), _COLUMNS),
            "contrast_L": rows,
            "transform_M": mixing,
            "constant_C": target,
            "E": mixing.T @ (correlation * norms * norms[:, None]) @ mixing,
            "H": gaps.T @ np.linalg.solve(spread @ spread.T, gaps),
        }


class MultivariateTestResults(Partial):
    """In `results`, each hypothesis has its table under "stat", and its matrices."""

    def __init__(
        self, results: dict[Any, dict[str, Any]], endog_names: list[Any], exog_names: list[Any]
    ) -> None:
        self.results, self.endog_names, self.exog_names = results, endog_names, exog_names

    def __getitem__(self, name: Any) -> dict[str, Any]:
        return self.results[name]

    @property
    def summary_frame(self) -> pd.DataFrame:
        """All the tables as one."""
        return pd.concat(
            {name: one["stat"] for name, one in self.results.items()}, names=["Effect", "Statistic"]
        )

    def summary(self) -> Summary:
        """The printed report."""
        tables = [one["stat"].rename_axis(str(name)) for name, one in self.results.items()]
        return Summary("Multivariate linear model", tables, "%.4f", [], headed=range(len(tables)))

    def __repr__(self) -> str:
        return str(self.summary())
