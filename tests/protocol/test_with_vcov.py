"""A fit under another covariance uses it everywhere, or says why it cannot."""

import math
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import linmod
from linmod import LinmodError, anova, datasets, emmeans, glm, linear_hypothesis, lm, tukey_hsd

CARS = datasets.load("mtcars").assign(row=np.arange(32) % 16)
MODELS = {
    "lm": lambda **options: lm("mpg ~ wt + factor(cyl)", CARS, **options),
    "glm": lambda **options: glm("hp ~ wt + factor(cyl)", CARS, "poisson", **options),
}
CHOICES = [{"vcov": "HC3"}, {"cluster": "row"}, {"vcov": "HC0", "cluster": ["row", "qsec"]}]


def under(fit, choice):
    return fit.with_vcov(choice.get("vcov", "classical"), choice.get("cluster"))


@pytest.mark.parametrize("saved", [False, True])
@pytest.mark.parametrize("choice", CHOICES)
@pytest.mark.parametrize("name", MODELS)
def test_it_equals_the_keywords_in_every_table(name, choice, saved, tmp_path):
    plain = MODELS[name]()
    fit, matrix = under(plain, choice), plain.vcov(choice.get("vcov"), choice.get("cluster"))
    if saved:
        fit.save(tmp_path / "model.json")
        fit = linmod.load(tmp_path / "model.json")
    assert_frame_equal(fit.vcov(), matrix)
    assert_frame_equal(fit.tidy(conf_int=True), plain.tidy(conf_int=True, **choice))
    assert str(fit.summary()) == str(plain.summary(**choice))
    for report in (
        lambda fit, **more: anova(fit, type=2, **more),
        lambda fit, **more: anova(fit, type=3, **more),
        lambda fit, **more: linear_hypothesis(fit, ["wt", "factor(cyl)6"], **more),
        lambda fit, **more: emmeans(fit, "cyl", at={"wt": 3}, **more).pairs(),
        lambda fit, **more: tukey_hsd(fit, "cyl", at={"wt": 3}, **more),
    ):
        assert_frame_equal(report(fit).table, report(plain, **choice).table)
    row = np.array([1, 3.0, 1, 0])
    found = fit.predict({"wt": [3.0], "cyl": [6]}, type="link", se=True, interval="confidence")
    assert found.se[0] == pytest.approx(math.sqrt(row @ matrix @ row))
    slope = fit.tidy(conf_int=True).iloc[1]
    assert (found.upper - found.fit)[0] / found.se[0] == pytest.approx(
        (slope.upper - slope.estimate) / slope.std_error
    )
    assert_frame_equal(fit.with_vcov().tidy(), plain.tidy())
    assert_frame_equal(fit.tidy(vcov="classical"), plain.tidy())


def test_the_overall_f_test_and_the_prediction_interval_follow():
    plain = MODELS["lm"]()
    classical, fit = plain.glance(), plain.with_vcov(cluster="row")
    test = linear_hypothesis(plain, list(plain.coef.index[1:]), cluster="row")
    assert_allclose([fit.f_statistic, fit.glance().p_value[0]], [test.statistic, test.p_value])
    assert_frame_equal(plain.glance(), classical)
    found = fit.predict(CARS[:1], interval="prediction", se=True).iloc[0]
    assert found.upper - found.fit == pytest.approx(
        2.131449546 * math.hypot(found.se, plain.sigma)
    )  # t on 15


def test_another_fit_keeps_the_choice():
    fit = MODELS["lm"]().with_vcov("HC1")
    assert_frame_equal(fit.update(". ~ wt").vcov(), lm("mpg ~ wt", CARS).vcov("HC1"))
    chosen = linmod.step(fit.update(". ~ . + drat"), trace=False)
    assert "drat" not in chosen.formula and "HC1" in str(chosen.summary())


@pytest.mark.parametrize(
    "call", [linmod.drop1, lambda fit: anova(fit, fit), lambda fit: linmod.add1(fit, "~ . + am")]
)
def test_tests_of_deviances_refuse_rather_than_ignore_it(call):
    with pytest.raises(LinmodError, match=r"another covariance \(HC1\)"):
        call(MODELS["lm"]().with_vcov("HC1"))


def test_a_matrix_is_matched_by_its_labels_and_may_lack_aliased_coefficients():
    with pytest.warns(linmod.RankWarning):
        fit = lm("mpg ~ wt + I(2 * wt) + hp", CARS)
    matrix = fit.vcov("HC2")
    known = matrix.dropna(how="all").dropna(axis=1)
    for given in (matrix, matrix.to_numpy(), known.iloc[::-1, ::-1], known.to_numpy()):
        assert_frame_equal(fit.with_vcov(given).tidy(), fit.tidy(vcov="HC2"))
    assert fit.with_vcov(matrix, df=math.inf).summary().statistic_name == "z"
    assert linear_hypothesis(fit.with_vcov(matrix, df=7), "hp").df == (1, 7)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"type": np.eye(3)}, "4 x 4 matrix"),
        ({"type": -np.eye(4)}, "negative variance"),
        ({"type": np.triu(np.ones((4, 4)))}, "symmetric"),
        ({"type": pd.DataFrame(np.eye(4), list("abcd"), list("abcd"))}, "must be the coefficients"),
        ({"type": np.eye(4), "cluster": "row"}, "not with a matrix"),
        ({"type": "HC7"}, "choose from"),
        ({"df": 0}, "positive number"),
    ],
)
def test_a_bad_covariance_is_named(arguments, message):
    with pytest.raises(LinmodError, match=message):
        MODELS["lm"]().with_vcov(**arguments)


@pytest.mark.parametrize("choice", [{"vcov": "HC1"}, {"cluster": "row"}])
@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_a_grouped_fit_takes_it_too(family, choice, tmp_path):
    plain = glm("hp ~ wt", CARS, family, by="am")
    fits = under(plain, choice)
    fits.save(tmp_path / "model.json")
    for found in (fits, linmod.load(tmp_path / "model.json")):
        assert_frame_equal(found.tidy(conf_int=True), plain.tidy(conf_int=True, **choice))
        alone = under(glm("hp ~ wt", CARS[CARS.am == 1], family), choice)
        assert_allclose(found[1].se, alone.se)
        assert_allclose(
            found.predict(CARS[:2], interval="confidence"), alone.predict(CARS[:2], interval="confidence")
        )
    assert_allclose(fits[1].update(". ~ . + mpg").se, alone.update(". ~ . + mpg").se)


@pytest.mark.parametrize("by", [None, "am"])
@pytest.mark.parametrize("given", ["name", "series", "several"])
def test_a_pickle_or_file_holds_no_cluster_labels(given, by, tmp_path):
    data = CARS.assign(patient=[f"secret-{row}" for row in CARS.row])
    cluster = {"name": "patient", "series": data.patient, "several": [data.patient.tolist(), "qsec"]}[given]
    fit = lm("mpg ~ wt", data, by=by).with_vcov(cluster=cluster)
    fit.save(tmp_path / "model.json")
    assert b"secret" not in pickle.dumps(fit) + (tmp_path / "model.json").read_bytes()
    assert_frame_equal(pickle.loads(pickle.dumps(fit)).tidy(), fit.tidy())


def test_clusters_from_an_array_stay_with_their_rows():
    labels = CARS.row.to_numpy().copy()
    fit = MODELS["lm"]().with_vcov(cluster=labels)
    labels[:16] = 0
    expected = lm("mpg ~ wt", CARS).vcov(cluster="row")
    for own in (fit, pickle.loads(pickle.dumps(fit))):
        assert_frame_equal(own.update(". ~ wt").vcov(), expected)
    with pytest.raises(LinmodError, match="array for the old rows"):
        fit.update(data=CARS[::-1])
    assert_frame_equal(fit.with_vcov(cluster="row").update(". ~ wt", CARS[::-1]).vcov(), expected)


def test_a_prediction_whose_error_is_only_rounding_has_none_and_says_why():
    fit = lm("mpg ~ factor(gear)", CARS).with_vcov(cluster="gear")
    with pytest.warns(linmod.LinmodWarning, match="2 standard errors are 0.*no width"):
        found = fit.predict({"gear": [3, 5, np.nan]}, se=True)
    assert found.se[:2].tolist() == [0, 0] and np.isnan(found.se[2])


@pytest.mark.parametrize("type", ["classical", None])
def test_the_degrees_of_freedom_alone_can_change(type):
    fit = MODELS["lm"]().with_vcov(type, df=math.inf)
    assert_allclose(fit.confint().upper - fit.coef, 1.959963984540054 * MODELS["lm"]().se)
    assert "robust" not in str(fit.summary())


def test_what_every_group_refuses_is_an_error():
    with pytest.raises(LinmodError, match="positive number"):
        lm("mpg ~ wt", CARS, by="am").with_vcov("HC1", df=0)


def test_a_clustered_matrix_keeps_its_degrees_of_freedom():
    fit = lm("mpg ~ wt", CARS)
    matrix = fit.vcov(cluster="cyl")
    # R: coeftest(fit, vcovCL(fit, ~cyl), df = 2)
    assert fit.tidy(vcov=matrix).p_value[1] == pytest.approx(0.030804, abs=1e-6)
    assert_frame_equal(fit.with_vcov(matrix).confint(), fit.confint(cluster="cyl"))
