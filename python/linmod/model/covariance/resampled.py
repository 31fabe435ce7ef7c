"""The covariance of the estimates over fits to resampled rows or clusters."""

from __future__ import annotations

import copy
import math
from collections import Counter
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from linmod.design.observations import InMemory
from linmod.errors import LinmodError, warn
from linmod.model.covariance import Covariance
from linmod.model.covariance.keys import ActiveRows, active_codes, one_clustering
from linmod.model.covariance.products import short_root
from linmod.model.covariance.sandwich import Sandwich

if TYPE_CHECKING:
    from linmod._native import Floats
    from linmod.design import ModelFrame
    from linmod.model.abilities import Sandwiches
    from linmod.model.protocol import Estimator, Model

DRAWS = 999
MAX_DRAWS = 1_000_000


def _fault(model: Model) -> str:
    """What keeps a fit from having finite estimates, if anything does."""
    return "separated" if model.parameters.separated.any() else "" if model.converged else "not converged"


def _change(model: Model, estimator: Estimator, frame: ModelFrame) -> Floats | str:
    """How the fit to these rows differs in the model's own centred coefficients, or else why it failed."""
    try:
        other = estimator.fit(InMemory(frame))
    except LinmodError:
        return "refused"
    old, new = model.parameters, other.parameters
    if fault := _fault(other) or "rank-deficient" * (not np.array_equal(new.aliased, old.aliased)):
        return fault
    change, shift = new.centred_coef - old.centred_coef, new.centre - old.centre
    change[0] += shift[-1] - shift[:-1] @ new.centred_coef
    return change if np.isfinite(change).all() else "not converged"


def changes(model: Model, cluster: Any, draws: int | None, seed: int | None) -> tuple[Floats, Counter[str]]:
    """A row of changes in the centred coefficients for each resample that has a fit; and why others fail."""
    rows = ActiveRows.of(model, "the bootstrap")
    cluster = one_clustering(cluster, rows.frame.n, "the bootstrap")
    codes = np.arange(model.nobs) if cluster is None else active_codes(rows, cluster, "cluster")
    positions, count = rows.in_data, int(codes.max()) + 1
    rng, estimator = np.random.default_rng(seed or 0), model.estimator.changed()
    found, faults = [], Counter[str]()
    for _ in range(DRAWS if draws is None else int(draws)):
        frame = copy.copy(rows.frame)
        frame.rows = positions.repeat(np.bincount(rng.integers(count, size=count), minlength=count)[codes])
        if isinstance(change := _change(model, estimator, frame), str):
            faults[change] += 1
        else:
            found.append(change)
    return np.array(found), faults


def bootstrap(model: Sandwiches, cluster: Any, draws: int | None, seed: int | None) -> Covariance:
    """Each resample draws as many rows, or whole clusters, as there are, with replacement."""
    cluster = one_clustering(cluster, ActiveRows.of(model, "the bootstrap").frame.n, "the bootstrap")
    if fault := _fault(model):
        raise LinmodError(f"the bootstrap needs finite estimates, but the fit is {fault}")
    # The sandwich that the bootstrap tends to has the same degrees of freedom, and is zero where it is.
    found = model.sandwich(Sandwich("HC0", cluster))
    if found.half is None:
        return replace(found, label=found.label.replace("HC0", "bootstrap", 1))
    moves, faults = changes(model, cluster, draws, seed)
    draws = len(moves) + faults.total()
    name = f"bootstrap of {draws:,} resamples"
    if faults:
        failed = f"{faults.total():,} of {draws:,} resamples failed"
        failed += f" ({', '.join(f'{number:,} {fault}' for fault, number in faults.most_common())})"
        if 2 * len(moves) <= draws:
            raise LinmodError(f"{failed}, too many for a bootstrap; HC0 to HC3 and CR2 need no resamples")
        warn(f"{failed} and are left out, so the bootstrap's errors may be too small")
        name += f", of which {faults.total():,} failed"
    spread = model.along_basis(moves - moves.mean(axis=0))
    half = short_root(spread / found.scale) / math.sqrt(len(moves) - 1)
    return replace(found, half=half, label=found.label.replace("HC0", name, 1))
