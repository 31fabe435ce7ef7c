"""The engine's summaries of long columns, and its products of wide matrices."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from linmod import _native, cor_test, levene_test, lm, oneway_test
from linmod.model.covariance.products import is_far_from_singular, product

LONG = 70_003


@pytest.fixture
def rng():
    return np.random.default_rng(5)


@pytest.mark.parametrize("dtype", ["f8", "f4", "i4", "?"])
def test_a_dot_product_reads_any_type_and_stride(rng, dtype):
    a, b = rng.normal(size=2 * LONG)[::2], rng.integers(3, size=LONG).astype(dtype)
    assert _native.dot(a, b) == pytest.approx(a @ b.astype(float), rel=1e-11)


@pytest.mark.parametrize("odd", [None, np.nan, np.inf, -np.inf])
def test_an_extent_is_that_of_the_finite_values(rng, odd):
    x = rng.uniform(-1, 1.7, LONG) * 1e308  # so that sums overflow
    if odd is not None:
        x[[0, 1500, -1]] = odd
    finite = x[np.isfinite(x)]
    assert _native.extent(x) == (finite.min(), finite.max(), odd is None)
    assert _native.extent(x[:0]) == (np.inf, -np.inf, True)


@pytest.mark.parametrize("orders", ["CC", "CF", "FC", "FF"])
@pytest.mark.parametrize("shape", [(130, 70, 211), (1, 600, 500), (600, 500, 1), (600, 1, 500)])
def test_a_product_is_the_same_in_any_layout(rng, orders, shape):
    a, b = (
        np.asarray(rng.integers(-9, 9, size), float, order)
        for size, order in zip((shape[:2], shape[1:]), orders, strict=True)
    )
    assert (product(a, b) == a @ b).all()
    assert (product(a[::-1], b[:, ::-1]) == a[::-1] @ b[:, ::-1]).all()


@pytest.mark.parametrize("size", [2, 7, 130])
@pytest.mark.parametrize("unit", [1e-170, 1, 1e100])
def test_a_root_is_far_from_singular_down_to_a_thousandth(rng, size, unit):
    left, right = (np.linalg.qr(rng.normal(size=(size, size)))[0] for _ in range(2))
    for least, expected in [(0.5, True), (1.1e-3, True), (0.9e-3, False), (0, False)]:
        half = left * np.append(np.ones(size - 1), least) @ right * unit
        assert is_far_from_singular(half, size, 0.0) == expected
        assert not is_far_from_singular(half, size, 1e3 * unit)


@pytest.mark.parametrize(("origin", "unit"), [(0, 1), (2**31, 1), (0, 2.0**-300), (0, 2.0**300)])
def test_one_way_tests_on_long_data_in_any_origin_and_units(rng, origin, unit):
    g = rng.choice(4, LONG, p=[0.7, 0.2, 0.0999, 0.0001])
    y = np.round(rng.gamma(2, 1 + g / 50) * 1024) / 1024
    data, samples = {"y": (y + origin) * unit, "g": g}, [y[g == level] for level in range(4)]
    for center in ("median", "mean"):
        expected = stats.levene(*samples, center=center).statistic
        assert levene_test("y ~ g", data, center=center).statistic == pytest.approx(expected, rel=1e-10)
    groups = oneway_test("y ~ g", data).groups
    assert_allclose(groups["sd"] / unit, [one.std(ddof=1) for one in samples], rtol=1e-13)
    assert_allclose(groups["mean"] / unit, [one.mean() + origin for one in samples], rtol=1e-14)


@pytest.mark.parametrize("decimals", [(0, 1), (0, 9), (9, 0), (5, 5)])
def test_rank_correlations_of_long_rounded_data(rng, decimals):
    """Rounding leaves zeros of both signs, which are ties."""
    x = rng.normal(size=LONG)
    x, y = x.round(decimals[0]), (0.01 * x + rng.normal(size=LONG)).round(decimals[1])
    for method, oracle in (("kendall", stats.kendalltau), ("spearman", stats.spearmanr)):
        found = cor_test(x, y, method)
        assert_allclose([found.estimate, found.p_value], tuple(oracle(x, y)), rtol=1e-9)


@pytest.mark.parametrize("n", [255, 257, LONG])
@pytest.mark.parametrize("terms", ["a", "a + b + c", "a + b + c + d + e + f"])
def test_clustered_errors_are_those_of_the_definition(rng, n, terms):
    data = pd.DataFrame(rng.normal(size=(n, 6)), columns=list("yabcde"))
    data = data.assign(f=rng.choice(list("uvwxyz"), n), id=rng.integers(n // 4, size=n))
    fit = lm(f"y ~ {terms}", data)
    x = np.column_stack([np.ones(n), pd.get_dummies(data[terms.split(" + ")], drop_first=True, dtype=float)])
    sums = pd.DataFrame(x * fit.residuals().to_numpy()[:, None]).groupby(data["id"]).sum().to_numpy()
    half = np.linalg.solve(x.T @ x, sums.T)
    expected = half @ half.T * len(sums) / (len(sums) - 1)
    assert_allclose(fit.vcov("HC0", "id"), expected, rtol=1e-9, atol=1e-12 * expected.max())
