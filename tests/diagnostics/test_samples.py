"""Correlation and normality tests agree with R, in numbers and in print."""

from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from support import B, fixture

from linmod import LinmodError, LinmodWarning
from linmod.diagnostics.normality import shapiro_test
from linmod.inference.correlation import cor_test

samples = pytest.mark.parametrize("case", fixture("samples"), ids=lambda case: f"n={len(case['x'])}")


@samples
def test_correlation_tests_equal_rs(case):
    for expected in case["correlation"]:
        test = cor_test(case["x"], case["y"], level=0.9, **expected["options"])
        numbers = [test.statistic, test.p_value, test.estimate, *(test.conf_int or ())]
        assert numbers == pytest.approx(expected["numbers"], rel=1e-9, abs=1e-14)
        assert str(test) == expected["text"]


@samples
def test_shapiro_wilk_equals_rs(case):
    test = shapiro_test(case["x"])
    assert [test.statistic, test.p_value] == pytest.approx(case["shapiro"]["numbers"], rel=1e-9, abs=0)
    assert str(test) == case["shapiro"]["text"]


@pytest.mark.parametrize("change", [lambda x: x * 1e170, lambda x: x * 1e-170, lambda x: x + 1.7e9])
def test_units_and_origin_do_not_matter(change):
    assert cor_test(change(B.x), B.y).statistic == pytest.approx(cor_test(B.x, B.y).statistic, rel=1e-12)
    assert shapiro_test(change(B.x)).p_value == pytest.approx(shapiro_test(B.x).p_value, rel=1e-12)


def test_a_perfect_correlation_is_exactly_one():
    test = cor_test(B.y, -3 * B.y)
    assert (test.estimate, test.statistic, test.p_value, test.conf_int) == (-1, -np.inf, 0, (-1, -1))


def test_series_pair_by_index_and_lend_their_names():
    assert str(cor_test(B.x, B.z[::-1])) == str(cor_test(B.x, B.z))
    assert cor_test(B.x, B.z).data_name == "x and z"
    with pytest.raises(LinmodError, match="different row labels"):
        cor_test(B.x[:5], B.z[3:])


def test_every_spelling_of_missing_drops_the_pair():
    pl = pytest.importorskip("polars")
    expected = cor_test(B.x[1:], B.y[1:]).statistic
    rest = list(range(2, 9))
    for x in (
        [None, *rest],
        [pd.NA, *rest],
        [None, *map(Decimal, rest)],
        pd.Series([None, *rest], dtype="Int64"),
        pl.Series([None, *rest]),
        np.ma.masked_equal(B.x.to_numpy(), 1),
    ):
        assert cor_test(x, B.y).statistic == pytest.approx(expected)


@pytest.mark.parametrize("method", ["pearson", "spearman", "kendall"])
def test_a_constant_sample_gives_nan_and_a_warning(method):
    with pytest.warns(LinmodWarning, match="y is constant"):
        test = cor_test(B.x, [0.1] * 8, method)
    assert np.isnan([test.estimate, test.statistic, test.p_value]).all()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: cor_test(B.x, B.g), "g must hold numbers"),
        (lambda: cor_test(B.x, [1, 2]), "8 values but y has 2"),
        (lambda: cor_test([1, 2, None], [1, 2, 3]), "3 complete pairs"),
        (lambda: cor_test(B.x, 1 / B.z), "z is infinite in row 3"),
        (lambda: cor_test(B.x, B.y, "rank"), "'pearson', 'spearman', 'kendall'"),
        (lambda: cor_test(B.x, B.y, level=95), "level"),
        (lambda: shapiro_test(B), "one column"),
        (lambda: shapiro_test([2, 2, 2]), "identical"),
        (lambda: shapiro_test(np.arange(5001)), "3 to 5000"),
    ],
)
def test_unusable_input_is_named(call, message):
    with pytest.raises(LinmodError, match=message):
        call()


@pytest.mark.parametrize("n", [201, 256, 1000, 4099])
@pytest.mark.parametrize("digits", [(0, 0), (9, 0), (1, 9), (9, 9)])
def test_kendall_counts_pairs_as_scipy_does(n, digits):
    from scipy.stats import kendalltau

    x, y = np.random.default_rng(n).normal(size=(2, n))
    x, y = x.round(digits[0]), (y + 0.1 * x).round(digits[1])
    ours, theirs = cor_test(x, y, "kendall"), kendalltau(x, y)
    assert (ours.estimate, ours.p_value) == pytest.approx((theirs.statistic, theirs.pvalue), rel=1e-11)
