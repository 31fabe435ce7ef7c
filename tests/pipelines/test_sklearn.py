"""The scikit-learn estimators: its own checks and tools, and the numbers of R and of its own models."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.compose import make_column_transformer
from sklearn.feature_selection import RFE, SelectFromModel
from sklearn.linear_model import LinearRegression, LogisticRegression, PoissonRegressor
from sklearn.metrics import d2_tweedie_score, r2_score
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.utils.estimator_checks import check_dataframe_column_names_consistency, check_estimator
from support import B, fixture

from linmod import LinmodError, RankWarning, glm, lm
from linmod.sklearn import GLMClassifier, GLMRegressor, LinearModel

R = fixture("groups")
RAW = pd.DataFrame(R["data"])
DATA = RAW.dropna()
FEATURES = DATA[["x", "g", "e", "site"]]
X = DATA[["x", "e", "misses"]].to_numpy()
TIGHT = {"solver": "newton-cholesky", "tol": 1e-12}


@pytest.mark.filterwarnings("ignore::linmod.LinmodWarning")  # its data are often separated or too short
@pytest.mark.parametrize(
    "estimator",
    [
        LinearModel(),
        GLMRegressor(),
        GLMRegressor(family="poisson"),
        GLMClassifier(),
        LinearModel(alpha="cv", l1_ratio=1),
        GLMRegressor(family="poisson", alpha=0.1),
        GLMClassifier(alpha=0.01),
    ],
    ids=repr,
)
def test_check_estimator_passes(estimator):
    results = check_estimator(estimator, on_skip=None)
    assert sum(result["status"] == "passed" for result in results) > 40
    check_dataframe_column_names_consistency(type(estimator).__name__, estimator)


@pytest.mark.parametrize(
    ("ours", "theirs", "y"),
    [
        (LinearModel(), LinearRegression(), DATA.y),
        (GLMRegressor(family="poisson"), PoissonRegressor(alpha=0, **TIGHT), DATA["count"]),
        (GLMClassifier(), LogisticRegression(C=np.inf, **TIGHT), np.where(DATA.y > 0.3, "yes", "no")),
    ],
)
def test_weighted_fits_and_scores_equal_scikit_learns(ours, theirs, y):
    for model in (ours, theirs):
        model.fit(X, y, sample_weight=DATA.w)
    assert_allclose(ours.coef_, theirs.coef_, rtol=1e-8)
    assert_allclose(ours.intercept_, theirs.intercept_, rtol=1e-8)
    assert ours.score(X, y, DATA.firm) == pytest.approx(theirs.score(X, y, DATA.firm), rel=1e-8)
    if isinstance(ours, GLMClassifier):
        assert_array_equal(ours.predict(X), theirs.predict(X))
        assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), rtol=1e-8)


@pytest.mark.parametrize("convert", [lambda data: data, pl.from_pandas])
def test_a_formula_with_an_offset_equals_r(convert):
    expected = R["fits"]["poisson"][0]
    data = RAW[(RAW.site == expected["site"]) & (RAW.year == expected["year"])]
    estimator = GLMRegressor("~ x + g + offset(log(e))", family="poisson")
    estimator.fit(convert(data.drop(columns="count")), data["count"])
    assert_allclose(estimator.model_.tidy().iloc[:, 1:], expected["table"], rtol=1e-6)
    assert_allclose(estimator.predict(convert(pd.DataFrame(R["new"]))), np.exp(expected["link"]), rtol=1e-8)
    assert estimator.model_.formula == "count ~ x + g + offset(log(e))"


def test_cross_validation_scores_with_the_offset():
    formula, folds = "~ x + g + offset(log(e))", KFold(3)
    poisson, linear = [], []
    for train, test in folds.split(DATA):
        train, test = DATA.iloc[train], DATA.iloc[test]
        predicted = glm(f"count {formula}", train, "poisson").predict(test)
        poisson.append(d2_tweedie_score(test["count"], predicted, power=1))
        linear.append(r2_score(test.y, lm(f"y {formula}", train).predict(test)))
    assert_allclose(
        cross_val_score(GLMRegressor(formula, "poisson"), FEATURES, DATA["count"], cv=folds), poisson
    )
    assert_allclose(cross_val_score(LinearModel(formula), FEATURES, DATA.y, cv=folds), linear)


def test_grid_search_runs_in_other_processes():
    grid = {"formula": ["~ 1", "~ x * site + offset(log(e))"], "family": ["poisson", "negative_binomial"]}
    searches = [
        GridSearchCV(GLMRegressor(), grid, cv=3, n_jobs=jobs, scoring="neg_mean_poisson_deviance").fit(
            FEATURES, DATA["count"], sample_weight=DATA.w
        )
        for jobs in (2, 1)
    ]
    assert_array_equal(*(search.cv_results_["mean_test_score"] for search in searches))
    best = searches[0].best_params_
    expected = glm(f"count {grid['formula'][1]}", DATA, best["family"], weights="w")
    assert_allclose(searches[0].best_estimator_.model_.coef, expected.coef)


def test_pipelines_take_arrays_or_frames():
    expected = lm("y ~ x + g", DATA).fitted
    columns = make_column_transformer((StandardScaler(), ["x"]), (OneHotEncoder(sparse_output=False), ["g"]))
    with pytest.warns(RankWarning, match="x3 depends on"):
        assert_allclose(
            make_pipeline(columns, LinearModel()).fit(FEATURES, DATA.y).predict(FEATURES), expected
        )
    assert_allclose(LinearModel().fit(DATA[["x", "g"]], DATA.y).predict(DATA[["x", "g"]]), expected)
    curved = make_pipeline(StandardScaler(), LinearModel("~ poly(x0, 2) + x2")).fit(X, DATA.y)
    assert_allclose(curved.predict(X), lm("y ~ poly(x, 2) + misses", DATA).fitted)


def test_the_target_goes_by_position_and_never_takes_a_columns_place():
    data = pd.DataFrame({"y": DATA.x.to_numpy()})
    estimator = LinearModel("~ y").fit(data, DATA.y)
    assert estimator.model_.formula == "y_ ~ y"
    assert_allclose(estimator.model_.coef, lm("y ~ x", DATA).coef)
    with pytest.raises(LinmodError, match="no column 'y'"):
        LinearModel("~ x + y").fit(FEATURES, DATA.y)


def test_rows_that_cannot_be_predicted_are_marked_and_never_scored():
    new = pd.DataFrame({"x": [1, np.nan, 1], "g": ["a", "a", "z"]})
    labels = np.where(DATA.y > 0, "up", "down")
    classifier = GLMClassifier("~ x + g", unseen="nan").fit(FEATURES, labels)
    assert list(classifier.predict(new)[1:]) == [None, None]
    assert_array_equal(np.isnan(classifier.predict_proba(new)[:, 0]), [False, True, True])
    with pytest.raises(LinmodError, match="2 of the rows cannot be scored, the first at position 1"):
        classifier.score(new, labels[:3])
    with pytest.raises(LinmodError, match="level 'z'"):
        LinearModel("~ x + g").fit(FEATURES, DATA.y).predict(new)


def test_the_class_predicted_is_the_likelier_under_an_asymmetric_link():
    classifier = GLMClassifier("~ x * site", link="cloglog").fit(FEATURES, DATA.y > 0.3)
    assert_array_equal(classifier.predict(FEATURES), classifier.predict_proba(FEATURES)[:, 1] > 0.5)


@pytest.mark.parametrize(
    ("estimator", "message"),
    [
        (LinearModel("y ~ x"), "must be one-sided"),
        (LinearModel(["x"]), "formula must be text"),
        (LinearModel("~ x", unseen="skip"), "choose from"),
        (GLMRegressor("~ x", family="poison"), "choose from"),
        (GLMRegressor("~ x", family="gamma"), "needs it to be greater than 0"),
        (GLMClassifier("~ x", link="probit"), "Only binary"),
    ],
)
def test_bad_settings_are_named(estimator, message):
    with pytest.raises(LinmodError, match=message):
        estimator.fit(FEATURES, DATA["count"])


@pytest.mark.parametrize("formula", ["~ z + x", "~ scale(x) + z", "~ x", "~ z + x - 1"])
def test_selectors_keep_the_column_that_matters(formula):
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(200, 3)), columns=["unused", "x", "z"])
    y = 3 * data.x + rng.logistic(size=200)
    for model, target in ((LinearModel(formula), y), (GLMClassifier(formula), y > 0)):
        assert SelectFromModel(model).fit(data, target).get_feature_names_out().tolist() == ["x"]
    assert RFE(LinearModel("~ x1 + ."), n_features_to_select=2).fit(data.to_numpy(), y).support_[1]


def test_coef_follows_the_columns_of_x():
    model = GLMRegressor("~ log(misses + 1) + x + offset(log(e))", "poisson")
    model.fit(DATA[["x", "e", "misses"]], DATA["count"])
    _, misses, x = glm("count ~ log(misses + 1) + x + offset(log(e))", DATA, "poisson").coef
    assert_allclose(model.coef_, [x, 0, misses])


@pytest.mark.parametrize(
    "formula", [None, "~ x + g", "~ x * e", "~ poly(x, 2) + e", "~ x + I(x^2)", "~ I(x / e)"]
)
def test_selectors_refuse_coef_unless_terms_and_columns_pair_off(formula):
    model = LinearModel(formula).fit(DATA[["x", "g", "e"]], DATA.y)
    assert_allclose(model.coef_, model.model_.coef[1:])
    with pytest.raises(LinmodError, match="one coefficient for each column"):
        SelectFromModel(model, prefit=True).get_support()
    with pytest.raises(LinmodError, match="one coefficient for each column"):
        SelectFromModel(model).fit(DATA[["x", "g", "e"]], DATA.y).get_feature_names_out()


def test_a_formula_scores_one_row_from_a_dict():
    model = LinearModel("~ x + g").fit(B, B.y)
    assert model.predict({"x": 1, "g": "a"}).tolist() == model.predict(B[:1]).tolist()


def test_sample_weight_is_not_a_columns_name():
    with pytest.raises(LinmodError, match="sample_weight must be numbers"):
        LinearModel("~ x").fit(B, B.y, sample_weight="x")


@pytest.mark.parametrize("masked", ["X", "y", "sample_weight"])
def test_a_masked_value_is_missing(masked):
    given = {"X": X, "y": np.arange(len(X)) % 7.0, "sample_weight": np.ones(len(X))}
    given[masked] = np.ma.array(given[masked], copy=True)
    given[masked][3] = np.ma.masked
    with pytest.raises(ValueError, match=r"NaN|missing"):
        LinearModel().fit(**given)
    if masked == "X":
        model = LinearModel("~ x0").fit(**given)
        assert model.model_.nobs == len(X) - 1
        assert np.flatnonzero(np.isnan(model.predict(given["X"]))).tolist() == [3]
