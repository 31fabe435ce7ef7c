"""Whether fits can be compared: that they are of the same data, and one a special case of the other."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from linmod import _native
from linmod.design import Spec
from linmod.design.observations import take
from linmod.errors import LinmodError
from linmod.inference.anova.submodels import regress
from linmod.model.abilities import AbsorbedEffects, Likelihood, RandomEffects

if TYPE_CHECKING:
    from linmod._native import Floats

_USE = "a comparison of fits"


def _on_active(model: Likelihood, values: Any, default: float = math.nan) -> Any:
    """A full-length column of the fit's frame on its active rows."""
    return np.full(model.nobs, default) if values is None else take(values, model.observations.active)


def _same(first: Floats, second: Floats) -> bool:
    return np.array_equal(first, second) or np.allclose(first, second, rtol=1e-14, atol=0)


def _same_weights(first: Likelihood, other: Likelihood, order: Any) -> bool:
    return _same(
        _on_active(first, first.observations.frame(_USE).weights, 1.0),
        _on_active(other, other.observations.frame(_USE).weights, 1.0)[order],
    )


def match_rows(first: Likelihood, other: Likelihood, names: str) -> Any:
    """What puts `other`'s rows in the order of `first`'s; an error unless they are the same data."""
    advice = (
        "; fit both to the rows that are complete for the larger model"
        if first.observations.n_missing or other.observations.n_missing
        else ""
    )
    if first.nobs != other.nobs:
        if any(one.observations.in_memory and one.dropped_rows is not None for one in (first, other)):
            advice = "; absorbed factors drop the rows that they fit perfectly, so fit both to the rest"
        raise LinmodError(
            f"{names} were fitted to different rows ({first.nobs:,} and {other.nobs:,} of them){advice}"
        )
    responses = f"{names} have different responses ({first.spec.response} and {other.spec.response})"
    if not (first.observations.in_memory and other.observations.in_memory):
        if first.spec.response != other.spec.response:
            raise LinmodError(responses)
        totals = [model.null_deviance for model in (first, other)]
        alike = [(model.family, model.spec.intercept, model.spec.has_offset) for model in (first, other)]
        comparable = alike[0] == alike[1] and not first.spec.has_offset and not np.isnan(totals).any()
        if comparable and not math.isclose(*totals, rel_tol=1e-8):
            raise LinmodError(f"{names} were fitted to different rows or weights")
        return slice(None)

    frames = (
        first.observations.frame(_USE),
        other.observations.frame(_USE),
    )
    labels, other_labels = _on_active(first, frames[0].index), _on_active(other, frames[1].index)
    y, other_y = _on_active(first, frames[0].y), _on_active(other, frames[1].y)
    order: Any = slice(None)
    if not labels.equals(other_labels):
        found = other_labels.get_indexer(labels) if other_labels.is_unique else np.array([-1])
        # A whole frame with its index reset no longer says which rows it holds, but its values do.
        renumbered = any(
            each.equals(pd.RangeIndex(frame.n))
            for each, frame in zip((labels, other_labels), frames, strict=True)
        )
        if renumbered and np.array_equal(y, other_y):
            return order
        if (found < 0).any():
            lacking = labels[found.argmin()]
            raise LinmodError(
                f"{names} were fitted to different rows (only the first has row {lacking}){advice}"
            )
        order = found
    if not _same(y, other_y[order]):
        same_name = first.spec.response == other.spec.response
        raise LinmodError(
            f"{names} were fitted to different rows or values of {first.spec.response}"
            if same_name
            else responses
        )
    # A binomial response is a proportion, and its numbers of trials are among the weights.
    if first.family.is_binomial and other.family.is_binomial and not _same_weights(first, other, order):
        raise LinmodError(f"{names} have different weights or numbers of trials")
    return order


def _is_listed(small: Spec, large: Spec) -> bool:
    """Whether `large` has the intercept and every term of `small`."""
    terms = [{frozenset(term.variables) for term in spec.terms} for spec in (small, large)]
    factors = [{term.node.label for term in spec.parsed.absorbed} for spec in (small, large)]
    return terms[0] <= terms[1] and small.has_constant <= large.has_constant and factors[0] <= factors[1]


def _has_nested_designs(small: Likelihood, large: Likelihood, order: Any) -> bool:
    """`_is_nested` for models with several predictors, whose designs are probed one by one."""
    if not (small.observations.in_memory and large.observations.in_memory):
        return all(
            _is_listed(own, other)
            and [node.label for node in own.offsets] == [node.label for node in other.offsets]
            for own, other in zip(
                (small.spec, *small.spec.parts), (large.spec, *large.spec.parts), strict=True
            )
        )
    frames = [model.observations.frame(_USE) for model in (small, large)]
    for own, other in [frames, *([frame.part(k) for frame in frames] for k in range(len(small.spec.parts)))]:
        table = own.table(small.observations.active, None, None, None)
        found = _native.lm(table)[0]
        mix = found["centred_root"] @ np.random.default_rng(0).uniform(1, 2, (len(found["coef"]), 1))
        shift = _on_active(small, own.offset, 0.0)[order] - _on_active(large, other.offset, 0.0)
        probe, active = np.zeros(other.n), large.observations.active
        for part in (table.multiply(found["centre"], mix)[order, 0], shift):
            probe[slice(None) if active is None else active] += part / (np.abs(part).max() or 1.0)
        residual = _native.lm(other.table(active, probe, None, None))[1]["residual_norm"]
        if residual > 1e-7 * np.linalg.norm(probe):
            return False
    return True


def _is_nested(small: Likelihood, large: Likelihood, order: Any) -> bool:
    """Whether `large` can fit every mean that `small` can. `order` puts small's rows in large's order."""
    if small.term_loadings():
        return _has_nested_designs(small, large, order)
    listed = _is_listed(small.spec, large.spec)
    if not (small.observations.in_memory and large.observations.in_memory):
        offsets = [[node.label for node in model.spec.offsets] for model in (small, large)]
        return listed and offsets[0] == offsets[1]
    own, other = (
        small.observations.frame(_USE),
        large.observations.frame(_USE),
    )
    shift = _on_active(small, own.offset, 0.0)[order] - _on_active(large, other.offset, 0.0)
    if (
        listed
        and not small.spec.parsed.absorbed
        and not shift.any()
        and set(small.spec.terms) <= set(large.spec.terms)
        and all(
            variable.contrast == large.spec.variables[label].contrast
            and np.array_equal(_on_active(small, a)[order], _on_active(large, b))
            for label, variable in small.spec.variables.items()
            for a, b in zip(own.arrays[label], other.arrays[label], strict=False)
        )
    ):
        return True
    # A random mix of the small design's orthonormal directions is in the large one's span only if all are.
    solution = small.parameters
    basis = small.classical_covariance().design_basis
    mix = basis @ np.random.default_rng(0).uniform(1, 2, (basis.shape[1], 1))
    probe = _on_active(small, own.table(None).multiply(solution.centre, mix)[:, 0])[order]
    parts = [probe, shift]
    if small.spec.parsed.absorbed:  # its own effects are as good as random ones
        parts.append((rows := small.rows(_USE)).active(rows.centred)[order])
    probe = sum((part / np.abs(part).max() for part in parts if part.any()), np.zeros(len(shift)))
    if isinstance(large, AbsorbedEffects):
        return large.spans(probe)
    explained, residual = regress(large, probe, None)
    return residual <= 1e-14 * explained


def _has_nested_variances(small: Likelihood, large: Likelihood, order: Any) -> bool:
    """Whether the random terms of `large` can give the rows every covariance that those of `small` can."""
    if not (isinstance(small, RandomEffects) and isinstance(large, RandomEffects)):
        return not isinstance(small, RandomEffects)
    if not (small.observations.in_memory and large.observations.in_memory):
        return small.variance_labels() <= large.variance_labels()
    # A random mix of the small one's matrices is in the large one's span only if all are. A vector probes it.
    rng = np.random.default_rng(0)
    values, own = rng.normal(size=large.nobs), np.empty(large.nobs)
    own[order] = values
    parts, span = small.covariance_products(own), large.covariance_products(values).T
    probe = (rng.uniform(1, 2, len(parts)) @ parts)[order]
    rest = probe - span @ np.linalg.lstsq(span, probe, rcond=None)[0]
    return bool(rest @ rest <= 1e-14 * (probe @ probe))


def _kinds(*pair: Likelihood) -> list[str]:
    """What two fits must share. One without random terms is a mixed model whose variances are zero."""
    if sum(isinstance(model, RandomEffects) for model in pair) == 1:
        return [repr(model.estimator.family) for model in pair]
    return [model.estimator.kind for model in pair]


def check_nested(fits: Sequence[Likelihood], numbers: Sequence[int] = ()) -> None:
    """Refuse fits unless each and the next are of the same data, and one is a special case of the other.

    `numbers` are their places among the user's arguments, if they have been sorted.
    """
    for (i, first), (j, second) in itertools.pairwise(zip(numbers or itertools.count(1), fits, strict=False)):
        names, kinds = f"models {i} and {j}", _kinds(first, second)
        if kinds[0] != kinds[1]:
            raise LinmodError(
                f"{names} are of different kinds ({kinds[0]} and {kinds[1]}); compare them with aic"
            )
        order = match_rows(first, second, names)
        in_memory = first.observations.in_memory and second.observations.in_memory
        if in_memory and not _same_weights(first, second, order):
            raise LinmodError(f"{names} have different weights")
        if first.n_parameters < second.n_parameters:
            first, second, order = second, first, order if isinstance(order, slice) else np.argsort(order)
        if not (_is_nested(second, first, order) and _has_nested_variances(second, first, order)):
            raise LinmodError(
                f"{names} are not nested: {second.whole_formula} is not a special case of "
                f"{first.whole_formula}; compare them with aic"
            )
