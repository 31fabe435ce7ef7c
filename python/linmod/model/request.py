"""The arguments that ask for a covariance, and their checks."""

from __future__ import annotations

import numbers
from typing import Any, NamedTuple

from linmod.design.observations import Observations
from linmod.errors import LinmodError, described
from linmod.model.covariance import autocorrelated, batched, resampled, sandwich

COVARIANCES = (*sandwich.TYPES, "CR2", "HAC", "DK", "bootstrap")
# The covariances that take each option, and the range of those that are whole numbers.
_TAKEN_BY = {
    "lags": ("HAC", "DK"),
    "time": ("HAC", "DK"),
    "unit": ("HAC",),
    "draws": ("bootstrap",),
    "seed": ("bootstrap",),
}
_RANGES = {"lags": (0, autocorrelated.MAX_LAGS), "draws": (2, resampled.MAX_DRAWS), "seed": (0, 2**64 - 1)}


class Request(NamedTuple):
    """The arguments that ask for a covariance. With neither `type` nor `cluster`, it is the fit's own."""

    type: Any = None
    """A name, or the user's matrix."""
    cluster: Any = None
    df: float | None = None
    """The degrees of freedom of tests, in place of the usual."""
    lags: int | None = None
    time: Any = None
    unit: Any = None
    draws: int | None = None
    seed: int | None = None

    def check(self) -> None:
        """Refuse options that do not go with the type, or are out of range."""
        type = self.type if isinstance(self.type, str) else None
        for name, types in _TAKEN_BY.items():
            if (value := getattr(self, name)) is None:
                continue
            if type not in types:
                raise LinmodError(f"{name}= goes with type={' or '.join(map(repr, types))}")
            if name in _RANGES:
                low, high = _RANGES[name]
                if isinstance(value, bool) or not (
                    isinstance(value, numbers.Integral) and low <= int(value) <= high
                ):
                    raise LinmodError(
                        f"{name}={described(value)} is not valid; give a whole number from {low} to {high:,}"
                    )
        if type in ("HAC", "DK"):
            if self.cluster is not None:
                raise LinmodError(
                    f"{type} does not take cluster=; a panel is described by time= and, for HAC, unit="
                )
            if self.time is None and (type == "DK" or self.unit is not None):
                raise LinmodError(
                    f"{type} in a panel needs each row's period, as in with_vcov({type!r}, time='year')"
                )

    @property
    def is_default(self) -> bool:
        return self.type is None and self.cluster is None

    @property
    def is_classical(self) -> bool:
        """Whether it names the classical covariance, on whatever degrees of freedom."""
        return isinstance(self.type, str) and self.type == "classical" and self.cluster is None

    @property
    def has_arrays(self) -> bool:
        """Of a request that is `without_labels`: whether some array in it is tied to the fit's own rows."""
        return not all(isinstance(one, str | None) for one in (*(self.cluster or ()), self.time, self.unit))

    def without_labels(self, observations: Observations) -> Request:
        """The request as a fit keeps it: a tuple of clusterings, each a column's name or else numbers.

        The labels are data, which a pickle must not carry, and the user may edit the array later.
        """
        if self.time is not None:
            frame, time, unit = observations.frame("a robust covariance"), self.time, self.unit
            time = time if isinstance(time, str) else autocorrelated.periods(frame, time)
            unit = unit if isinstance(unit, str | None) else sandwich.numbered(frame, unit, "unit")
            return self._replace(time=time, unit=unit)
        if self.cluster is None:
            return self
        if observations.in_batches:
            return self._replace(cluster=batched.column_names(self.cluster))
        if isinstance(self.cluster, str):  # which needs no look at the data
            return self._replace(cluster=sandwich.Clusterings([self.cluster]))
        frame = observations.frame("a robust covariance")
        given = sandwich.clusterings(self.cluster, frame.n)
        kept = [one if isinstance(one, str) else sandwich.numbered(frame, one) for one in given]
        return self._replace(cluster=sandwich.Clusterings(kept))


OWN = Request()
