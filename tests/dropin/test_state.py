"""What a caller edits, sets or pickles is honoured or refused, and never changes a fit unnoticed."""

import pickle
from functools import partial

import numpy as np
import pandas as pd
import pytest
from support import B, D

import linmod.statsmodels.api as sm
import linmod.statsmodels.formula.api as smf
from linmod import LinmodError, SeparationWarning
from linmod.statsmodels.tools.sm_exceptions import PerfectSeparationError

close = np.testing.assert_allclose
MODELS = {
    "wls": lambda data: smf.wls("y ~ x + g", data, weights=data.w),
    "glm": lambda data: smf.glm("c ~ x", data, family=sm.families.Poisson(), var_weights="w", offset="z"),
    "probit": lambda data: smf.probit("b ~ 0 + C(g, Sum) + x", data),
    "poisson": lambda data: smf.poisson("c ~ x", data, exposure=data.w),
    "frames": lambda data: sm.OLS(data.y, sm.add_constant(data[["x"]], prepend=False)),
}


def numeric_members(thing):
    for name in dir(thing):
        value = None if name.startswith("_") else getattr(thing, name, None)
        if isinstance(value, np.ndarray | pd.Series | pd.DataFrame):
            yield name, value


@pytest.mark.filterwarnings("ignore:predictions of the fit's own rows")
@pytest.mark.parametrize("kind", MODELS)
def test_editing_what_results_hand_out_changes_nothing_else(data, kind):
    results, untouched = (MODELS[kind](data).fit(disp=0) for _ in range(2))
    for thing in (results, results.model, results.get_influence()):
        for _, value in list(numeric_members(thing)):
            value *= 100
    results.predict()[:] = 0
    for name, value in numeric_members(untouched):
        if not isinstance(value, np.ndarray):
            close(getattr(results, name), value, err_msg=name)
    close([results.llf, *results.predict()], [untouched.llf, *untouched.predict()])
    close(results.get_influence().hat_matrix_diag, untouched.get_influence().hat_matrix_diag)


@pytest.mark.parametrize("kind", ["wls", "frames"])
def test_a_second_fit_of_a_model_owes_nothing_to_the_first(data, kind):
    model, fresh = (MODELS[kind](data) for _ in range(2))
    for _, value in list(numeric_members(model.fit(cov_type="HC3"))):
        value *= 100
    again = model.fit(cov_type="HC1")
    for name, value in numeric_members(fresh.fit(cov_type="HC1")):
        close(getattr(again, name), value, err_msg=name)
    again.remove_data()
    assert data.y.to_numpy()[:2].tobytes() not in pickle.dumps(again)
    with pytest.raises(LinmodError, match="remove_data"):
        model.fit()


def test_a_column_added_to_exog_later_does_not_reach_the_names():
    exog = sm.add_constant(B[["x"]])
    results = sm.OLS(B.y, exog).fit()
    exog["fitted"] = results.predict()
    assert list(results.params.index) == results.model.exog_names == ["const", "x"]


@pytest.mark.parametrize("name", ["endog", "exog", "var_weights", "offset"])
def test_a_fit_after_an_edit_to_the_models_arrays_is_refused(data, name):
    model = MODELS["glm"](data)
    values = getattr(model, name)
    model.fit()
    values[0] += 1
    with pytest.raises(LinmodError, match=f"an edit to model.{name}"):
        model.fit()


def test_an_assignment_that_would_be_ignored_is_refused():
    family = sm.families.NegativeBinomial(sm.families.links.Power(0.5), 1.0)
    model = smf.glm("y ~ x", D, family=family)
    attempts = {
        model: "family scaletype df_resid rank endog data",
        model.data: "frame const_idx",
        family: "alpha link",
        family.link: "power",
        model.fit(): "params scale cov_params_default cov_type llf",
    }
    for thing, names in attempts.items():
        for name in names.split():
            with pytest.raises(LinmodError, match=f"setting {type(thing).__name__}.{name} is not supported"):
                setattr(thing, name, 99)


def test_supplied_factors_must_be_the_models_own():
    model = smf.ols("y ~ x", B)
    model.exog_Q, model.exog_R = np.linalg.qr(model.exog)
    model.rank = 2
    close(model.fit(method="qr").params, np.polyfit(B.x, B.y, 1)[::-1])
    model.normalized_cov_params = np.eye(2)
    with pytest.raises(LinmodError, match="setting normalized_cov_params"):
        model.fit()


@pytest.mark.parametrize("make", [smf.logit, smf.probit, partial(smf.glm, family=sm.families.Binomial())])
def test_separation_is_an_error_on_request(make):
    model = make("b ~ x", B.assign(b=1 * (B.x > 4)))
    with pytest.warns(SeparationWarning):
        model.fit(disp=0)
    model.raise_on_perfect_prediction = True
    with pytest.raises(PerfectSeparationError, match="no finite estimate"):
        model.fit(disp=0)


@pytest.mark.parametrize("kind", MODELS)
@pytest.mark.parametrize("copies", [1, 100])
def test_pickles_hold_only_the_columns_that_were_used(data, kind, copies):
    data = pd.concat([data] * copies, ignore_index=True).assign(note="confidential")
    results = MODELS[kind](data).fit(disp=0)
    assert kind == "frames" or results.model.data.frame is data
    prediction = results.get_prediction(
        **({"exposure": data.w} if kind == "poisson" else {"offset": data.z} if kind == "glm" else {})
    )
    pickled = pickle.dumps([results.model, results, prediction, results.get_influence(), results.summary()])
    assert b"confidential" not in pickled
    assert data.big.to_numpy()[:4].tobytes() not in pickled
    model, again, predicted, influence, _ = pickle.loads(pickled)
    close(model.fit(disp=0).params, results.params)
    close(again.predict(), results.predict())
    close(predicted.conf_int(), prediction.conf_int())
    close(influence.dfbetas, results.get_influence().dfbetas)
    assert kind == "frames" or model.data.frame.x.equals(data.x)
