"""Scripts that import statsmodels, under the switch: linmod where it can, and statsmodels for the rest."""

import copy
import importlib
import pickle
import subprocess
import sys
import warnings

import numpy as np
import pandas as pd
import pytest

import linmod.statsmodels as switch
from linmod import LinmodError
from linmod.statsmodels.switch import tally

sm = pytest.importorskip("statsmodels.api", minversion="0.15")
smf = importlib.import_module("statsmodels.formula.api")
close = np.testing.assert_allclose


@pytest.fixture
def on():
    switch.install()
    yield
    switch.uninstall()


def both(script):
    """What a script gives on statsmodels alone, and then under the switch."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        theirs = script()
        switch.install()
        try:
            return theirs, script()
        finally:
            switch.uninstall()


def fell_back():
    return [call for call, _ in tally.ON_STATSMODELS]


def state():
    from linmod import SeparationWarning

    owners = (sm, smf, sm.stats, sm.OLS, sm.Logit, sm.OLS.__mro__[-2])
    return [dict(vars(owner)) for owner in owners], SeparationWarning.__bases__


def test_nothing_is_patched_until_asked_and_all_is_undone(data):
    importlib.import_module("linmod.statsmodels.api")
    before = state()
    switch.install()
    switch.install()
    results, kept = smf.ols("y ~ x", data).fit(), smf.ols
    assert state() != before and type(results).__module__.startswith("linmod")
    switch.uninstall()
    assert state() == before
    for model in (sm.OLS(data.y, data.x), smf.ols("y ~ x", data), kept("y ~ x", data)):
        assert type(model) is sm.OLS
    close(el_test(results), el_test(model.fit()))


def test_a_covered_script_never_reaches_statsmodels(data):
    def script():
        first = smf.ols("y ~ x + C(g)", data).fit(cov_type="HC1")
        family = sm.families.Gamma(sm.families.links.Log())
        second = sm.GLM(data.pos, sm.add_constant(data[["x"]]), family=family).fit(tol=1e-13)
        assert not hasattr(first, "prsquared") and isinstance(second.model, sm.GLM)
        assert isinstance(first, sm.regression.linear_model.RegressionResultsWrapper)
        assert isinstance(second.family, sm.families.Gamma) and "R-squared" in str(first.summary())
        frames = first.get_prediction(data[:3]).summary_frame(), sm.stats.anova_lm(first, typ=2)
        return np.concatenate([first.bse, second.params, *map(np.ravel, frames)])

    close(*both(script), rtol=1e-6)
    assert not fell_back() and tally.ON_LINMOD["OLS.fit"] == 1


@pytest.mark.parametrize(
    "fit",
    [
        *(
            lambda d, name=name: getattr(smf, name)("b ~ x", d).fit()
            for name in ("ols", "gls", "glm", "rlm", "quantreg", "logit", "poisson", "mnlogit")
        ),
        lambda d: smf.negativebinomial("c ~ x", d).fit(),
        lambda d: smf.mixedlm("y ~ x", d, groups="firm").fit(),
        lambda d: sm.ZeroInflatedPoisson.from_formula("c ~ x", d).fit(),
        lambda d: smf.ols("y ~ x", d).fit_regularized(alpha=0.1),
        lambda d: smf.ols("y ~ x", d).fit().get_influence(),
        lambda d: smf.ols("y ~ x", d).fit().t_test("x"),
    ],
)
def test_results_pass_for_the_class_that_statsmodels_returns(data, fit):
    theirs, ours = both(lambda: fit(data))
    assert ours.__class__ is type(theirs) is not type(ours)


def doubled(column):
    return 2 * column


def el_test(results):
    """A member that only statsmodels has."""
    return results.el_test([0.5], [1], result_object=False)


UNCOVERED = {
    "OLS.from_formula": lambda d: smf.ols("y ~ x + I(~flag) + doubled(z)", d).fit().params,
    "OLS": lambda d: sm.OLS(d[["y", "z"]].to_numpy(), d[["x"]].to_numpy()).fit().params,
    "GLM": lambda d: sm.GLM(d.b, d[["x"]], sm.families.Binomial(sm.families.links.LogLog())).fit().params,
    "GEE": lambda d: smf.gee("c ~ doubled(x)", "firm", d, family=sm.families.Poisson()).fit().params,
    "OLS.fit": lambda d: (
        smf.ols("y ~ x", d).fit("pinv", "HAC", {"maxlags": 2, "weights_func": lambda k: np.ones(k + 1)}).bse
    ),
    "RegressionResults.el_test": lambda d: el_test(smf.ols("y ~ x", d).fit()),
    "PoissonResults.get_prediction": lambda d: (
        smf.poisson("c ~ x", d).fit(disp=0).get_prediction(average=True).se
    ),
    "OLSInfluence.det_cov_params_not_obsi": lambda d: (
        smf.ols("y ~ x", d[:20]).fit().get_influence().det_cov_params_not_obsi
    ),
    "FitHistory": lambda d: smf.glm("y ~ x", d).fit().fit_history["deviance"],
    "GLM.loglike": lambda d: smf.glm("y ~ x", d).loglike(np.array([1, 1e-9j]), 1),
    "RegressionResults": lambda d: sm.stats.linear_rainbow(smf.ols("y ~ x", d).fit()),
}


@pytest.mark.parametrize("call", UNCOVERED)
def test_what_linmod_lacks_is_statsmodels_own(data, call):
    np.testing.assert_array_equal(*both(lambda: UNCOVERED[call](data)))
    assert call in fell_back() and call in switch.report()


def test_a_formula_sees_the_scripts_names_as_they_were(data):
    def script():
        cut, frame = 0.2, data.copy()
        results = smf.ols("y ~ doubled(z) + I(x > cut)", frame).fit()
        cut, frame["y"] = 9, 0.0
        return [*results.params, *el_test(results), cut]

    close(*both(script))
    assert tally.ON_LINMOD["OLS.from_formula"] == 1


@pytest.mark.parametrize("copies", [1, 300])
def test_a_frame_that_has_changed_since_is_fitted_again_as_it_was(data, copies):
    def script():
        rows = pd.concat([data] * copies, ignore_index=True)
        exog = sm.add_constant(rows[["gap", "k"]], prepend=False)
        results = sm.OLS(rows.y, exog, missing="drop").fit()
        exog["fitted"], exog["k"] = results.fittedvalues, 0
        return [*results.model.pinv_wexog[:, 0], *results.model.wexog_singular_values]

    close(*both(script))


def test_a_large_array_that_was_edited_is_not_fitted_again(on):
    x = np.random.default_rng(0).normal(size=(60_000, 3))
    results = sm.OLS(x[:, 0], x[:, 1:]).fit()
    x[5, 1] += 1
    with pytest.raises(LinmodError, match="edited in place"):
        el_test(results)


@pytest.mark.parametrize(
    "script",
    [
        lambda d: sm.OLS(d.gap, d[["x"]]),
        lambda d: smf.ols("y ~ absent", d),
        lambda d: smf.ols("y ~ np.log(x)", d),
        lambda d: smf.poisson("x ~ z", d).fit(),
        lambda d: smf.ols("y ~ g", d).fit().predict(pd.DataFrame({"g": ["new"]})),
    ],
)
def test_an_error_about_the_data_never_falls_back(on, data, script):
    with pytest.raises(LinmodError):
        script(data)
    assert not fell_back()


def test_assignments_and_edits_have_statsmodels_effect(data):
    def script():
        model = smf.ols("y ~ x", data)
        model.exog_names[1] = "renamed"
        results = model.fit()
        results.note = "mine"
        assert "renamed" in results.get_influence().summary_frame().columns[1]
        assert results.model is model and results.note == "mine"
        results._results.use_t = False
        kept = copy.copy(results).pvalues
        results.cov_params_default = np.eye(2)
        edited = sm.Poisson(data.c.to_numpy(), np.column_stack([data.w, data.x]))
        edited.exog[:, 1] *= 2
        assert list(results.params.index) == ["Intercept", "renamed"]
        return [*kept, *results.t_test("renamed").sd[0], *edited.fit(disp=0).params]

    close(*both(script))


def test_subclasses_and_statsmodels_own_code_keep_its_classes(on, data):
    class Mine(sm.OLS):
        pass

    assert type(Mine(data.y, data.x).fit()).__module__.startswith("statsmodels")
    assert type(Mine.from_formula("y ~ doubled(x)", data)) is Mine
    sm.tsa.AutoReg(data.y.to_numpy(), 1).fit()
    assert not tally.ON_LINMOD and "OLS" not in fell_back()


def test_results_of_both_kinds_pickle(on, data, tmp_path):
    ours = smf.ols("y ~ x", data.assign(note="confidential")).fit()
    ours.save(tmp_path / "fit")
    assert b"confidential" not in pickle.dumps(ours)
    close(sm.load(tmp_path / "fit").predict(data), ours.predict(data))
    theirs = sm.OLS(data[["y", "z"]].to_numpy(), data[["x"]].to_numpy()).fit()
    close(pickle.loads(pickle.dumps(theirs)).params, theirs.params)


@pytest.mark.parametrize("way", ["formula", "arrays", "mixed", "copy"])
def test_what_was_loaded_is_still_statsmodels_results_with_every_member(data, way, tmp_path):
    def script():
        rows = data.assign(note="confidential")
        cut, x, log = 0.2, "confidential", "confidential"  # noqa: F841
        if way == "arrays":
            results = sm.OLS(rows.y, sm.add_constant(rows[["gap"]]), missing="drop").fit()
        elif way == "mixed":
            results = smf.mixedlm("y ~ x", rows, groups="firm").fit()
        else:
            results = smf.ols("y ~ np.log(z) + I(x > cut) + rows['gap'] + Q('a b')", data=rows).fit()
        (copy.copy(results) if way == "copy" else results).save(tmp_path / "fit")
        loaded = sm.load(tmp_path / "fit")
        assert isinstance(loaded, results.__class__) and isinstance(loaded.model, sm.OLS | sm.MixedLM)
        return loaded.model.exog_li[3] if way == "mixed" else loaded.model.pinv_wexog

    close(*both(script))
    assert b"confidential" not in (tmp_path / "fit").read_bytes() and fell_back()


def test_a_pickle_has_no_rows_once_they_are_removed(on, data, tmp_path):
    results = smf.ols("y ~ x", data).fit()
    summary = pickle.dumps(results.summary())
    results.save(tmp_path / "fit", remove_data=True)
    for pickled in (summary, (tmp_path / "fit").read_bytes()):
        assert data.x.to_numpy()[:2].tobytes() not in pickled


def test_a_worker_without_the_switch_can_use_results(on, data):
    results = smf.ols("y ~ x + g", data).fit()
    worker = """import pickle, sys, statsmodels.api as sm
results = pickle.load(sys.stdin.buffer)
assert isinstance(results, sm.regression.linear_model.RegressionResultsWrapper)
print(sm.stats.anova_lm(results).F["x"])"""
    done = subprocess.run([sys.executable, "-c", worker], input=pickle.dumps(results), capture_output=True)
    assert done.returncode == 0, done.stderr
    close(float(done.stdout), sm.stats.anova_lm(results).F["x"])


def test_statsmodels_filters_catch_linmods_warnings(on):
    from statsmodels.tools.sm_exceptions import PerfectSeparationWarning

    with pytest.warns(PerfectSeparationWarning):
        sm.Logit([0, 0, 1, 1], sm.add_constant([1, 2, 3, 4])).fit(disp=0)


SCRIPT = """
import sys, helper
import statsmodels.formula.api as smf
results = smf.ols("y ~ x + z", {"y": [1, 3, 2, 5], "x": [1, 2, 3, 4], "z": [2, 4, 6, 8]}).fit()
print(__name__, sys.argv[1:], round(results.rsquared, 4))
try:
    import statsmodels.api as sm
    print(sm.datasets.longley.load().data.shape)
except AttributeError as error:
    print(error)
sys.exit(3)
"""
HIDDEN = """import sys, runpy
sys.modules["statsmodels"] = None
runpy.run_module("linmod.statsmodels", run_name="__main__")
"""


@pytest.mark.parametrize("installed", [True, False])
def test_the_command_runs_a_script_as_python_would(tmp_path, installed):
    (tmp_path / "helper.py").write_text("")
    (tmp_path / "script.py").write_text(SCRIPT)
    start = ["-m", "linmod.statsmodels"] if installed else ["-c", HIDDEN]
    command = [sys.executable, *start, "--report", str(tmp_path / "script.py"), "--report", "a"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 3, done.stderr
    assert "__main__ ['--report', 'a'] 0.6914" in done.stdout
    assert ("(16, 7)" if installed else "pip install statsmodels") in done.stdout
    assert "script.py:4: RankWarning" in done.stderr
    assert ("1  OLS.fit" if installed else "everything ran on linmod") in done.stderr


FAILING = """import atexit, os, pickle, sys, statsmodels
class Own: pass
atexit.register(lambda: print(bool(pickle.dumps(Own())), os.path.isabs(__file__), statsmodels.__version__))
raise KeyError(sys.argv[1])
"""


@pytest.mark.parametrize("name", [["tool/__main__.py"], ["tool"], ["-m", "tool"]])
def test_a_script_is_main_to_the_end_and_its_error_is_its_own(tmp_path, name):
    (tmp_path / "tool").mkdir()
    (tmp_path / "tool" / "__main__.py").write_text(FAILING)
    command = [sys.executable, "-c", HIDDEN, *name, "why"]
    done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    assert (done.returncode, done.stdout) == (1, "True True 0.15.0+linmod\n"), done.stderr
    assert done.stderr.count("File ") == 1 and done.stderr.endswith("KeyError: 'why'\n")


def test_the_notebook_extension(data):
    shell = pytest.importorskip("IPython").InteractiveShell()
    shell.run_line_magic("load_ext", "linmod.statsmodels")
    shown = shell.display_formatter.format(smf.ols("y ~ x", data).fit().summary())[0]
    shell.run_line_magic("unload_ext", "linmod.statsmodels")
    assert "<table" in shown["text/html"] and not fell_back()
    assert type(smf.ols("y ~ x", data)) is sm.OLS


# Other packages.


def test_stargazer(data):
    table = pytest.importorskip("stargazer.stargazer").Stargazer

    def script():
        fits = [smf.ols("y ~ x + g", data).fit(), smf.logit("b ~ x", data).fit(disp=0)]
        fits += [smf.rlm("y ~ x", data).fit(), smf.quantreg("y ~ x", data).fit(p_tol=1e-12, max_iter=5000)]
        return table(fits).render_latex()

    theirs, ours = both(script)
    assert ours == theirs and not fell_back()


@pytest.mark.parametrize("kind", ["ols", "logit", "poisson", "arrays"])
def test_marginaleffects(data, kind):
    effects = pytest.importorskip("marginaleffects")
    # Whole numbers, since marginaleffects 0.6 cannot read a column of floats under Polars 2.
    frame = (data[["b", "x", "z"]] * [1, 5, 2]).astype(int).reset_index(drop=True)

    def script():
        if kind == "arrays":
            fit = effects.fit_statsmodels(
                "b ~ x * z", pytest.importorskip("polars").from_pandas(frame), sm.OLS
            )
        else:
            fit = getattr(smf, kind)("b ~ x * z", frame).fit(disp=0)
        return effects.avg_slopes(fit).select("estimate", "std_error").to_numpy()

    theirs, ours = both(script)
    close(ours[:, 0], theirs[:, 0], rtol=1e-6)
    close(ours[:, 1], theirs[:, 1], rtol=1e-2)  # its differences of differences keep three digits
    assert any(call.endswith(".fit") for call in tally.ON_LINMOD)
    assert not [call for call in fell_back() if "Results" in call]


@pytest.mark.parametrize("option", ["lowess", "robust", "logistic"])
def test_seaborn(data, option):
    seaborn, figure = pytest.importorskip("seaborn"), pytest.importorskip("matplotlib.figure").Figure

    def script():
        y = "b" if option == "logistic" else "y"
        ax = seaborn.regplot(data, x="x", y=y, n_boot=10, seed=1, ax=figure().subplots(), **{option: True})
        return np.vstack(
            [ax.lines[0].get_xydata(), *(one.get_paths()[0].vertices for one in ax.collections[1:])]
        )

    close(*both(script), rtol=1e-5)
    assert tally.ON_LINMOD and not fell_back()


@pytest.mark.parametrize("line", ["ols", "lowess"])
def test_plotly(data, line):
    express = pytest.importorskip("plotly.express")
    close(*both(lambda: express.scatter(data, x="gap", y="y", trendline=line).data[1].y))
    assert tally.ON_LINMOD and not fell_back()


def test_pingouin(data):
    pingouin = pytest.importorskip("pingouin")

    def script():
        tables = [pingouin.anova(data, "y", ["g", "h", "k"], ss_type=kind) for kind in (1, 2, 3)]
        return pd.concat([*tables, pingouin.ancova(data, "y", "g", "x")])

    pd.testing.assert_frame_equal(*both(script))
    assert tally.ON_LINMOD["anova_lm"] == 4 and not fell_back()
