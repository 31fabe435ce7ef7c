"""`fit_regularized`, beside statsmodels' once its searches are made to converge."""

import pickle

import numpy as np
import pytest

import linmod.statsmodels.api as sm
import linmod.statsmodels.formula.api as smf
from linmod import LinmodError

close = np.testing.assert_allclose
EXACT = {"cnvrg_tol": 1e-13, "maxiter": 2000, "zero_tol": 0}  # or a coefficient that is once 0 stays there


@pytest.mark.parametrize("alpha", [0.1, [0.1, 2, 0], [0, 0.3, 0.1]], ids=str)
@pytest.mark.parametrize("share", [0, 0.5, 1])
def test_least_squares(same, data, alpha, share):
    def script(lib):
        exog, options = (
            data[["x", "z"]].assign(two=2.0),
            {"alpha": np.array(alpha)[()], "L1_wt": share, **EXACT},
        )
        sigma = np.diag(data.w) + 0.1
        models = [lib.sm.OLS(data.y, exog), lib.sm.WLS(data.y, exog, data.w), lib.sm.GLS(data.y, exog, sigma)]
        fits = [model.fit_regularized(**options) for model in (*models, lib.smf.ols("y ~ gap + z", data))]
        return [np.asarray(one) for fit in fits for one in (fit.params, fit.fittedvalues)], fits[-1].predict(
            data[:5]
        )

    same(script, 1e-6)


@pytest.mark.parametrize("family", ["Poisson", "Binomial", "Gaussian"])
def test_a_glms_minimum_meets_the_conditions_of_its_objective(data, family):
    y, alpha = data.b if family == "Binomial" else data.c, np.array([0.01, 0.02, 5])
    exog = sm.add_constant(data[["x", "z"]])
    model = sm.GLM(y, exog, getattr(sm.families, family)(), offset=data.z / 9, var_weights=data.w)
    fit = model.fit_regularized(alpha=alpha, L1_wt=0.7)
    params = fit.params.to_numpy()
    slopes = model.score(params, 1.0) / len(y)
    assert fit.converged and params[2] == 0 and abs(slopes[2]) < 3.5
    close(slopes[:2], (alpha * (0.7 * np.sign(params) + 0.3 * params))[:2], 1e-6)
    close(pickle.loads(pickle.dumps(fit)).predict(exog[:4], offset=data.z[:4] / 9), fit.fittedvalues[:4])


def test_a_glm(same, data):
    def script(lib):
        model = lib.smf.glm("c ~ x + z", data, family=lib.sm.families.Poisson(), exposure=data.w)
        return [np.asarray(model.fit_regularized(alpha=0.1, L1_wt=share).params) for share in (0, 1)]

    same(script, 1e-3)


@pytest.mark.filterwarnings("ignore:df_model of this refit")
@pytest.mark.parametrize("make", [smf.ols, smf.glm])
@pytest.mark.parametrize(
    ("alpha", "kept"), [([0, 0.01, 9], "y ~ gap"), ([99, 0.01, 0.01], "y ~ gap + z - 1")]
)
def test_a_refit_is_the_fit_of_the_columns_that_remain(data, make, alpha, kept):
    fit, plain = make("y ~ gap + z", data).fit_regularized(alpha=alpha, refit=True), make(kept, data).fit()
    names = plain.params.index
    close([fit.params[names], fit.bse[names], fit.pvalues[names]], [plain.params, plain.bse, plain.pvalues])
    assert not fit.params.drop(names).any() and not fit.bse.drop(names).any()
    close([fit.df_resid, fit.scale, fit.llf], [plain.df_resid, plain.scale, plain.llf])
    close(fit.predict(data[:9]), plain.predict(data[:9]))
    assert "gap" in str(fit.summary())
    assert not fit.model.fit_regularized(alpha=1e9, refit=True).params.any()


@pytest.mark.parametrize(("kind", "response"), [("Logit", "b"), ("Probit", "b"), ("Poisson", "c")])
@pytest.mark.parametrize("alpha", [0, 1, [1, 500, 0]], ids=str)
def test_discrete_models(same, data, kind, response, alpha):
    def script(lib):
        exog = lib.sm.add_constant(data[["x", "z"]], prepend=False)
        fit = getattr(lib.sm, kind)(data[response], exog).fit_regularized(alpha=alpha, disp=0, acc=1e-14)
        sizes = [fit.nnz_params, fit.df_model, fit.df_resid, fit.llf, fit.llnull, fit.aic, fit.bic]
        return fit.params, fit.bse, fit.conf_int(), fit.cov_params(), sizes, fit.predict(exog[:3])

    same(script, 1e-4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"alpha": -1}, "not negative"),
        ({"alpha": [1, 2, 3]}, "3 values"),
        ({"L1_wt": 2}, "L1_wt"),
        ({"method": "sqrt_lasso"}, "sqrt_lasso"),
        ({"lamda": 1}, "lamda"),
    ],
)
def test_refusals(data, options, message):
    with pytest.raises(LinmodError, match=message):
        smf.ols("y ~ x", data).fit_regularized(**options)


@pytest.mark.parametrize("formula", ["y ~ x | firm", "y ~ 1 | firm | x ~ z", "y ~ x + (1 | firm)"])
def test_bars_are_not_read_as_linmods(data, formula):
    with pytest.raises(LinmodError):
        smf.ols(formula, data)
