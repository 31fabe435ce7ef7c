"""Analysis of variance in error strata, as R's `aov`."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache, reduce
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from linmod import _native
from linmod.data.memory import check_memory
from linmod.design import ModelFrame, build, open_source
from linmod.design.observations import InMemory, take
from linmod.errors import LinmodError, lists_keywords, warn
from linmod.formula import Formula, names_in, parse
from linmod.formula.nodes import Call
from linmod.formula.terms import from_sides
from linmod.inference.anova.designs.cells import number_cells
from linmod.inference.anova.designs.means import MeansModel, SeveralVariances, satterthwaite
from linmod.inference.anova.designs.strata import Block, Stratum, split
from linmod.inference.anova.sums_of_squares import enter
from linmod.inference.anova.table import HasVariation, Variation, f_test, per_df, term_index
from linmod.inference.arguments import HasMeans
from linmod.model import labelling
from linmod.model.covariance import Covariance
from linmod.model.parameters import Solution, uncentred
from linmod.report import base
from linmod.report.tables import anova_grid

if TYPE_CHECKING:
    from linmod._native import Floats
    from linmod.model.options import Contrasts, NaAction

# A direction of the design is absent from a stratum that holds less than this share of its length.
_ABSENT = 1e-7
_HEADERS = {"df": "Df", "sum_sq": "Sum Sq", "mean_sq": "Mean Sq", "statistic": "F value", "p_value": "Pr(>F)"}
_UNBALANCED = (
    "NOTE: The design is unbalanced, so each effect is from its lowest stratum; lmer combines them all"
)


class _Tests(NamedTuple):
    """The terms that have a part in one stratum, and the residual that they leave there."""

    terms: list[str]
    df: list[int]
    sums: list[float]
    df_residual: int
    rss: float


@lru_cache(maxsize=64)
def _separate(formula: Formula) -> tuple[Formula, Formula | None]:
    """The formula without its `Error()` term, though it prints with it, and that term's own formula.

    The term's variables that are not predictors become grouping factors, which share the others' rows.
    """
    found = [
        node for node in formula.variables.values() if isinstance(node, Call) and node.function == "Error"
    ]
    if not found:
        return formula, None
    node, holding = found[0], [term for term in formula.terms if found[0].label in term]
    if len(found) > 1 or holding != [(node.label,)] or len(node.arguments) != 1:
        raise LinmodError("a formula has one Error() term, on its own, as in y ~ a * b + Error(id / (a * b))")
    error = from_sides(None, node.arguments[0][1])
    if error.random or error.offsets or error.has_dot or not error.intercept:
        raise LinmodError(f"{node.label} must hold only groupings, as Error(block / plot) does")
    fixed = replace(
        formula,
        terms=tuple(term for term in formula.terms if node.label not in term),
        written=tuple(term for term in formula.written if node.label not in term),
        variables={label: one for label, one in formula.variables.items() if label != node.label},
    )
    return fixed.with_parts(
        (), [(one,) for label, one in error.variables.items() if label not in fixed.variables]
    ), error


def _error_terms(frame: ModelFrame, rows: Any, error: Formula) -> Iterator[tuple[str, list[Block]]]:
    """Each term's blocks. A predictor that is numeric gives slopes, and any other variable levels."""
    spec, n = frame.spec, frame.n if rows is None else len(rows)
    codes = {one.label: take(frame.grouping_codes(k), rows) for k, one in enumerate(spec.groupings)}
    codes |= {
        label: take(frame.arrays[label][0], rows) for label, one in spec.variables.items() if one.levels
    }
    earlier = [frozenset[str]()] * spec.intercept
    for term in error.terms:
        cell = number_cells([codes[label] for label in term if label in codes], n)
        member = np.empty(cell.max() + 1, dtype=np.intp)
        member[cell] = np.arange(n)
        slopes = []
        for label in (label for label in term if label not in codes):
            columns = [take(column, rows).astype(np.float64) for column in frame.arrays[label]]
            if frozenset(term) - {label} in earlier:  # then any origin will do
                columns = [column - column[member][cell] for column in columns]
            slopes.append([((label, j), column) for j, column in enumerate(columns)])
        blocks = [
            Block(cell, reduce(np.multiply, (values for _, values in parts)), tuple(key for key, _ in parts))
            if parts
            else Block(cell)
            for parts in itertools.product(*slopes)
        ]
        earlier.append(frozenset(term))
        yield ":".join(term), blocks


def _strata(
    observations: InMemory, frame: ModelFrame, solution: Solution, error: Formula | None
) -> list[Stratum]:
    """The strata of the response and the design's orthonormal columns, the intercept aside."""
    intercept, rows = frame.spec.intercept, observations.active
    kept = np.flatnonzero(~solution.aliased)[int(intercept) :]
    if error is None:
        factor = np.eye(len(kept) + 1)
        factor[:, -1] = solution.centred_r[[*kept, -1], -1]
        return [Stratum("Within", solution.nobs - intercept, factor, True)]
    weights = np.ones(1) if frame.weights is None else take(frame.weights, rows)
    if np.ptp(weights):
        raise LinmodError("error strata need rows of equal weight, or of weight 0; lmer takes any weights")
    check_memory(solution.nobs, 3 * len(kept) + 3, "aov with Error()", "lmer takes such designs")
    data = np.empty((len(kept) + 1, solution.nobs))
    data[:-1] = frame.table(rows).multiply(solution.centre, solution.centred_root[:, kept]).T
    y = take(frame.y, rows)
    data[-1] = (y if frame.offset is None else y - take(frame.offset, rows)) - solution.level
    data *= math.sqrt(weights[0])
    return list(split(data, list(_error_terms(frame, rows, error)), intercept))


def _test(stratum: Stratum, columns: Mapping[str, list[int]], floor: float) -> _Tests:
    """Enter each term's columns in turn. A sum of squares under `floor` is only rounding."""
    # A last row, which the first column takes out, gives the others their whole length for the tolerance.
    matrix = np.zeros(np.add(stratum.factor.shape, 1))
    matrix[-1, :-1], matrix[:-1, 1:] = 1.0, stratum.factor
    sums, df, rss = enter(matrix, [[0], *([j + 1 for j in own] for own in columns.values())], _ABSENT)
    present = [(term, count, ss) for term, count, ss in zip(columns, df[1:], sums[1:], strict=True) if count]
    left = stratum.dimension - sum(df[1:])
    return _Tests(
        [term for term, _, _ in present],
        [count for _, count, _ in present],
        [ss * (ss > floor) for _, _, ss in present],
        left,
        rss * (rss > floor and left > 0),
    )


@lru_cache(maxsize=64)
def _stratum_index(labels: tuple[tuple[str, str], ...]) -> pd.MultiIndex:
    """Its levels are in the rows' order, so that pandas finds a stratum's rows without sorting."""
    levels = [{label: None for label in column} for column in zip(*labels, strict=True)]
    terms = list(levels[1])
    levels[1] = dict.fromkeys(sorted(terms, key=lambda term: term == "Residuals"))
    places = [{label: place for place, label in enumerate(level)} for level in levels]
    codes = [[places[k][label[k]] for label in labels] for k in (0, 1)]
    return pd.MultiIndex([list(level) for level in levels], codes, names=["stratum", "term"])


class Aov(base.Report, HasMeans, HasVariation):
    """The result of `aov`. It goes into `emmeans`, `tukey_hsd` and `effect_sizes`.

    Attributes
    ----------
    table : pandas.DataFrame
        `df`, `sum_sq`, `mean_sq`, `statistic` and `p_value`, by stratum and term, with each stratum's
        `Residuals` last. Without `Error()`, it is by term alone.
    nobs : int
        The number of rows used.
    """

    def __init__(self, frame: ModelFrame, error: Formula | None) -> None:
        self._observations = observations = InMemory(frame)
        found, norms = _native.lm(*observations.engine("aov"))
        self._solution = solution = Solution(**found)
        spec, size = frame.spec, math.hypot(norms["residual_norm"], norms["explained_norm"])
        if 0 < size < 1e-140 or size > 1e140:
            raise LinmodError(
                f"the sums of squares of {spec.response} are beyond the range of float64; rescale it"
            )
        if solution.nobs <= spec.intercept:
            raise LinmodError("aov needs more than one row")
        self.nobs, self._has_strata = solution.nobs, error is not None
        self._strata = _strata(observations, frame, solution, error)
        columns: dict[str, list[int]] = {}
        for j, number in enumerate(np.array(spec.assign)[~solution.aliased][int(spec.intercept) :].tolist()):
            columns.setdefault(spec.terms[number - 1].label, []).append(j)
        floor = (1e-14 * size) ** 2 + self.nobs * (1e-16 * solution.level) ** 2
        self._tests = tests = [_test(stratum, columns, floor) for stratum in self._strata]

        labels, rows = [], []
        for stratum, own in zip(self._strata, tests, strict=True):
            variance = own.rss / own.df_residual if own.rss else math.nan
            labels += [(stratum.name, term) for term in own.terms + ["Residuals"] * bool(own.df_residual)]
            rows += [(df, ss, variance, own.df_residual) for df, ss in zip(own.df, own.sums, strict=True)]
            rows += [(own.df_residual, own.rss, math.nan, 1)] * bool(own.df_residual)
            if own.terms and own.df_residual and not own.rss:
                warn(f"{spec.response} has no error variance for {own.terms[0]}, so some F tests are NaN")
        df, ss, variances, df_error = np.array(rows, dtype=float).T
        values = np.column_stack([df, ss, per_df(ss, df), *f_test(ss, df, variances, df_error)])
        index = _stratum_index(tuple(labels)).copy() if error else term_index(term for _, term in labels)
        self.table: pd.DataFrame = labelling.matrix(values, index, tuple(_HEADERS))

    def _blocks(self) -> Iterator[base.Block]:
        start = 0
        for stratum, own in zip(self._strata, self._tests, strict=True):
            part = self.table.iloc[start : (start := start + len(own.terms) + bool(own.df_residual))]
            shown = part.set_axis(part.index.get_level_values(-1)).rename(columns=_HEADERS)
            if self._has_strata:
                yield f"\nError: {stratum.name}"
            yield anova_grid(shown if own.df_residual else shown.iloc[:, :3], 4)
        if missing := self._observations.n_missing:
            yield f"{missing} observation{'s' * (missing > 1)} deleted due to missingness"

    def _variation(self) -> Variation:
        rows = [
            (stratum.name, term, ss, df, own.rss or math.nan, own.df_residual)
            for stratum, own in zip(self._strata, self._tests, strict=True)
            for term, ss, df in zip(own.terms, own.sums, own.df, strict=True)
        ]
        terms = [row[1] for row in rows]
        # A term is in several strata only where the design is unbalanced.
        index = (
            term_index(terms)
            if len(set(terms)) == len(terms)
            else _stratum_index(tuple(row[:2] for row in rows))
        )
        first, values = self._tests[0], np.array([row[2:] for row in rows], dtype=float).reshape(-1, 4).T
        total = float(self.table["sum_sq"].sum())
        ss, df, rss, df_error = values
        variance = float(per_df(first.rss, first.df_residual))
        if len(self._tests) == 1:
            rest = (df.sum() - df + df_error + 1) * variance
        else:  # the first stratum's error counts for every term
            rest = first.rss + variance + rss * (np.arange(len(rows)) >= len(first.terms))
        return Variation(index, ss, df, rss, df_error, total, variance, rest)

    def _means_model(self) -> MeansModel:
        solution, strata, intercept = self._solution, self._strata, int(self._observations.spec.intercept)
        effects, roots, balanced = _from_lowest_strata(strata)
        kept = np.flatnonzero(~solution.aliased)
        mean, axes = solution.centred_root[:, :intercept], solution.centred_root[:, kept[intercept:]]
        outermost = [stratum.is_outermost for stratum in strata]
        outermost[0] |= not any(outermost)
        roots = [
            np.hstack([axes @ root, mean[:, : int(outer)]])
            for root, outer in zip(roots, outermost, strict=True)
        ]
        parameters = solution.moved(axes @ (effects - solution.centred_r[kept[intercept:], -1]))

        df = np.array([own.df_residual for own in self._tests], dtype=float)
        variances = per_df([own.rss or math.nan for own in self._tests], df)
        known = [s for s, root in enumerate(roots) if root.size and variances[s] > 0]
        # What rests on a stratum with no residual has an estimate but no error, as under separation.
        if lacking := [root for s, root in enumerate(roots) if root.size and s not in known]:
            parameters.divergent = uncentred(np.hstack(lacking), solution.centre) * (
                math.sqrt(self.nobs) / _ABSENT
            )
        if not known:
            covariance = Covariance(solution.centred_root, math.nan, math.nan)
        elif len(strata) == 1:
            covariance = Covariance(roots[0], math.sqrt(variances[0]), df[0].item())
        else:
            covariance = SeveralVariances(
                np.hstack([roots[s] * math.sqrt(variances[s]) for s in known]),
                starts=np.cumsum([0, *(roots[s].shape[1] for s in known[:-1])]),
                variance_df=df[known],
                remark="" if balanced else _UNBALANCED,
            )
        # A score's variance is the strata's, averaged over the dimensions that they have.
        shares = variances * np.add(
            [stratum.dimension for stratum in strata], intercept * (np.arange(len(df)) == 0)
        )
        with np.errstate(divide="ignore"):
            spread = math.sqrt(shares.sum() / self.nobs), round(float(satterthwaite(shares, df)), 9)
        return MeansModel("aov", self._observations, parameters, covariance, spread)


def _from_lowest_strata(strata: Sequence[Stratum]) -> tuple[Floats, list[Floats], bool]:
    """The orthonormal columns' coefficients, each direction from the lowest stratum that has it.

    With them come a root of the covariance that each stratum causes at unit variance, and whether each
    direction is in one stratum only, when these are the least-squares estimates.
    """
    free = np.eye(strata[0].factor.shape[1] - 1)
    effects, balanced = np.zeros(len(free)), True
    roots: list[Floats] = []
    for stratum in reversed(strata):
        x, y = stratum.factor[:, :-1], stratum.factor[:, -1]
        left, sizes, right = np.linalg.svd(x @ free)
        rank = int(np.count_nonzero(sizes > _ABSENT))
        balanced &= bool((sizes[:rank] > 1 - _ABSENT).all())
        root = free @ right[:rank].T / sizes[:rank]
        gain, free = root @ left[:, :rank].T, free @ right[rank:].T
        effects = effects + gain @ (y - x @ effects)
        roots = [root, *(lower - gain @ (x @ lower) for lower in roots)]
    return effects, roots, balanced


@lists_keywords
def aov(
    formula: str,
    data: Any,
    *,
    weights: Any = None,
    offset: Any = None,
    subset: Any = None,
    contrasts: Contrasts | None = None,
    na_action: NaAction = "omit",
    env: Mapping[str, Any] | None = None,
) -> Aov:
    """Analysis of variance in error strata, for split plots and repeated measures, as R's `aov`.

    Each term of `Error()` makes a stratum. Within each, the formula's terms enter in order, and are tested
    against the residual of that stratum. In an unbalanced design, a term may be in several.

    Parameters
    ----------
    formula : str
        Such as `"y ~ a * b + Error(id / b)"`. A variable in `Error()` is a grouping whatever its type,
        unless it is also a numeric predictor, which gives each group a slope. With no `Error()`, there is
        one stratum.
    data : data frame or dict
        The columns that the formula names.
    weights, offset, subset, contrasts, na_action, env : optional
        As for `lm`. With `Error()`, the weights that are not 0 must be equal.

    Returns
    -------
    Aov
        It prints as R's `summary(aov(...))`, and goes into `emmeans`, `tukey_hsd` and `effect_sizes`.

    Notes
    -----
    `y ~ time + Error(id / time)` with a numeric `time` tests the mean slope against the subjects' slopes, as
    in R. The groupings are never written out as columns, so there may be any number of subjects.

    `emmeans`, `emtrends` and `tukey_hsd` take each comparison's error from the strata that it involves, on
    Satterthwaite's degrees of freedom. An effect that is in several is estimated in the lowest, and a note
    says so.

    References
    ----------
    Nelder, J. A. (1965). "The analysis of randomized experiments with orthogonal block structure".
    *Proceedings of the Royal Society A* 283, 147-178.

    Examples
    --------
    >>> from linmod import aov, datasets
    >>> table = aov("Y ~ N * V + Error(B / V)", datasets.load("oats")).table
    >>> table["statistic"].dropna().round(3).to_dict()
    {('B:V', 'V'): 1.485, ('Within', 'N'): 37.686, ('Within', 'N:V'): 0.303}
    """
    parsed = parse(formula)
    fixed, error = _separate(parsed)
    if error and fixed.has_dot:  # the groups of the first stratum are no predictors
        groups = {
            name for term in error.terms[:1] for label in term for name in names_in(error.variables[label])
        }
        fixed, error = _separate(
            parsed.expand(name for name in open_source(data).names() if name not in groups)
        )
    options = {"weights": weights, "offset": offset, "subset": subset, "contrasts": contrasts}
    frame = build(fixed, data, na_action=na_action, env=env, **options)
    frame.spec.check_response()
    return Aov(frame, error)
