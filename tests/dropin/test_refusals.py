"""What the drop-in lacks, bad input, and code in a formula are each refused by name."""

import importlib
import os
import pickle

import numpy as np
import pytest
from support import B, D

import linmod.statsmodels.api as sm
import linmod.statsmodels.formula.api as smf
from linmod import LinmodError
from linmod.statsmodels.iolib.summary2 import summary_col
from linmod.statsmodels.stats.multicomp import pairwise_tukeyhsd
from linmod.statsmodels.stats.outliers_influence import variance_inflation_factor

close = np.testing.assert_allclose


REFUSED = {
    "weights= of OLS.*WLS": lambda: smf.ols("y ~ x", B, weights=B.x),
    "weights= of GLM": lambda: smf.glm("y ~ x", B, weights=B.x),
    "freq_weights= of Logit": lambda: sm.Logit(B.y > 4, B.z, freq_weights=B.x),
    "family= of Poisson": lambda: smf.poisson("y ~ x", D, family=sm.families.Poisson()),
    "cov_typ= of OLS.fit": lambda: smf.ols("y ~ x", B).fit(cov_typ="HC1"),
    "callback= of Poisson.fit": lambda: smf.poisson("y ~ x", D).fit(callback=print),
    "callback= of GLM.fit": lambda: smf.glm("y ~ x", D).fit(callback=print),
    "groups= of cov_type='HC1'": lambda: smf.ols("y ~ x", B).fit(cov_type="HC1", cov_kwds={"groups": B.g}),
    "groups= of cov_type='nonrobust'": lambda: smf.ols("y ~ x", B).fit(cov_kwds={"groups": B.g}),
    "cov_type='HC4'": lambda: smf.ols("y ~ x", B).fit(cov_type="HC4"),
    "type= of anova_lm.*typ=": lambda: sm.stats.anova_lm(smf.ols("y ~ x", B).fit(), type=2),
    "anova_lm of a GLMResults": lambda: sm.stats.anova_lm(smf.glm("y ~ x", B).fit()),
    "drop_cols=": lambda: smf.ols("y ~ x", B, drop_cols=["x"]),
    "linear= of predict": lambda: smf.glm("y ~ x", B).fit().predict(linear=True),
    "use_var=": lambda: pairwise_tukeyhsd(D.y, D.a, use_var="unequal"),
    "family='poisson'": lambda: smf.glm("y ~ x", D, family="poisson"),
    "statsmodels.api.GEE": lambda: sm.GEE,
    "formula.api.gee": lambda: smf.gee,
    "genmod.bayes_mixed_glm": lambda: sm.genmod.bayes_mixed_glm,
    "links.LogLog": lambda: sm.families.links.LogLog,
    "stats.api.ttest_ind": lambda: sm.stats.ttest_ind,
    "GLM.fit_constrained": lambda: smf.glm("y ~ x", B).fit_constrained,
    "RegressionResults.el_test": lambda: smf.ols("y ~ x", B).fit().el_test,
}


@pytest.mark.parametrize("name", REFUSED)
def test_what_is_not_supported_is_named(name):
    with pytest.raises(LinmodError, match=name) as caught:
        REFUSED[name]()
    assert "not supported" in str(pickle.loads(pickle.dumps(caught.value)))


def test_absent_members_work_with_hasattr_and_import():
    assert not hasattr(smf.ols("y ~ x", B).fit(), "prsquared")
    with pytest.raises(ImportError, match="summary_model"):
        from linmod.statsmodels.iolib.summary2 import summary_model  # noqa: F401
    with pytest.raises(ImportError, match="tsa"):
        importlib.import_module("linmod.statsmodels.tsa")


BAD = {
    "missing in row 1; missing=.drop.": lambda: sm.OLS(B.y, B.x.where(B.x != 2)),
    "x is missing in row 2": lambda: smf.ols("y ~ x", B.assign(x=B.x.where(B.x != 3)), missing="raise"),
    "missing='omit'": lambda: sm.OLS(B.y, B.x, missing="omit"),
    "different indexes": lambda: sm.OLS(B.y, B.x[::-1]),
    "7 values": lambda: sm.OLS(B.y.values[:7], B.x.values),
    "column 'g'": lambda: sm.OLS(B.y, sm.add_constant(B[["x", "g"]])),
    "use from_formula": lambda: sm.OLS("y ~ x", B),
    "weights must not be negative, but is -1 in row 1": lambda: sm.WLS(B.y, B.x, B.z),
    "exposure must be positive": lambda: smf.poisson("y ~ x", D, exposure=D.x - 1),
    "exposure needs the log link": lambda: smf.glm("y ~ x", D, exposure=D.e),
    "between 0 and 1": lambda: smf.logit("y ~ x", D).fit(),
    "link='logit'": lambda: sm.families.Poisson(sm.families.links.Logit()),
    "method='magic'": lambda: smf.poisson("y ~ x", D).fit(method="magic"),
    "alpha=5": lambda: smf.ols("y ~ x", B).fit().conf_int(5),
    "each row's cluster": lambda: smf.ols("y ~ x", B).fit(cov_type="cluster"),
    "maxlags": lambda: smf.ols("y ~ x", B).fit(cov_type="HAC"),
    "needs 2 finite weights": lambda: smf.ols("y ~ x", B).fit().t_test([1, 0, 0]),
    "'z' is not one of": lambda: smf.ols("y ~ x", B).fit().f_test("z = 0"),
    "inside I": lambda: smf.ols("y ~ x + z > 0", B),
    "needs a response": lambda: smf.ols("~ x", B),
    "only a model from a formula": lambda: sm.stats.anova_lm(sm.OLS(B.y, B.x).fit()),
    "position 2 is missing": lambda: pairwise_tukeyhsd(B.y.where(B.x != 3), B.g),
    "exog_idx=2": lambda: variance_inflation_factor(B[["x", "z"]], 2),
    "pairs each value with all": lambda: sm.tools.eval_measures.rmse(B[["y"]], B.x),
    "as many numbers": lambda: sm.families.Poisson().deviance([1, 2], [1, 2, 3]),
    "each part needs more than 1 rows": lambda: sm.stats.het_goldfeldquandt(B.y, B.x, split=1),
    "model_names has 2 names": lambda: summary_col(smf.ols("y ~ x", B).fit(), model_names=["a", "b"]),
    "needs a fitted model": lambda: summary_col([smf.ols("y ~ x", B)]),
    "row_labels has 1 labels": lambda: smf.ols("y ~ x", B).fit().get_prediction(B, row_labels=["a"]),
    "constant column": lambda: sm.stats.het_breuschpagan(B.y, B[["x", "z"]]),
    "'const' is constant": lambda: sm.add_constant(sm.add_constant(B.x), has_constant="raise"),
}


@pytest.mark.parametrize("message", BAD)
def test_bad_input_is_named(message):
    with pytest.raises(LinmodError, match=message):
        BAD[message]()


@pytest.mark.parametrize(
    "term",
    [
        "I(print(x))",
        "eval(g)",
        "os.mkdir('made')",
        "mkdir('made')",
        "np.save('made', x)",
        "B.to_csv('made')",
        "note('made')",
    ],
)
def test_a_formula_cannot_run_code(term, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    mkdir, note = os.mkdir, lambda name: (tmp_path / name).touch()  # noqa: F841
    with pytest.raises(LinmodError, match=r"no function|uses no variable"):
        smf.ols(f"y ~ x + {term}", B, eval_env=1)
    assert not list(tmp_path.iterdir())


def test_a_formula_calls_none_of_the_callers_functions_unless_they_are_offered():
    calls = []

    def record(column):
        calls.append(column)
        return column

    with pytest.raises(LinmodError, match=r"eval_env={'record': record}"):
        smf.ols("y ~ record(x)", B)
    assert not calls
    close(smf.ols("y ~ record(x)", B, eval_env={"record": record}).exog[:, 1], B.x)


def test_eval_env_limits_the_names_in_reach():
    power = 2  # noqa: F841
    with pytest.raises(LinmodError, match="no column 'power'"):
        smf.ols("y ~ I(x ** power)", B, eval_env=-1)
    close(smf.ols("y ~ I(x ** power)", B, eval_env={"power": 3}).exog[:, 1], B.x**3)
