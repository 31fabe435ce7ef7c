import numpy as np
import pandas as pd
import polars as pl
import pytest
from support import SHARED, fixture

from linmod import LinmodError, LinmodWarning, anova, datasets, ez_anova, levene_test, lm

pytestmark = pytest.mark.filterwarnings("ignore:the data is unbalanced")
SCORES = pd.DataFrame(fixture("anova")["obrien_kaiser"])
MIXED = {"dv": "score", "wid": "id", "within": ["phase", "hour"], "between": ["treatment", "gender"]}
MTCARS = datasets.load("mtcars")


def shared_lines(name):
    if not (SHARED / name).exists():
        pytest.skip("needs the shared material")
    return (SHARED / name).read_text(encoding="utf-8").splitlines()


def test_mixed_design_prints_as_ez_does():
    expected = shared_lines("expected/ez-anova-obrien-kaiser.txt")
    assert f"{ez_anova(SCORES, **MIXED, type=3, detailed=True)}\n".splitlines() == expected


def test_between_designs_print_as_in_the_tutorial():
    lines = shared_lines("tutorials/linear-models-and-anova.zh.txt")
    tutorial = "\n".join(line[3:] for line in lines if line.startswith("##"))
    y = [0.58552881784385558, 0.70946601750952432, -0.10930331468105392, -0.45349717346276303]
    y += [0.60588745584039361, -1.8179559677037289, 0.63009855106839086, -0.2761841052252158]
    example = {
        "y": [*y, -0.28415974394337079],
        "Condition": np.repeat(["A", "B", "Control"], 3),
        "ID": range(9),
    }
    for result in (
        ez_anova(example, dv="y", wid="ID", between="Condition", type=3, detailed=True),
        ez_anova(MTCARS, dv="mpg", between="vs*am", type=3, detailed=True),
    ):
        assert "\n".join(map(str.rstrip, str(result).splitlines())) in "\n".join(
            map(str.rstrip, tutorial.splitlines())
        )


@pytest.mark.parametrize("type", [1, 2, 3])
def test_between_designs_equal_the_linear_models_tables(type):
    ours = ez_anova(MTCARS, dv="mpg", between=["cyl", "am"], type=type).table
    expected = anova(lm("mpg ~ factor(cyl) * factor(am)", MTCARS), type=type).table.iloc[-4:-1]
    assert list(ours.columns) == ["DFn", "DFd", "F", "p", "p<.05", "ges"]
    np.testing.assert_allclose(ours[["DFn", "F", "p"]], expected[["df", "statistic", "p_value"]], rtol=1e-11)


def test_type_one_of_a_mixed_design_enters_between_factors_in_order():
    table = ez_anova(SCORES, **MIXED, type=1, detailed=True).table
    long = anova(lm("score ~ treatment * gender * phase", SCORES)).table.drop("Residuals")
    np.testing.assert_allclose(table.loc[long.index, "SSn"], long["sum_sq"], rtol=1e-11)


def test_parts_that_do_not_apply_are_none():
    between, mixed = ez_anova(MTCARS, dv="mpg", between="am"), ez_anova(SCORES, **MIXED)
    assert (between.mauchly, between.sphericity, mixed.levene) == (None, None, None)
    assert between.levene["F"].item() == pytest.approx(levene_test("mpg ~ am", MTCARS).statistic)


def test_observed_factors_count_against_every_effect_size():
    table = ez_anova(MTCARS, dv="mpg", between=["vs", "am"], observed="vs", detailed=True).table
    total = table["SSd"].iloc[0] + table.loc[["vs", "vs:am"], "SSn"].sum()
    np.testing.assert_allclose(table["ges"], table["SSn"] / (total + table["SSn"] * [0, 1, 0]))


def test_result_ignores_the_frames_library_and_the_origin_of_the_scores():
    shifted = pl.from_pandas(SCORES.assign(score=SCORES["score"] + 1e12, id="s" + SCORES["id"].astype(str)))
    pd.testing.assert_frame_equal(
        ez_anova(shifted, **MIXED).table, ez_anova(SCORES, **MIXED).table, rtol=1e-9
    )


@pytest.mark.parametrize(
    "broken", [SCORES.drop(index=47), SCORES.assign(score=SCORES["score"].mask(SCORES.index == 47))]
)
def test_a_subject_with_a_missing_cell_is_named(broken):
    with pytest.raises(LinmodError, match="subject 4 of id has no score for phase = pre, hour = 3"):
        ez_anova(broken, **MIXED)


def test_repeated_rows_are_averaged_with_a_warning():
    with pytest.warns(LinmodWarning, match="averaged"):
        table = ez_anova(SCORES, dv="score", wid="id", within="phase").table
    means = SCORES.groupby(["id", "phase"], as_index=False)["score"].mean()
    pd.testing.assert_frame_equal(table, ez_anova(means, dv="score", wid="id", within="phase").table)


def test_fewer_subjects_than_contrasts_leave_only_mauchlys_test_undefined():
    result = ez_anova(SCORES[SCORES["id"] <= 7], dv="score", wid="id", within=["phase", "hour"])
    assert result.mauchly["W"].isna().tolist() == [False, False, True]
    assert result.sphericity["GGe"].between(0, 1).all()


def test_scores_without_error_give_no_f():
    exact = SCORES.assign(score=0.1 * SCORES["hour"].astype(int) + 0.3 * SCORES["id"])
    with pytest.warns(LinmodWarning, match="no error variance"):
        table = ez_anova(exact, dv="score", wid="id", within=["phase", "hour"]).table
    assert table["F"].isna().all()


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (SCORES.assign(id=SCORES["id"] % 5), MIXED, "more than one level of the between-subject factor"),
        (MTCARS, {"dv": "mpg", "between": ["cyl", "gear"], "type": 3}, "cell cyl = 8.*gear = 4.* is empty"),
        (MTCARS, {"dv": "mpg", "between": "cyll"}, "cyl"),
        (MTCARS, {"dv": "mpg", "within": "cyl"}, "need wid"),
        (MTCARS, {"dv": "mpg"}, "between and within"),
        (MTCARS, {"dv": "mpg", "between": ["am", "am"]}, "more than once"),
        (MTCARS, {"dv": "mpg", "between": "am", "type": 4}, "choose from 1, 2, 3"),
        (MTCARS[MTCARS["am"] == 1], {"dv": "mpg", "between": "am"}, "only one level"),
        (MTCARS.assign(mpg=np.inf), {"dv": "mpg", "between": "am"}, "infinite"),
        (SCORES, {"dv": "gender", "between": "phase"}, "gender"),
    ],
)
def test_unusable_designs_are_refused_by_name(data, options, message):
    with pytest.raises(LinmodError, match=message):
        ez_anova(data, **options)


def test_levene_takes_a_fit_and_reports_as_a_test():
    test = levene_test(lm("mpg ~ factor(vs) * factor(am)", MTCARS))
    assert (test.statistic, test.p_value) == pytest.approx((0.8809314, 0.4628611), abs=1e-7)
    assert test.df == (3, 28)


def test_levene_refuses_groups_too_small_to_show_spread():
    with pytest.raises(LinmodError, match="three or more rows"):
        levene_test("mpg ~ qsec", MTCARS)


@pytest.mark.parametrize("factors", ["vs + am", "vs:am", "vs / am", "vs * am + cyl", "vs - am", ["vs + am"]])
@pytest.mark.parametrize("role", ["between", "within"])
def test_factors_that_are_not_fully_crossed_are_refused(role, factors):
    with pytest.raises(LinmodError, match=r"crosses all its factors|'vs \+ am'"):
        ez_anova(MTCARS.assign(car=range(32)), dv="mpg", wid="car", **{role: factors})


def test_a_factors_name_may_hold_an_operator():
    table = ez_anova(MTCARS.rename(columns={"vs": "v+s"}), dv="mpg", between="`v+s` * am").table
    assert list(table.index) == ["v+s", "am", "v+s:am"]


def test_levenes_formula_must_cross_its_groupings():
    with pytest.raises(LinmodError, match="join them with"):
        levene_test("mpg ~ vs + am", MTCARS)
