"""Bell and McCaffrey's (2002) clustered covariance, CR2, with its degrees of freedom.

The method is as in Pustejovsky and Tipton (2018), "Small-sample methods for cluster-robust variance
estimation and hypothesis testing in fixed effects models". With `u = x @ root` and `v = w u`, independent
errors of unit variance leave residuals whose covariance is `(I - u v')(I - u v')' = I + e * signs @ e.T`,
where `e` has p or 2p columns. Each cluster's residuals are multiplied by the pseudo-inverse root of its block
of that. Only the span of the cluster's `e` is affected, so a QR decomposition first leaves at most 2p rows.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from linmod.errors import LinmodError
from linmod.model.covariance import Covariance, JointTest, lengths
from linmod.model.covariance.keys import ActiveRows, active_codes, one_clustering
from linmod.model.covariance.products import cross_products, short_root
from linmod.model.covariance.sandwich import Sandwich, is_firth, sandwich

if TYPE_CHECKING:
    from linmod._native import Floats, Rows, Table
    from linmod.model.abilities import Scores
    from linmod.model.parameters import Parameters
    from linmod.model.rows import FittedRows

# Up to this many coefficients, the covariance of all the meat's entries is tabulated: about p^4 / 4 numbers.
MAX_TABULATED = 20
_MOST_VALUES = 1 << 21


class Clusters(NamedTuple):
    """A stack of clusters of one size, each along the eigenvectors of its residuals' covariance."""

    adjusted: Floats
    """`v` times the pseudo-inverse root."""
    e: Floats
    values: Floats
    """The eigenvalues."""


class Design(NamedTuple):
    """All that the degrees of freedom depend on."""

    stacks: list[Clusters]
    signs: Floats

    def variation(self, axes: Floats) -> Floats:
        """The covariance of entries ab and cd of `axes @ meat @ axes.T`, under normal errors.

        If `P_gh[a, c]` is the covariance of cluster g's score along a with h's along c, that is the sum over
        g and h of `P[a, c] P[b, d] + P[a, d] P[b, c]`. For g other than h, `P_gh = f_g * signs @ f_h.T`.
        """
        q, m = len(axes), len(self.signs)
        signs = np.outer(self.signs, self.signs).ravel()
        total, earlier = np.zeros((q * q, q * q)), np.zeros((q * q, m * m))

        def products(stack: Floats) -> Floats:
            """The sum over the stack of `[a, i] * [b, j]`, with a row for each ab."""
            flat, width = stack.reshape(len(stack), -1), stack.shape[2]
            return cross_products(flat).reshape(q, width, q, width).swapaxes(1, 2).reshape(q * q, -1)

        for adjusted, e, values in self.stacks:
            along = axes @ adjusted.swapaxes(1, 2)
            f = along @ e
            sums = products(f)
            between = sums * signs @ earlier.T
            total += between + between.T + products(along * values[:, None] @ along.swapaxes(1, 2))
            if len(f) > 1:
                total += sums * signs @ sums.T - products(f * self.signs @ f.swapaxes(1, 2))
            earlier += sums
        found = total.reshape(q, q, q, q)
        return found + found.swapaxes(2, 3)


@dataclass(eq=False)
class BiasReduced(Covariance):
    """A t test has Satterthwaite's degrees of freedom, and a joint test is the approximate Hotelling's."""

    mean: Floats = field(kw_only=True)
    """The meat's expectation under the working model."""
    variation: Floats | Design = field(kw_only=True)
    """The covariance of the entries of the meat's upper triangle or, for a wide model, what gives it."""

    @property
    def method(self) -> str:
        return "Bell-McCaffrey"

    def of_last(self, count: int) -> BiasReduced:
        """The same for functions that lie along the last `count` columns of the basis."""
        first, variation = len(self.mean) - count, self.variation
        if isinstance(variation, Design):
            stacks = [one._replace(adjusted=one.adjusted[..., first:]) for one in variation.stacks]
            variation = _compact(Design(stacks, variation.signs), count)
        else:
            own = np.triu_indices(len(self.mean))[0] >= first
            variation = variation[np.ix_(own, own)]
        assert self.half is not None
        parts: dict[str, Any] = {"basis": self.basis[:, first:], "half": short_root(self.half[first:].T)}
        return replace(self, **parts, mean=self.mean[first:, first:], variation=variation)

    def _variances(self, left: Floats, right: Floats) -> Floats:
        """That of `left[i] @ meat @ right[i]`, for each i."""
        if isinstance(table := self.variation, Design):
            pairs = (
                a[None] if (a == b).all() else np.array([a, b]) for a, b in zip(left, right, strict=True)
            )
            return np.array([table.variation(pair)[0, -1, 0, -1] for pair in pairs])
        i, j = np.triu_indices(len(self.mean))
        found, step = np.empty(len(left)), _MOST_VALUES // len(i)
        for start in range(0, len(left), step):
            a, b = left[start : start + step], right[start : start + step]
            entries = a[:, i] * b[:, j] + a[:, j] * b[:, i] * (i != j)
            found[start : start + step] = np.einsum("ij,ij->i", entries @ table, entries)
        return found

    @np.errstate(all="ignore")
    def degrees(self, directions: Floats) -> Floats:
        units = (directions / lengths(directions)[..., None]).reshape(-1, len(self.mean))
        means, found = np.einsum("ij,ij->i", units @ self.mean, units), np.full(len(units), np.nan)
        varies = means > 1e-14 * np.trace(self.mean)  # or else the clusters are fitted exactly there
        found[varies] = 2 * means[varies] ** 2 / self._variances(units[varies], units[varies])
        return found.reshape(directions.shape[:-1])

    def coefficient_df(self, parameters: Parameters) -> Floats:
        return self.degrees(parameters.directions(self.basis))

    def row_df(self, table: Table, centre: Floats) -> Floats:
        return self.degrees(table.multiply(centre, self.basis))

    @np.errstate(divide="ignore")
    def joint_df(self, directions: Floats) -> float:
        """`eta - q + 1`, where a Wishart on `eta` degrees of freedom has the meat's total variance."""
        q, axes = len(directions), np.linalg.qr((directions / lengths(directions)[:, None]).T)[0].T
        values, turned = np.linalg.eigh(axes @ self.mean @ axes.T)
        if not values[0] > 0:
            return math.nan
        axes, (i, j) = (turned / np.sqrt(values)).T @ axes, np.triu_indices(q)
        return float(q * (q + 1) / (self._variances(axes[i], axes[j]) @ np.where(i == j, 1, 2))) - q + 1

    def joint_test(self, gaps: Floats, directions: Floats, given: int = 0) -> JointTest:
        test = super().joint_test(gaps, directions, given)
        if math.isnan(test.chi_squared):
            return test
        if not test.df_error > 0:
            why = f"the clusters leave CR2 no degrees of freedom to test {test.df} restrictions at once"
            return test._replace(chi_squared=math.nan, df_error=math.nan, refusal=why)
        return test._replace(f_scale=test.df_error / (test.df_error + test.df - 1))


def _by_size(codes: Rows, width: int) -> Iterator[Rows]:
    """The clusters' rows, as matrices with a cluster in each row."""
    order, sizes = np.argsort(codes, kind="stable"), np.bincount(codes)
    starts = sizes.cumsum() - sizes
    for size in np.unique(sizes).tolist():
        own, step = starts[sizes == size], max(1, _MOST_VALUES // (width * max(size, min(width, 40))))
        for first in range(0, len(own), step):
            yield order[own[first : first + step, None] + np.arange(size)]


def _columns(model: Scores, rows: FittedRows) -> tuple[Floats, Floats, Floats]:
    """`e`, whose last p columns times a factor are `v`, beside the residuals; that factor; and the signs."""
    solution, weights = model.parameters, rows.active(rows.working_weights)
    root = np.sqrt(weights)
    z = rows.frame.table(rows.positions).multiply(
        solution.centre, solution.centred_root[:, ~solution.aliased]
    )
    z *= root[:, None]
    residuals = np.divide(
        rows.solved_scores(is_firth(model.estimator)), root, out=np.zeros_like(root), where=root > 0
    )
    if not (model.family.is_normal and np.ptp(weights)):  # the weighted rows have equal variances
        return np.column_stack([z, residuals]), np.eye(model.rank), -np.ones(model.rank)
    root = (root / root.mean())[:, None]
    q, r = np.linalg.qr(z * root)
    columns = np.column_stack([z / root @ r.T - q, q, residuals[:, None] / root])
    return columns, r, np.repeat([1.0, -1.0], model.rank)


def _adjusted(
    model: Scores, rows: FittedRows, cluster: Any
) -> tuple[Iterator[tuple[Clusters, Floats]], Floats]:
    """Each stack of clusters with its adjusted total scores; and the signs."""
    codes = (
        np.arange(model.nobs)
        if cluster is None
        else active_codes(ActiveRows(rows.frame, rows.positions), cluster, "cluster")
    )
    columns, factor, signs = _columns(model, rows)

    def stack(members: Rows) -> tuple[Clusters, Floats]:
        block = columns[members]
        if block.shape[1] > len(signs):
            block = np.asarray(np.linalg.qr(block, mode="r"))[:, : len(signs)]
        e = block[..., :-1]
        values, axes = np.linalg.eigh(np.eye(e.shape[1]) + e * signs @ e.swapaxes(1, 2))
        # Along an axis that its own rows determine, as with a dummy for it, a cluster has no residual.
        values[values <= max(1e-10, rows.blur) + 1e-14 * values[:, -1:]] = 0
        block = axes.swapaxes(1, 2) @ block
        inverse = np.divide(1, np.sqrt(values), out=np.zeros_like(values), where=values > 0)
        adjusted = block[..., -model.rank - 1 : -1] @ factor * inverse[..., None]
        return Clusters(adjusted, block[..., :-1], values), (block[..., -1:].swapaxes(1, 2) @ adjusted)[:, 0]

    return map(stack, _by_size(codes, len(signs))), signs


def adjusted_totals(model: Scores, cluster: Any) -> Floats:
    """A row for each cluster, whose cross-products are CR2's meat. The design alone decides their order."""
    rows = model.rows("CR2")
    stacks = _adjusted(model, rows, one_clustering(cluster, rows.frame.n, "CR2"))[0]
    return np.vstack([totals for _, totals in stacks])


def bias_reduced(model: Scores, cluster: Any) -> Covariance:
    """CR2. Without `cluster`, each row is one."""
    rows = model.rows("CR2")
    cluster = one_clustering(cluster, rows.frame.n, "CR2")
    plain = sandwich(model, Sandwich("HC0", cluster), model.df_residual)
    plain = replace(plain, label=plain.label.replace("HC0", "CR2", 1))
    if plain.half is None:
        return plain
    (found, signs), p = _adjusted(model, rows, cluster), model.rank
    stacks, totals, mean = [], [], np.zeros((p, p))
    for whole, own in found:
        adjusted, _, values = whole
        totals.append(own / plain.scale)
        flat = (adjusted * np.sqrt(values)[..., None]).reshape(-1, p)
        mean += cross_products(flat)
        # A cluster of great leverage stands alone, or its own huge term would cancel the others' digits.
        alone = ((values > 0) & (values < 1 / 900)).any(axis=1)
        for part in itertools.chain([np.flatnonzero(~alone)], np.flatnonzero(alone)[:, None]):
            stacks += [Clusters(*(one[part] for one in whole))] * bool(len(part))
    basis, half = plain.basis[:, ~model.parameters.aliased], short_root(np.vstack(totals))
    parts = (plain.scale, plain.df, plain.label, half, None, plain.noise, plain.clusters)
    return BiasReduced(basis, *parts, mean=mean, variation=_compact(Design(stacks, signs), p))


def _compact(design: Design, p: int) -> Floats | Design:
    """A `BiasReduced`'s `variation`."""
    i, j = np.triu_indices(p)
    return design.variation(np.eye(p))[i, j][:, i, j] if p <= MAX_TABULATED else design


def tabulated(covariance: BiasReduced) -> Floats:
    """Its `variation` for a file, which must hold no cluster's rows."""
    if isinstance(covariance.variation, Design):
        raise LinmodError(
            f"CR2's degrees of freedom can be saved for up to {MAX_TABULATED} coefficients; give with_vcov "
            "one df= for all the tests, or pickle the fit"
        )
    return covariance.variation
