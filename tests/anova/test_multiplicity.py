import math

import numpy as np
import pytest
from scipy import special, stats
from support import fixture

from linmod.inference.distributions.multiplicity import adjust_p_values
from linmod.inference.distributions.studentized_range import range_isf, range_sf
from linmod.inference.means.letters import compact_letters

R = fixture("anova")


def test_studentized_range_agrees_with_r_to_the_accuracy_of_ptukey():
    grid = R["range"]
    ours = [range_sf(q, k, float(df)) for q, k, df in zip(grid["q"], grid["k"], grid["df"], strict=True)]
    np.testing.assert_allclose(ours, grid["sf"], rtol=0, atol=1e-4)


@pytest.mark.parametrize(("k", "df"), [(3, 1), (40, 3), (5, 12), (200, 60), (40, 19960)])
def test_studentized_range_agrees_with_scipy(k, df):
    q = [0.7, 3.5, 6.0]
    np.testing.assert_allclose(range_sf(q, k, df), stats.studentized_range.sf(q, k, df), rtol=0, atol=1e-9)


@pytest.mark.parametrize("df", [1, 2, 7, 100, 1e6, math.inf])
def test_range_of_two_means_is_students_t_into_the_far_tail(df):
    q = np.array([0.01, 1, 5, 20, 50])
    np.testing.assert_allclose(range_sf(q, 2, df), 2 * special.stdtr(df, -q / math.sqrt(2)), rtol=1e-11)


def test_far_tail_meets_the_sum_over_pairs():
    q = np.array([25.0, 40.0])
    np.testing.assert_allclose(range_sf(q, 10, 5000), 90 * special.stdtr(5000, -q / math.sqrt(2)), rtol=1e-11)


@pytest.mark.parametrize("alpha", [0.9, 0.05, 1e-9])
@pytest.mark.parametrize(("k", "df"), [(2, 5), (3, 1), (40, 19960), (500, math.inf)])
def test_quantile_inverts_the_tail(alpha, k, df):
    assert range_sf(range_isf(alpha, k, df), k, df) == pytest.approx(alpha, rel=1e-11, abs=0)


def test_range_at_the_edges_of_its_domain():
    np.testing.assert_array_equal(range_sf([0, np.inf, np.nan], 3, 5), [1, 0, np.nan])
    assert np.isnan(range_sf(2.0, 3, 0))
    assert np.isnan(range_isf(0.05, 1, 5))


@pytest.mark.parametrize("method", R["adjusted"])
def test_adjusted_p_values_equal_rs(method):
    p, expected = (np.array(R["adjusted"][name], dtype=float) for name in ("none", method))
    np.testing.assert_allclose(adjust_p_values(p, method), expected, rtol=1e-13)


@pytest.mark.parametrize("share_alike", [0.05, 0.5, 0.95])
def test_groups_share_a_letter_exactly_when_they_do_not_differ(share_alike):
    rng = np.random.default_rng(1)
    alike = np.triu(rng.random((14, 14)) < share_alike, 1)
    alike = alike | alike.T | np.eye(14, dtype=bool)
    letters = compact_letters(alike, rng.random(14))
    assert [[bool(set(a) & set(b)) for b in letters] for a in letters] == alike.tolist()


def test_letters_go_on_past_the_alphabet():
    letters = compact_letters(np.eye(60, dtype=bool), np.arange(60.0))
    assert [letters[i] for i in (0, 26, 52, 59)] == ["a", "A", "a1", "h1"]
