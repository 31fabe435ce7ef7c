"""The further kinds of model, beside statsmodels' once its optimisers are made to converge."""

import io

import numpy as np
import pandas as pd
import pytest

import linmod
import linmod.statsmodels.api as sm
import linmod.statsmodels.formula.api as smf
from linmod import ConvergenceWarning, LinmodError

close = np.testing.assert_allclose


@pytest.mark.parametrize(("norm", "cov"), [("HuberT", "H1"), ("HuberT", "H2"), ("TukeyBiweight", "H3")])
def test_m_estimates(same, data, norm, cov):
    def script(lib):
        exog = lib.sm.add_constant(data[["x", "z"]], prepend=False)
        fit = lib.sm.RLM(data.y, exog, getattr(lib.sm.robust.norms, norm)()).fit(
            500, 1e-14, cov=cov, conv="coefs"
        )
        named = lib.smf.rlm("y ~ gap + g", data).fit(tol=1e-14, conv="coefs")
        numbers = [getattr(fit, name) for name in ("params", "bse", "scale", "weights", "sresid", "resid")]
        return numbers, fit.cov_params(), named.summary().tables, named.predict(data[:5])

    same(script, 1e-7)


@pytest.mark.parametrize(
    "options", [{}, {"q": 0.3, "vcov": "iid", "kernel": "gau"}, {"kernel": "cos"}], ids=str
)
def test_quantiles(same, data, options):
    def script(lib):
        fit = lib.smf.quantreg("y ~ x + z", data).fit(**options, p_tol=1e-12, max_iter=5000)
        return fit.params, fit.conf_int(), fit.prsquared, fit.sparsity, fit.summary(), fit.predict(data[:3])

    same(script, 1e-5)


def test_a_quantiles_robust_errors_are_the_sandwich_of_its_signs(data):
    fit = smf.quantreg("y ~ x", data).fit(0.2)
    x, sides = fit.model.exog, np.where(fit.resid > 1e-12, 0.2, 0.8)
    half = np.linalg.pinv(x) * sides * fit.sparsity
    close(fit.cov_params(), half @ half.T)


@pytest.fixture
def grouped(data):
    effects = np.random.default_rng(2).normal(size=(12, 4))
    own = effects[data.firm]
    return data.assign(
        y=data.y + own[:, 0] + own[:, 1] * data.x + np.where(data.h == "u", own[:, 2], own[:, 3])
    )


MIXED = {
    "intercept": lambda lib, d: lib.smf.mixedlm("y ~ x + g", d, groups=d.firm),
    "slopes": lambda lib, d: lib.smf.mixedlm("y ~ x", d, "~x", groups="firm"),
    "nested": lambda lib, d: lib.smf.mixedlm("y ~ x", d, "1", {"s": "0 + x", "h": "0 + C(h)"}, groups="firm"),
    "crossed": lambda lib, d: lib.smf.mixedlm(
        "I(y + k) ~ x", d, vc_formula={"firm": "0 + C(firm)", "k": "0 + C(k)"}, groups=np.ones(len(d))
    ),
    "arrays": lambda lib, d: lib.sm.MixedLM(
        d.y.to_numpy(), np.column_stack([d.x, d.x**0]), d.firm.to_numpy(), np.column_stack([d.x, d.x**0])
    ),
}


@pytest.mark.parametrize("kind", MIXED)
def test_mixed_models(same, grouped, kind):
    def script(lib):
        fit = MIXED[kind](lib, grouped).fit(reml=kind != "slopes", method="bfgs", gtol=1e-8)
        found = [fit.params, fit.bse, fit.fe_params, fit.vcomp, fit.scale, fit.llf, fit.aic, fit.fittedvalues]
        found += [
            fit.random_effects,
            fit.predict(),
            fit.t_test(np.eye(fit.k_fe)).tvalue,
            fit.summary().tables[1],
        ]
        return found + ([] if fit.k_vc else [fit.cov_re, fit.bse_re, fit.random_effects_cov, fit.summary()])

    same(script, 1e-5)


def test_a_mixed_model_drops_a_row_that_any_part_lacks(grouped):
    holes = grouped.assign(firm=grouped.firm.where(grouped.z > 1.2), x=grouped.x.where(grouped.gap.notna()))
    fit = smf.mixedlm("y ~ z", holes, "~x", groups="firm", missing="drop").fit()
    close(fit.fe_params, linmod.lmer("y ~ z + (x | firm)", holes).coef)
    assert fit.resid.index.equals(holes.dropna().index)
    with pytest.raises(LinmodError, match="missing='drop'"):
        smf.mixedlm("y ~ z", holes, groups="firm")


def test_a_variance_of_zero_has_no_error(data):
    centred = data.assign(y=data.y - data.groupby("firm").y.transform("mean"))
    with pytest.warns(ConvergenceWarning, match="boundary"):
        fit = smf.mixedlm("y ~ 1", centred, groups="firm").fit()
    close(fit.bse, [centred.y.sem(), np.nan])


def test_repeated_measures(same, data):
    cells = pd.MultiIndex.from_product([range(6), [*"ab"], [1, 2, 3], [*"uv"], range(2)], names=[*"sabcr"])
    frame = cells.to_frame(index=False).assign(y=data.y.to_numpy()[:144])

    def script(lib):
        fit = lib.anova.AnovaRM(frame, "y", "s", ["a", "b", "c"], aggregate_func="mean").fit()
        return fit.anova_table, fit.summary(), lib.anova.AnovaRM(frame, "y", "s", [*"abcr"]).fit().anova_table

    same(script)
    with pytest.raises(LinmodError, match="aggregate_func"):
        sm.stats.AnovaRM(frame, "y", "s", ["a"])


FITS = {
    "rlm": lambda d: smf.rlm("y ~ x", d).fit(),
    "quantreg": lambda d: smf.quantreg("y ~ x", d).fit(0.3),
    "mixedlm": lambda d: smf.mixedlm("y ~ x", d, "~x", groups="firm").fit(),
    "gls": lambda d: smf.gls("y ~ x", d, sigma=np.eye(len(d)) + 0.1).fit(),
}


@pytest.mark.parametrize("kind", FITS)
def test_each_kind_is_saved_without_its_rows(grouped, kind):
    fit = FITS[kind](grouped)
    before = np.ravel(fit.bse), fit.predict(grouped[:3])
    fit.save(file := io.BytesIO(), remove_data=True)
    assert grouped.x.to_numpy()[:1].tobytes() not in file.getvalue() and b"r149" not in file.getvalue()
    again = sm.load(io.BytesIO(file.getvalue()))
    close(np.ravel(again.bse), before[0])
    close(again.predict(grouped[:3]), before[1])
    assert "x" in str(again.summary())
