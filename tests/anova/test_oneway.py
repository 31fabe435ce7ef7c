import numpy as np
import polars as pl
import pytest
from design_cases import DATA, MTCARS, R, close, lines
from scipy import stats

from linmod import LinmodError, effect_sizes, games_howell, oneway_test, tukey_hsd

SPRAYS, WELCH = DATA["sprays"], R["welch"]


def test_welchs_test_is_rs():
    test = oneway_test("count ~ spray", SPRAYS)
    close([test.statistic, *test.df, test.p_value], WELCH["test"], atol=0)
    close(test.table, [WELCH["test"]], atol=0)
    close(test.groups, SPRAYS.groupby("spray")["count"].agg(["size", "mean", "std"]))
    close(oneway_test("mpg ~ vs + am", MTCARS).statistic, WELCH["cells"])
    assert lines(test) == lines(R["printed"]["welch"])


def test_games_howell_is_the_studentised_range_of_welchs_t():
    result = games_howell("count ~ spray", SPRAYS)
    close(result.table, WELCH["pairs"], rtol=1e-4, atol=1e-6)  # R's qtukey is no closer
    close(tukey_hsd(oneway_test("count ~ spray", SPRAYS)).table, result.table.iloc[:, :4])
    assert "Games-Howell" in str(result) and result.letters["A"] == result.letters["B"] != result.letters["C"]


def test_two_groups_give_welchs_t_test():
    expected = stats.ttest_ind(*(part.mpg for _, part in MTCARS.groupby("am")), equal_var=False).pvalue
    close(oneway_test("mpg ~ am", MTCARS).p_value, expected)
    close(games_howell("mpg ~ factor(am)", MTCARS).table.p_value, [expected], rtol=1e-7)


@pytest.mark.parametrize(("unit", "origin"), [(1e-170, 0), (1e170, 0), (1, 1e12)])
def test_units_origins_and_missing_values_change_nothing(unit, origin):
    data = SPRAYS.assign(count=SPRAYS["count"] * unit + origin).reindex(range(75))
    close(oneway_test("count ~ spray", pl.from_pandas(data)).table, [WELCH["test"]], atol=0)
    close(games_howell("count ~ spray", data).table.df, np.array(WELCH["pairs"])[:, 5])


def test_effect_sizes_are_those_of_its_f():
    table = effect_sizes(oneway_test("count ~ spray", SPRAYS)).table
    for name in ("eta_sq", "omega_sq"):
        close(table[[name, f"{name}_lower", f"{name}_upper"]], WELCH[name], atol=2e-5)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("mpg ~ carb", "carb = 6 has only one row"),
        ("I(am * mpg) ~ am", "am = 0 has the same"),
        ("mpg ~ 1", "needs a response and groups"),
        ("mpg ~ I(cyl > 0)", "only one group"),
    ],
)
def test_groups_without_a_variance_are_refused(formula, message):
    with pytest.raises(LinmodError, match=message):
        oneway_test(formula, MTCARS)
