"""The linear mixed model."""

from __future__ import annotations

import math
import sys
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from linmod.data.masks import unmasked
from linmod.design.observations import InMemory
from linmod.errors import ConvergenceWarning, LinmodError, warn
from linmod.estimators.linear import LinearEstimator
from linmod.estimators.linear.model import LinearModel, Norms
from linmod.estimators.mixed.linear import LmerEstimator, LmerModel
from linmod.estimators.mixed.uncertainty.joint import Joint, joint
from linmod.model.covariance import Covariance
from linmod.model.parameters import uncentred
from linmod.statsmodels.base.data import FormulaInput, ModelData, rows_of, warn_if_reordered
from linmod.statsmodels.base.linear import MeanModel, MeanResults
from linmod.statsmodels.base.members import Matrix, Vector
from linmod.statsmodels.base.model import check_method, check_tuning, formula_input
from linmod.statsmodels.iolib.summary2 import Summary, facts_frame
from linmod.statsmodels.regression.random_parts import component, mixed_frame, part_of
from linmod.statsmodels.stats.contrast import ContrastResults
from linmod.statsmodels.unsupported import NotSupportedError, missing_from, refuse

if TYPE_CHECKING:
    from linmod._native import Floats

__getattr__ = missing_from(__name__)


class MixedLM(MeanModel):
    """A linear model in which each of the `groups` has random effects of the columns `exog_re`.

    By default that is a random intercept. No constant is added to `exog`.
    """

    group_labels: list[Any]
    k_re: int
    k_vc: int

    def __init__(
        self,
        endog: Any,
        exog: Any,
        groups: Any,
        exog_re: Any = None,
        exog_vc: Any = None,
        use_sqrt: bool = True,
        missing: str = "none",
        **kwargs: Any,
    ) -> None:
        refuse("MixedLM", kwargs)
        by_formula, group = type(endog) is FormulaInput, groups if isinstance(groups, str) else "Group"
        if exog_vc is not None and not by_formula:
            raise NotSupportedError("the argument exog_vc= of MixedLM", "give vc_formula= to from_formula")
        data = ModelData(endog, exog, missing, False, {})
        random = None
        if exog_re is not None:
            random = (
                part_of(endog, exog_re, missing)
                if by_formula
                else ModelData(endog, exog_re, missing, False, {})
            )
        parts = {name: part_of(endog, text, missing) for name, text in sorted((exog_vc or {}).items())}
        codes, levels = _read_groups(groups, data)
        if missing != "drop" and (codes < 0).any():
            row = data.design.row_name(int(codes.argmin()))
            raise LinmodError(f"groups is missing in {row}; missing='drop' leaves such rows out")
        keep = np.logical_and.reduce([codes >= 0, *(one.usable for one in (random, *parts.values()) if one)])
        if not data.used(keep).all():
            data = ModelData(endog, exog, missing, False, {}, keep)
        rows = data.design.rows
        present = np.bincount(codes := data.used(codes), minlength=len(levels)) > 0
        codes = (present.cumsum() - 1)[codes]
        if random is not None:
            matrix = random.design.table(rows).matrix()
            matrix = matrix if random.basis is None else matrix @ np.linalg.inv(random.basis)
            names = [group if name == "Intercept" and by_formula else name for name in random.xnames]
            if not isinstance(exog_re, str | pd.DataFrame):
                names = [f"x_re{j + 1}" for j in range(len(names))]
            effects = dict(zip(names, matrix.T, strict=True))
        else:
            effects = {} if parts else {group if by_formula else "Group Var": np.ones(len(codes))}
        self._components = {name: component(name, part, rows) for name, part in parts.items()}
        self._frame = mixed_frame(data, group, codes, effects, self._components)
        self._codes, self._effects, self._sizes = codes, list(effects), np.bincount(codes)
        self.__dict__.update(
            data=data, group_labels=levels[present].tolist(), k_re=len(effects), k_vc=len(parts)
        )

    @classmethod
    def from_formula(  # type: ignore[override]
        cls,
        formula: str,
        data: Any,
        re_formula: str | None = None,
        vc_formula: Mapping[str, str] | None = None,
        subset: Any = None,
        use_sparse: bool = False,
        missing: str = "none",
        **kwargs: Any,
    ) -> MixedLM:
        """The model of a formula, with `groups=` a column's name or an array.

        `re_formula` gives each group's correlated effects. Each of `vc_formula` is one term, such as
        `"0 + C(g)"`, whose effects share a variance; with those, a random intercept must be asked for.
        """
        asked = formula_input(formula, data, subset, sys._getframe(1), kwargs.pop("eval_env", None))
        if "groups" not in kwargs:
            raise LinmodError("a mixed model needs groups=, a column's name or an array")
        refuse("MixedLM.from_formula", {"exog_re": kwargs.pop("exog_re", None)}, exog_re=None)
        return cls(asked, None, exog_re=re_formula, exog_vc=vc_formula, missing=missing, **kwargs)

    @property
    def k_fe(self) -> int:
        """The number of fixed effects."""
        return self.data.width

    @property
    def k_re2(self) -> int:
        """The number of the random effects' variances and covariances."""
        return self.k_re * (self.k_re + 1) // 2

    @property
    def nobs(self) -> int:
        """The number of rows."""
        return self._count

    @property
    def n_groups(self) -> int:
        """The number of groups."""
        return len(self.group_labels)

    @property
    def groups(self) -> np.ndarray:
        """Each row's group."""
        return pd.Index(self.group_labels).to_numpy()[self._codes]

    @property
    def _df_resid(self) -> int:
        return self._count - self.rank

    def predict(self, params: Any, exog: Any = None) -> Floats:
        """The means without the random effects. `params` may go on to the variances."""
        return super().predict(np.ravel(params)[: self.k_fe], exog)

    def _remove_data(self) -> None:
        super()._remove_data()
        for name in ("_frame", "_codes"):
            self.__dict__.pop(name, None)
        self._components = {
            name: one._replace(columns=None, values=None) for name, one in self._components.items()
        }

    def fit(
        self,
        start_params: Any = None,
        reml: bool = True,
        niter_sa: int = 0,
        do_cg: bool = True,
        fe_pen: None = None,
        cov_pen: None = None,
        free: None = None,
        full_output: bool = False,
        method: Any = None,
        **kwargs: Any,
    ) -> MixedLMResults:
        """Fit the model by restricted or full maximum likelihood, to full precision whatever the `method`."""
        given = {"do_cg": do_cg, "fe_pen": fe_pen, "cov_pen": cov_pen, "free": free}
        refuse("MixedLM.fit", given, do_cg=True, fe_pen=None, cov_pen=None, free=None)
        for name in [method] if isinstance(method, str) else method or ():
            check_method(name)
        kwargs.pop("disp", None)
        check_tuning("MixedLM.fit", kwargs, kwargs.pop("maxiter", None))
        self.data.design.verify()
        fit = LmerEstimator(bool(reml)).fit(InMemory(self._frame))
        self._warn_of(fit)
        if fit.singular_terms:
            found = "; ".join(fit.singularities())
            warn(
                f"the maximum is on the boundary ({found}), so those variances have no errors",
                ConvergenceWarning,
            )
        return MixedLMResults(self, fit, "nonrobust", None, None)


def _read_groups(groups: Any, data: ModelData) -> tuple[Any, pd.Index]:
    """The group of each of all the rows, and their sorted labels."""
    frame, groups = data.design, data.in_subset(unmasked(groups))
    if isinstance(groups, str):
        if data.info is None:
            raise LinmodError(f"groups={groups!r} names a column, which needs a model from a formula")
        return frame.groups(groups, "groups")
    if isinstance(groups, pd.Series) and not (data.labelled and frame.index.isin(groups.index).all()):
        groups = groups.to_numpy()
    source = rows_of(frame.index if data.labelled else None, frame.n)
    warn_if_reordered(groups, "groups", source)
    return source.key(groups, "groups")


class MixedLMResults(MeanResults):
    """A fitted linear mixed model. After the fixed effects, `params` has the variances over `scale`.

    `fittedvalues` and `resid` allow for the random effects, and `predict` does not.
    """

    model: MixedLM
    _fit: LmerModel
    _own_errors = True

    @property
    def _xnames(self) -> list[Any]:
        names, found = self.model._effects, list(self._data.xnames)
        for i, j in zip(*np.tril_indices(len(names)), strict=True):
            own = str(names[i]).removesuffix(" Var")
            found.append(f"{own} Var" if i == j else f"{names[j]} x {own} Cov")
        return found + [f"{name} Var" for name in self.model._components]

    def _index(self) -> pd.Index:
        return pd.Index(self._xnames)

    @cached_property
    def _predicting(self) -> LinearModel:
        unknown: Any = self._fit.parameters
        return LinearModel(LinearEstimator(), InMemory(self._data.design), unknown, Norms(*[math.nan] * 3))

    @cached_property
    def _blocks(self) -> list[int]:
        """The engine's blocks in the order of the formula."""
        blocks = self._fit.effects.terms.blocks
        return sorted(range(len(blocks)), key=lambda number: blocks[number][2].part)

    @cached_property
    def _relative(self) -> list[Floats]:
        """Their covariances over `scale`."""
        effects = self._fit.effects
        roots = [effects.terms.blocks[k][2].to_effects @ effects.roots[k] for k in self._blocks]
        return [root @ root.T for root in roots]

    @property
    def _estimates(self) -> Floats:
        return np.concatenate(
            [super()._estimates, *(one[np.tril_indices(len(one))] for one in self._relative)]
        )

    @cached_property
    def _joint(self) -> Joint:
        return joint(self._fit)

    @cached_property
    def _variances_root(self) -> Floats:
        return np.vstack([(one := self._joint.blocks[k])[np.tril_indices(len(one))] for k in self._blocks])

    @cached_property
    def _covariance(self) -> Covariance:
        return Covariance(self._joint.fixed)

    @cached_property
    def _root(self) -> Floats:
        fixed = self._outward(uncentred(self._joint.fixed, self._fit.parameters.centre))
        return np.vstack([fixed, np.nan_to_num(self._variances_root)])

    @cached_property
    def _separated(self) -> Any:
        return np.append(np.zeros(self.k_fe, dtype=bool), np.isnan(self._variances_root).any(axis=1))

    @property
    def normalized_cov_params(self) -> Matrix:
        """`cov_params()` over `scale`."""
        return self.cov_params() / self.scale

    def t_test(self, r_matrix: Any, use_t: bool | None = None) -> ContrastResults:  # type: ignore[override]
        """Test each of some constraints. A matrix may have columns for only the fixed effects."""
        if isinstance(r_matrix, np.ndarray) and r_matrix.shape[-1:] == (self.k_fe,):
            r_matrix = np.pad(np.atleast_2d(r_matrix), ((0, 0), (0, len(self._estimates) - self.k_fe)))
        return super().t_test(r_matrix, None, use_t)

    # Sizes and statistics.

    @property
    def k_fe(self) -> int:
        """The number of fixed effects."""
        return self.model.k_fe

    @property
    def k_re(self) -> int:
        """The number of each group's correlated effects."""
        return self.model.k_re

    @property
    def k_re2(self) -> int:
        """The number of their variances and covariances."""
        return self.model.k_re2

    @property
    def k_vc(self) -> int:
        """The number of variance components."""
        return self.model.k_vc

    @property
    def nobs(self) -> int:
        """The number of rows."""
        return self._fit.nobs

    @property
    def df_modelwc(self) -> int:
        """The number of `params`."""
        return len(self._estimates)

    @property
    def reml(self) -> bool:
        """Whether the likelihood is the restricted one."""
        return self._fit.estimator.reml

    @property
    def method(self) -> str:
        """Either "REML" or "ML"."""
        return "REML" if self.reml else "ML"

    @property
    def converged(self) -> bool:
        """Whether the conditions for a maximum hold."""
        return self._fit.converged

    @property
    def scale(self) -> np.float64:
        """The residual variance."""
        return np.float64(self._fit.scale**2)

    @property
    def llf(self) -> np.float64:
        """The log-likelihood, or the restricted one."""
        return np.float64(-self._fit.deviance / 2)

    @property
    def _sizes(self) -> tuple[float, float]:
        return math.nan if self.reml else self._fit.n_parameters, self.nobs

    # Estimates.

    def _of(self, values: Floats, part: slice) -> Vector:
        return pd.Series(values[part], self._xnames[part]) if self._labelled else values[part].copy()

    @property
    def fe_params(self) -> Vector:
        """The fixed effects."""
        return self._of(self._params, slice(self.k_fe))

    @property
    def bse_fe(self) -> Vector:
        """Their standard errors."""
        return self._of(self._bse, slice(self.k_fe))

    @property
    def bse_re(self) -> Vector:
        """The errors of the variances in `params`, times the root of `scale` as in statsmodels."""
        return self._of(self._bse * self._fit.scale, slice(self.k_fe, None))

    @property
    def cov_re_unscaled(self) -> Matrix:
        """`cov_re` over `scale`."""
        names = self.model._effects
        values = self._relative[0].copy() if names else np.empty((0, 0))
        return pd.DataFrame(values, names, names) if self._labelled else values

    @property
    def cov_re(self) -> Matrix:
        """The covariance of a group's random effects."""
        return self.cov_re_unscaled * self.scale

    @property
    def vcomp(self) -> Floats:
        """The variance components, in the order of their sorted names."""
        return np.array([one[0, 0] for one in self._relative[bool(self.k_re) :]]) * self.scale

    @cached_property
    def random_effects(self) -> dict[Any, pd.Series]:
        """Each group's effects, given the data."""
        fit, model = self._fit, self.model
        groups, names, values = [], [], []
        owners = [None] * bool(self.k_re) + list(model._components.values())
        for number, owner in zip(self._blocks, owners, strict=True):
            position, span, block = fit.effects.terms.blocks[number]
            levels = fit.spec.groupings[fit.effects.terms.groupings[position].place].index
            for j, modes in enumerate(block.to_effects @ fit.effects.modes[position][span]):
                own = np.array([model._effects[j]] if owner is None else owner.names, dtype=object)
                groups.append(levels.get_level_values(0))
                names.append(
                    own[levels.get_level_values(1) if levels.nlevels > 1 else np.zeros(len(levels), int)]
                )
                values.append(modes)
        order = np.argsort(codes := np.concatenate(groups), kind="stable")
        whole = pd.Series(np.concatenate(values)[order], np.concatenate(names)[order])
        ends = np.cumsum(np.bincount(codes)).tolist()
        spans = zip(model.group_labels, [0, *ends], ends, strict=False)
        return {label: whole.iloc[start:end] for label, start, end in spans}

    @cached_property
    def random_effects_cov(self) -> dict[Any, pd.DataFrame]:
        """The covariance of each group's effects, given the data."""
        if self.k_vc:
            raise NotSupportedError("random_effects_cov with variance components")
        effects, names = self._fit.effects, pd.Index(self.model._effects)
        turn = effects.terms.blocks[0][2].to_effects * effects.unit
        each = turn @ np.moveaxis(effects.conditional[0], -1, 0) @ turn.T
        return {
            label: pd.DataFrame(one, names, names)
            for label, one in zip(self.model.group_labels, each, strict=True)
        }

    def summary(
        self,
        yname: str | None = None,
        xname_fe: Sequence[str] | None = None,
        xname_re: Sequence[str] | None = None,
        title: str | None = None,
        alpha: float = 0.05,
    ) -> Summary:
        """The printed report, whose variances are not divided by `scale`."""
        usual, count, sizes = self._xnames, self.k_fe, self.model._sizes
        given = [
            *(usual[:count] if xname_fe is None else xname_fe),
            *(usual[count:] if xname_re is None else xname_re),
        ]
        yname, names = self._names(yname, given)
        facts = [
            ("Model:", "MixedLM"),
            ("No. Observations:", str(self.nobs)),
            ("No. Groups:", str(len(sizes))),
        ]
        facts += [("Min. group size:", str(sizes.min())), ("Max. group size:", str(sizes.max()))]
        facts += [("Mean group size:", f"{sizes.mean():.1f}"), ("Dependent Variable:", yname)]
        facts += [
            ("Method:", self.method),
            ("Scale:", f"{self.scale:.4f}"),
            ("Log-Likelihood:", f"{self.llf:.4f}"),
        ]
        facts += [("Converged:", "Yes" if self.converged else "No")]
        table = self._coefficients(names, alpha)
        table.iloc[count:] *= [self.scale, self._fit.scale, *[math.nan] * 4]
        cells = table.map(lambda value: "" if math.isnan(value) else f"{value:.3f}")
        title = title or "Mixed Linear Model Regression Results"
        return Summary(title, [facts_frame(facts), cells], "%.3f", self._problems())
