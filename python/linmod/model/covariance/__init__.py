"""The covariance of a fit's estimates, and the Wald tests that follow from it."""

from __future__ import annotations

import math
import numbers
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from linmod import _native
from linmod.errors import LinmodError, described, warn
from linmod.model.covariance.products import product

if TYPE_CHECKING:
    from linmod._native import Floats, Table
    from linmod.model.parameters import Parameters

SUPPLIED = "supplied"


class JointTest(NamedTuple):
    """Wald's test of several restrictions at once."""

    chi_squared: float
    df: int
    df_error: float
    """The denominator's degrees of freedom in the test's F form; infinite for the chi-squared test."""
    refusal: str = ""
    """Why the statistic is NaN, where the covariance is the cause."""
    f_scale: float = 1.0
    """What the F form multiplies the statistic by, besides dividing it by `df`."""


@dataclass(eq=False)
class Covariance:
    """The covariance `root @ root.T` of the centred coefficients, where `root = scale * basis @ half`.

    It is never multiplied out: that would square its condition, and lose a small variance beside a large one.
    """

    basis: Floats
    """A root of the model's own covariance at unit dispersion."""
    scale: float = 1.0
    df: float = math.inf
    """The degrees of freedom of t tests; infinite for z tests."""
    label: str = "classical"
    half: Floats | None = None
    """A root of a sandwich's meat; None stands for the identity."""
    signs: Floats | None = None
    """Where the meat has negative eigenvalues, as with several clusterings, it is `half * signs @ half.T`."""
    noise: float = 0.0
    """How long rounding alone could make a row of `half`; 0 where none comes near that."""
    clusters: tuple[int, ...] = ()
    """How many clusters each clustering has."""
    unit_errors: Floats | None = None
    """The coefficients' own errors without the scale, where they are already known."""

    @property
    def is_classical(self) -> bool:
        """Whether this is the covariance that the model's own assumptions give."""
        return self.label == "classical"

    @property
    def df_vary(self) -> bool:
        """Whether the degrees of freedom depend on the function that is tested."""
        return type(self).degrees is not Covariance.degrees

    @property
    def method(self) -> str:
        """Whose degrees of freedom they are, if so."""
        return self.label

    @property
    def design_basis(self) -> Floats:
        """The `basis` whose inner product says what it means to adjust one term for another."""
        return self.basis

    @property
    def note(self) -> str:
        """What a report says of it; nothing for the classical one."""
        if self.label == SUPPLIED:
            return "Standard errors and tests are from the covariance that was supplied."
        if self.is_classical:
            return ""
        if self.half is None and self.scale > 0:  # only the degrees of freedom were chosen
            return f"Standard errors and tests are {self.label}."
        return f"Standard errors and tests are robust ({self.label})."

    def with_df(self, df: float) -> Covariance:
        """The same covariance, with tests on these degrees of freedom."""
        if isinstance(df, bool) or not (isinstance(df, numbers.Real) and df > 0):
            raise LinmodError(
                f"df={described(df)} is not valid; give a positive number, or math.inf for z tests"
            )
        label = f"{self.label}, on {df:g} degrees of freedom" if self.is_classical else self.label
        return Covariance(
            self.basis, self.scale, float(df), label, self.half, self.signs, self.noise, self.clusters
        )

    # A covariance whose degrees of freedom depend on the function that is tested overrides these four.

    def degrees(self, directions: Floats) -> float | Floats:
        """The degrees of freedom of each function's t test."""
        return self.df

    def coefficient_df(self, parameters: Parameters) -> float | Floats:
        """Those of the coefficients themselves."""
        return self.df

    def row_df(self, table: Table, centre: Floats) -> float | Floats:
        """Those of each row's linear predictor."""
        return self.df

    def joint_df(self, directions: Floats) -> float:
        """The denominator's degrees of freedom in the F test of these functions together."""
        return self.df

    @np.errstate(all="ignore")
    def signed_root(self, sign: int = 1) -> Floats:
        """The combinations of a row's centred columns whose squares count with this sign in its variance."""
        root = self.basis if self.half is None else self.basis @ self.half
        return root if self.signs is None else root[:, sign * self.signs > 0]

    @np.errstate(all="ignore")
    def row_errors(self, table: Table, centre: Floats, squares: Floats | None = None) -> Floats:
        """The standard error of each row's linear predictor; NaN where its variance is negative.

        One that only rounding keeps from zero is zero, with a warning. `squares` are the rows' sums under
        `signed_root()`, if an earlier pass took them, and are overwritten.
        """
        variances = table.squared_norms(centre, self.signed_root()) if squares is None else squares
        negative = 0.0 if self.signs is None else table.squared_norms(centre, self.signed_root(-1))
        if self.noise and self.scale > 0:
            sizes = table.squared_norms(centre, self.basis)
            if (vanishing := (variances + negative <= self.noise * self.noise * sizes) & (sizes > 0)).any():
                variances, negative = np.where(vanishing, 0, variances), np.where(vanishing, 0, negative)
                warn(self._why_zero(int(vanishing.sum()), "confidence intervals have no width"))
        if self.signs is not None:
            variances -= negative
        np.sqrt(variances, out=variances)
        variances *= self.scale
        return variances

    def _unit_spread(self, directions: Floats) -> Floats:
        if self.half is None:
            return directions
        spread = product(directions, self.half)
        if self.noise and self.scale > 0:
            sizes = lengths(directions)
            if (vanishing := (lengths(spread) <= self.noise * sizes) & (sizes > 0)).any():
                spread[vanishing] = 0
                warn(self._why_zero(int(vanishing.sum()), "the tests are NaN"))
        return spread

    @np.errstate(all="ignore")
    def errors(self, directions: Floats) -> Floats:
        """The standard errors of linear functions L of the centred coefficients; `directions = L @ basis`.

        One that only rounding keeps from zero is zero, with a warning.
        """
        return signed_lengths(self._unit_spread(directions), self.signs) * self.scale

    @np.errstate(all="ignore")
    def matrix(self, directions: Floats) -> Floats:
        """The covariance of those functions."""
        spread = self._unit_spread(directions) * self.scale
        return (spread if self.signs is None else spread * self.signs) @ spread.T

    @np.errstate(all="ignore")
    def spread(self, directions: Floats) -> Floats:
        """A root of that covariance, with a row for each function."""
        spread = self._unit_spread(directions)
        if self.signs is not None:
            errors, spread = signed_lengths(spread, self.signs), positive_root(spread, self.signs)
            if not np.allclose(lengths(spread), errors, rtol=1e-6, atol=0):
                warn("the covariance of these estimates has negative eigenvalues, which were set to 0")
        return spread * self.scale

    def _why_zero(self, count: int, effect: str) -> str:
        cause = "the rows that determine them are fitted exactly, as in a group whose response is constant"
        if self.clusters:
            cause = (
                "the model fits each cluster's total exactly there, as when the clusters are the levels of "
                "a predictor, or a group's response is constant"
            )
        subject = "a standard error is" if count == 1 else f"{count:,} standard errors are"
        return f"{subject} 0 under this covariance ({self.label}), so {effect}: {cause}"

    @np.errstate(all="ignore")
    def joint_test(self, gaps: Floats, directions: Floats, given: int = 0) -> JointTest:
        """Test that independent linear functions have their targets, from which they are `gaps` away.

        With `given`, the statistic is what the later functions add to that of the first `given`.
        """
        count = len(gaps)
        undefined = JointTest(math.nan, count - given, self.df)
        if not (count and self.scale > 0 and np.isfinite(directions).all()):
            return undefined
        sizes = lengths(directions)
        if count == 1 and not given and self.signs is None and sizes[0] > 0:  # a t statistic, squared
            unit = 1.0 if self.half is None else lengths(directions / sizes @ self.half)[0]
            if unit > self.noise:
                ratio = float(gaps[0] / sizes[0] / self.scale / unit)
                return JointTest(ratio * ratio, 1, self.joint_df(directions))
        axes, factor = np.linalg.qr((directions / np.where(sizes > 0, sizes, 1)[:, None]).T)
        singular = len(factor) < count or np.abs(factor.diagonal()).min() < 1e-14
        if not singular and self.half is not None:
            if not np.isfinite(self.half).all():
                return undefined
            part = axes.T @ self.half
            if self.signs is not None:
                part = positive_root(part, self.signs)
            floor = max(self.noise, 1e-15 * float(np.linalg.norm(part)))
            meat = np.asarray(np.linalg.qr(part.T, mode="r"))
            singular = len(meat) < count or np.linalg.svd(meat, compute_uv=False)[-1] <= floor
            factor = meat @ factor
        if self.clusters and count >= (fewest := min(self.clusters)):
            why = f"{fewest} clusters cannot test {count} restrictions at once; that takes more clusters"
            return undefined._replace(refusal=why)
        if singular:
            why = (
                f"under this covariance ({self.label}), some part of the hypothesis has no positive variance"
            )
            return undefined._replace(refusal=why)
        effects = np.linalg.solve(factor.T, gaps / sizes / self.scale)[given:]
        return JointTest(float(effects @ effects), count - given, self.joint_df(directions[given:]))


def lengths(rows: Floats) -> Floats:
    """The length of each row, along the last axis, without overflow or underflow."""
    squares = np.einsum("...j,...j->...", rows, rows)
    least, _, is_finite = _native.extent(squares.ravel())
    if is_finite and least > 1e-280:
        return np.sqrt(squares)
    largest = np.abs(rows).max(axis=-1, initial=0.0)
    with np.errstate(all="ignore"):
        scaled = rows / np.where(largest > 0, largest, 1)[..., None]
        return largest * np.sqrt(np.einsum("...j,...j->...", scaled, scaled))


def signed_lengths(rows: Floats, signs: Floats | None) -> Floats:
    """The roots of the diagonal of `rows * signs @ rows.T`; NaN where that is negative."""
    if signs is None:
        return lengths(rows)
    above, below = lengths(rows[:, signs > 0]), lengths(rows[:, signs < 0])
    with np.errstate(invalid="ignore"):
        return np.sqrt(above - below) * np.sqrt(above + below)


def positive_root(rows: Floats, signs: Floats, instead: Floats | None = None) -> Floats:
    """A root of `rows * signs @ rows.T` once its negative eigenvalues, if it has any, are set to zero.

    That repair is Cameron, Gelbach and Miller's (2011), "Robust inference with multiway clustering". It can
    leave an error near zero, so the span of those eigenvectors may take the covariance `instead @ instead.T`.
    Both commute with rotations, and with no other change of basis.
    """
    size = np.abs(rows).max(initial=0.0) or 1.0
    # With the largest entries first, small eigenvalues keep their digits.
    axes, sizes, mixing = np.linalg.svd(rows / size, full_matrices=False)
    values, turned = np.linalg.eigh((mixing * signs) @ mixing.T * np.outer(sizes, sizes))
    axes = axes @ turned
    root = axes * np.sqrt(np.maximum(values, 0)) * size
    if instead is not None:
        # Any beyond the number of negative signs are only rounding.
        count = min(np.count_nonzero(signs < 0), np.count_nonzero(values < 0))
        factor = np.asarray(np.linalg.qr(instead.T @ axes[:, :count], mode="r"))
        root[:, : len(factor)] = axes[:, :count] @ factor.T
    return root
