"""Kenward and Roger's (1997) covariance and tests, from the cross-products alone.

The rows' covariance V is linear in the variances and covariances, and the method is the same for any basis
of that linear space. Ours is V itself, and `Z E Z'` for each symmetric unit matrix E of each block. With
`M = Z' V^-1 Z` and `B = Z' V^-1 X`, the paper's P is `-B' E B` and its Q is `B' E M E B`. The fixed effects
are in coordinates where their unadjusted covariance is the identity.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from linmod.errors import LinmodError
from linmod.estimators.mixed.fitting.columns import inverse_root, mixed
from linmod.estimators.mixed.uncertainty.degrees import Satterthwaite
from linmod.model.covariance import JointTest

if TYPE_CHECKING:
    from linmod._native import Floats, Products
    from linmod.data.values import Array
    from linmod.estimators.mixed.fitting.terms import RandomTerms
    from linmod.estimators.mixed.model import Effects

MAX_WORK = 1e9
"""The most entries of M, or their like in time, that a fit may ask for: under a minute's worth."""
_ENTRIES_AT_ONCE = 1 << 21


@dataclass(eq=False)
class KenwardRoger(Satterthwaite):
    """`basis` is of the adjusted covariance; degrees of freedom come from the unadjusted one's errors."""

    to_unadjusted: Floats = field(kw_only=True)
    """What turns directions in `basis` into those in the unadjusted one."""

    @property
    def method(self) -> str:
        return "Kenward-Roger"

    def degrees(self, directions: Floats) -> Floats:
        return super().degrees(directions @ self.to_unadjusted)  # the paper's m, for one function

    def joint_df(self, directions: Floats) -> float:
        return self._matched(directions)[0]

    def joint_test(self, gaps: Floats, directions: Floats, given: int = 0) -> JointTest:
        test = super().joint_test(gaps, directions, given)
        if math.isnan(test.chi_squared):
            return test
        if math.isnan(test.df_error):
            why = "the data are too few for Kenward and Roger's approximation; use df='satterthwaite'"
            return test._replace(chi_squared=math.nan, refusal=why)
        return test._replace(f_scale=self._matched(directions[given:])[1])

    @np.errstate(all="ignore")
    def _matched(self, directions: Floats) -> tuple[float, float]:
        """The paper's m and lambda: lambda times Wald's F has the mean and variance of an F on m df."""
        q, axes = len(directions), np.linalg.qr((directions @ self.to_unadjusted).T)[0]
        errors = axes.T @ self.variation @ axes
        a1, a2 = np.square(np.trace(errors, axis1=1, axis2=2)).sum(), np.square(errors).sum()
        if a1 > q * a2 * (1 - 1e-9):  # the covariance is known up to a multiple, so the F is exact
            return float(2 * q / a2), 1.0
        b, g = (a1 + 6 * a2) / (2 * q), ((q + 1) * a1 - (q + 4) * a2) / ((q + 2) * a2)
        c1, c2, c3 = np.array([g, q - g, q + 2 - g]) / (3 * q + 2 * (1 - g))
        inverse_mean = 1 - a2 / q
        q_rho = (1 + c1 * b) / (1 - c3 * b) * (inverse_mean / (1 - c2 * b)) ** 2
        df = 4 + (q + 2) / (q_rho - 1)
        scale = df * inverse_mean / (df - 2)
        return (float(df), float(scale)) if df > 0 and scale > 0 else (math.nan, math.nan)


def check_size(products: Products, terms: RandomTerms) -> None:
    """Refuse a model whose M would take too long."""
    widths, components = [one.width for one in terms.groupings], products.components()
    sizes = [np.bincount(labels, minlength=sum(map(len, components))) for labels in components]
    columns = sum(int(own.max()) * width for own, width in zip(sizes, widths, strict=True))
    # One column takes a pass over the effects and the cells, and a dense solve for the later factors.
    later = sum((own * float(width) for own, width in zip(sizes[1:], widths[1:], strict=True)), np.zeros(1))
    cells = sum(stack.size for stack in products.__getnewargs__()[1])
    effects = sum(one.levels * one.width for one in terms.groupings)
    if columns * (effects + cells / 4 + float(later @ later) / 50) > MAX_WORK:
        linked = int(sum(own * width for own, width in zip(sizes, widths, strict=True)).max())  # type: ignore[union-attr]
        raise LinmodError(
            f"Kenward and Roger's method is too slow for this model, in which the rows link {linked:,} of "
            f"the {effects:,} random effects; leave out df= for Satterthwaite's, which has no limit"
        )


def adjusted(
    plain: Satterthwaite, effects: Effects, fixed_root: Floats, centred: Floats, nobs: int
) -> KenwardRoger:
    """The adjusted form of `plain`.

    The engine's columns times `fixed_root`, and the centred ones times `centred`, are our coordinates.
    """
    products, roots, p = effects.products, effects.roots, len(fixed_root)
    # B = Z'X - Z'Z (the modes that X has as a response), and M is Z'Z where the variances are zero.
    modes = [mixed(centred.T, shifts) for shifts in effects.shifts]
    explained = products.precision([np.zeros_like(root) for root in roots], modes)
    borders = products.__getnewargs__()[3]
    b = [
        np.tensordot(fixed_root, own[:p], (0, 0)) - part for own, part in zip(borders, explained, strict=True)
    ]

    units = _units(effects)
    moved = [np.einsum("kab,pbi->kpai", own, part) for own, part in zip(units, b, strict=True)]  # E B
    slopes = np.array([_inner(one, part) for own, part in zip(moved, b, strict=True) for one in own])
    traces, pair_traces = _traces(products, roots, units)

    def spread(stacks: list[Floats]) -> Floats:
        """`Y' M Y`, for effects Y."""
        return sum(map(_inner, stacks, products.precision(roots, stacks)), np.zeros((p, p)))

    count = len(slopes)
    information = np.empty((count + 1, count + 1))  # twice the expected information, with V's own last
    information[:-1, :-1] = pair_traces + np.einsum("kab,lab->kl", slopes, slopes)
    information[:-1, :-1] -= 2 * _q_traces(products, roots, moved)
    information[-1, :-1] = information[:-1, -1] = traces - np.trace(slopes, axis1=1, axis2=2)
    information[-1, -1] = nobs - p
    sizes = np.sqrt(np.append(pair_traces.diagonal(), nobs))
    sizes[sizes == 0] = 1.0
    root = inverse_root(information / np.outer(sizes, sizes)) * (math.sqrt(2) / sizes[:, None])  # of W

    # The adjustment is twice the sum of W (Q - P P), to which V's own component adds nothing.
    inflation, ends = np.eye(p), np.cumsum([len(own) for own in units])[:-1]
    for weights in root[:-1].T:
        slope = np.tensordot(weights, slopes, 1)
        sums = [np.tensordot(part, own, 1) for part, own in zip(np.split(weights, ends), moved, strict=True)]
        inflation += 2 * (spread(sums) - slope @ slope)
    variation = np.tensordot(root, np.concatenate([slopes, np.eye(p)[None]]), (0, 0))
    half = np.linalg.cholesky(inflation)
    return KenwardRoger(
        plain.basis @ half,
        plain.scale,
        plain.df,
        find_errors=variation.view,
        design=plain.design,
        to_unadjusted=np.linalg.inv(half),
    )


def _inner(left: Floats, right: Floats) -> Floats:
    """The inner products of two stacks' members."""
    size = math.prod(left.shape[1:])
    return left.reshape(len(left), size) @ right.reshape(len(right), size).T


def _units(effects: Effects) -> list[Floats]:
    """For each grouping, its matrices E. They follow a block's axes, whose variances may be far apart."""
    groupings = effects.terms.groupings
    found: list[list[Floats]] = [[] for _ in groupings]
    for (position, span, _), root in zip(effects.terms.blocks, effects.roots, strict=True):
        axes = np.zeros((len(root), groupings[position].width))
        axes[:, span] = np.linalg.svd(root)[0].T
        pairs = itertools.combinations_with_replacement(axes, 2)
        found[position] += [np.outer(first, second) + np.outer(second, first) for first, second in pairs]
    return [np.array(own) for own in found]


def _q_traces(products: Products, roots: list[Floats], moved: list[Floats]) -> Floats:
    """The trace of each pair's Q, from each grouping's stack of `E B`."""
    rows = []
    for position, own in enumerate(moved):
        for one in own:
            stacks = [one if f == position else np.zeros(other.shape[1:]) for f, other in enumerate(moved)]
            found = zip(moved, products.precision(roots, stacks), strict=True)
            rows.append(np.concatenate([_inner(other, part[None])[:, 0] for other, part in found]))
    return np.array(rows)


def _traces(products: Products, roots: list[Floats], units: list[Floats]) -> tuple[Floats, Floats]:
    """The trace of each `E M`, and of each pair's `E M F M`."""
    ends = np.cumsum([0, *map(len, units)])
    spans = list(itertools.starmap(slice, itertools.pairwise(ends)))
    traces, pairs = np.zeros(ends[-1]), np.zeros((ends[-1], ends[-1]))
    shapes = [(own.shape[1], len(labels)) for own, labels in zip(units, products.components(), strict=True)]
    for f, labels in enumerate(products.components()):
        width = shapes[f][0]
        at_once = max(_ENTRIES_AT_ONCE // (width * sum(map(math.prod, shapes))), 1)
        for count, probe, levels in _probes(labels, at_once):
            stacks = [np.zeros((count, width, *shape)) for shape in shapes]
            for effect in range(width):
                stacks[f][probe, effect, effect, levels] = 1.0
            found = products.precision(roots, [one.reshape(-1, *one.shape[2:]) for one in stacks])
            own = found[f].reshape(stacks[f].shape)[probe, :, :, levels].sum(axis=0)
            traces[spans[f]] += np.tensordot(units[f], own, 2)
            for g in range(f + 1):
                columns = found[g].reshape(count, -1, shapes[g][1]).swapaxes(0, 1)
                sums = _inner(columns, columns).reshape(width, shapes[g][0], width, shapes[g][0])
                part = np.tensordot(
                    np.tensordot(units[f], sums, ((1, 2), (0, 2))), units[g], ((1, 2), (1, 2))
                )
                pairs[spans[f], spans[g]] += part
                pairs[spans[g], spans[f]] = pairs[spans[f], spans[g]].T
    return traces, pairs


def _probes(labels: Array, at_once: int) -> Iterator[tuple[int, Array, Array]]:
    """Batches of probes: how many, and pairs of a probe and one of its levels.

    M is zero between sets of levels that no row connects, so a probe has one level from every set.
    """
    order = np.argsort(labels, kind="stable")
    ordered = labels[order]
    ranks = np.arange(len(labels)) - np.searchsorted(ordered, ordered)
    for start in range(0, total := int(ranks.max()) + 1, at_once):
        chosen = (ranks >= start) & (ranks < start + at_once)
        yield min(at_once, total - start), ranks[chosen] - start, order[chosen]
