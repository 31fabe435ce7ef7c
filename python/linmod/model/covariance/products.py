"""Products and roots of large matrices.

The engine forms these. BLAS's threads meet after every few hundred rows, which takes ten times as long as one
thread would when other processes share the cores. They also spin for a while afterwards, which halves the
speed of the engine's next pass.
"""

from __future__ import annotations

import contextlib
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np

from linmod import _native

if TYPE_CHECKING:
    from linmod._native import Floats

_TALL = 1024
# BLAS gives fewer multiplications than this to one thread.
_THREADED = 2**18


@lru_cache(maxsize=16)
def _plain_layout(width: int) -> _native.Layout:
    return _native.Layout([[list(range(width))]])


def product(a: Floats, b: Floats) -> Floats:
    """`a @ b`."""
    if a.size * b.shape[-1] < _THREADED or a.ndim != 2 or b.ndim != 2:
        return a @ b
    return _native.product(np.ascontiguousarray(a), np.ascontiguousarray(b))


def cross_products(rows: Floats, matrix: Floats | None = None) -> Floats:
    """`z.T @ z`, where `z` is `rows @ matrix`, or `rows` itself."""
    (n, width) = rows.shape
    if n < max(_TALL, 2 * width) or not width:
        z = rows if matrix is None else rows @ matrix
        return z.T @ z
    return _native.Table(_plain_layout(width), n, list(rows.T), []).cross_products(np.zeros(width), matrix)


def shortened(rows: Floats, matrix: Floats | None = None) -> Floats:
    """At most p rows with those cross-products."""
    if len(rows) > rows.shape[1] > 0:
        with contextlib.suppress(np.linalg.LinAlgError):  # the products are quick, but square the condition
            lower = np.asarray(np.linalg.cholesky(cross_products(rows, matrix)), dtype=np.float64)
            if is_far_from_singular(lower, len(lower), 0.0):
                return lower.T
    z = rows if matrix is None else rows @ matrix
    return z if len(rows) <= rows.shape[1] else np.asarray(np.linalg.qr(z, mode="r"))


def short_root(rows: Floats) -> Floats:
    """A root of `rows.T @ rows` from which no row can be read."""
    return np.asarray(np.linalg.qr(rows if len(rows) < _TALL else shortened(rows), mode="r")).T


def is_far_from_singular(half: Floats, rank: int, usual: float) -> bool:
    """Whether `rank` singular values exceed a thousandth of both the largest and the `usual` size."""
    # The largest is at most the length of all the entries, and Cholesky's test is far quicker.
    if len(half) == rank > 0 and _native.eigenvalues_exceed(product(half, half.T), 1e-6, usual * usual):
        return True
    if min(half.shape) < rank or not np.isfinite(half).all():
        return False
    sizes = np.linalg.svd(half, compute_uv=False)
    return bool(sizes[rank - 1] > 1e-3 * max(sizes[0], usual))
