"""The robust covariance between the coefficients of different responses.

A row's score for all the coefficients is its scores for each response, side by side. Each meat is the usual
one of those longer scores.
"""

from __future__ import annotations

import math
import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from linmod.data.memory import check_memory
from linmod.errors import LinmodWarning
from linmod.estimators.linear.model import LinearModel
from linmod.model.abilities import Sandwiches
from linmod.model.covariance import Covariance, resampled, sandwich
from linmod.model.covariance.bias_reduced import adjusted_totals
from linmod.model.covariance.keys import ActiveRows, active_codes
from linmod.model.covariance.products import shortened
from linmod.model.protocol import Request

if TYPE_CHECKING:
    from linmod._native import Floats, Rows


class _SideBySide(Sandwiches):
    """Several responses' models as one. Each response is in units of its own residual standard deviation."""

    cluster_type = LinearModel.cluster_type

    def __init__(self, members: Sequence[LinearModel]) -> None:
        first = members[0]
        super().__init__(first.estimator, first.observations, first.parameters)
        self.members, self.units = members, [member.scale or 1.0 for member in members]
        self.each_rows = [member.rows("a robust covariance") for member in members]
        self.scores = [
            rows.active(rows.scores) / unit for rows, unit in zip(self.each_rows, self.units, strict=True)
        ]
        self.active, self.kept = ActiveRows.of(first, "a robust covariance"), ~first.parameters.aliased

    def classical_covariance(self) -> Covariance:
        """Only its basis is used, as this takes the responses for independent."""
        basis: Any = np.kron(np.diag(self.units), self.parameters.directions(self._root))
        return Covariance(basis)

    def measure(self) -> dict[str, Any]:
        return {"nobs": self.nobs}

    @property
    def _root(self) -> Floats:
        return self.members[0].parameters.centred_root[:, self.kept]

    def _with(self, half: Floats, signs: Floats | None = None, scale: float = 1.0) -> Covariance:
        return Covariance(self.classical_covariance().basis, scale, half=half, signs=signs)

    def _totals(self, codes: Rows, count: int, power: float | None) -> Floats:
        check_memory(count, self.rank * len(self.members), "the clusters' totals", "fit fewer responses")
        first, rows = self.members[0], self.each_rows[0]
        table = rows.frame.table(rows.positions)
        each = (
            sandwich.totals(first, table, own, codes, count)
            if power is None
            else sandwich.inflated_totals(first, rows, codes, count, own, power)
            for own in self.scores
        )
        return np.hstack([own[:, self.kept] for own in each])

    def score_totals(self, codes: Rows, count: int, scale: float) -> Floats:
        return self._totals(codes, count, None) / scale

    def sandwich(self, wanted: sandwich.Sandwich) -> Covariance:
        (frame, _), positions, power = self.active, self.active.in_data, sandwich.INFLATION.get(wanted.type)
        clustered = wanted.cluster is not None
        scale = math.sqrt(sandwich.correction(wanted.type, self.nobs - clustered, self.df_residual))

        def one_way(codes: Rows) -> Floats:
            count = int(codes.max()) + 1
            root = shortened(self._totals(codes, count, power))
            return root * sandwich.for_few_clusters(count) if power is None else root

        if clustered:
            given = sandwich.clusterings(wanted.cluster, frame.n)
            codes = [active_codes(self.active, one, "cluster") for one in given]
            return self._with(*sandwich.clustered(codes, one_way, lambda: 0.0)[:2], scale)
        scores = np.array([sandwich.inflated(own, self.each_rows[0], wanted.type) for own in self.scores]).T

        def of_rows(rows: Rows | slice) -> Floats:
            z = frame.table(positions[rows]).multiply(self.parameters.centre, self._root)
            return (scores[rows, :, None] * z[:, None]).reshape(len(z), -1)

        width = self.rank * len(self.members)
        root, step = np.empty((0, width)), max(sandwich.MOST_VALUES // width, width)
        for start in range(0, self.nobs, step):
            root = shortened(np.vstack([root, of_rows(slice(start, start + step))]))
        if wanted.lag_weights is None:
            return self._with(root.T, None, scale)
        meat = sandwich.serial(lambda rows, axes: of_rows(rows) @ axes, self.nobs, wanted, root.T, 0.0)
        return self._with(*meat[:2], scale)

    def bias_reduced(self, cluster: Any) -> Covariance:
        each = zip(self.members, self.units, strict=True)
        return self._with(np.hstack([adjusted_totals(member, cluster) / unit for member, unit in each]).T)

    def along_basis(self, changes: Floats) -> Floats:
        each = zip(self.members, np.hsplit(changes, len(self.members)), self.units, strict=True)
        return np.hstack([member.along_basis(own)[:, self.kept] / unit for member, own, unit in each])

    def robust_covariance(self, request: Request) -> Covariance:
        if request.type != "bootstrap":
            return super().robust_covariance(request)
        # One seed draws the same rows for each response, and only the design can make a resample fail.
        options = request.cluster, request.draws, request.seed
        changes = np.hstack([resampled.changes(member, *options)[0] for member in self.members])
        return self._with(self.along_basis(changes - changes.mean(axis=0)).T / math.sqrt(len(changes) - 1))


@np.errstate(all="ignore")
def joint_matrix(members: Sequence[LinearModel], request: Request) -> Floats:
    """The covariance of all the coefficients, with no repair of negative eigenvalues."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", LinmodWarning)  # each response's own covariance has given them
        covariance = _SideBySide(members).robust_covariance(request)
    return covariance.matrix(covariance.basis)
