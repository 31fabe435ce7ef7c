"""Turns of phrase from tutorials and notebooks give the same results under both imports."""

import pandas as pd
import pytest


@pytest.mark.parametrize(
    "right", ["I(flag * up)", "0 + I((x > 0) * (z > 2))", "I(flag * up * x) + I(flag * k)"]
)
def test_a_product_of_booleans_is_boolean(same, data, right):
    data = data.assign(up=data.x > 0)

    def script(lib):
        results = lib.smf.ols(f"y ~ {right}", data).fit()
        return results.params, results.predict(data[:5])

    same(script)


@pytest.mark.parametrize("model", ["ols", "glm", "logit"])
def test_get_prediction_has_nan_for_incomplete_rows(same, data, model):
    new = data.assign(g=data.g.where(data.z < 4))

    def script(lib):
        found = getattr(lib.smf, model)("b ~ gap + g", data).fit().get_prediction(new)
        table = found.summary_frame()
        if "linmod" in lib.sm.__name__:
            assert table.index.equals(new.index)
            assert len(found.predicted) == len(found.conf_int()) == len(new)
        return table.reindex(new.index)

    same(script, rtol=1e-6)


@pytest.mark.parametrize(
    ("response", "level"),
    [("yes", "False"), ("word", "Won"), ("I(b > 0)", "False"), ("C(share)", "0.0"), ("listed", "v")],
)
def test_a_glm_models_the_first_level_of_a_categorical_response(same, data, response, level):
    data = data.assign(yes=data.b == 1, word=data.b.map({0: "lost", 1: "Won"}), share=data.b * 1.0)
    data["listed"] = pd.Categorical(data.h, ["v", "u"])

    def script(lib):
        model = lib.smf.glm(f"{response} ~ gap", data, family=lib.sm.families.Binomial())
        results = model.fit(tol=1e-13)
        found = results.params, results.llf, results.llnull, results.resid_response, results.predict(data[:5])
        return found, model.endog, model.endog_names, model.data.orig_endog

    with pytest.warns(UserWarning, match=f"chance that .* is {level}, not"):
        same(script, 1e-7)


def test_a_fixed_scale_standardises_the_residuals(same, data):
    options = {"cov_type": "fixed scale", "cov_kwds": {"scale": 5.0}}
    same(lambda lib: lib.smf.wls("y ~ x", data, weights=data.w).fit(**options).resid_pearson)


@pytest.mark.parametrize("model", ["OLS", "GLM", "Poisson"])
def test_an_edit_to_an_array_of_params_reaches_predictions(same, data, model):
    def script(lib):
        exog = lib.sm.add_constant(data[["x", "z"]].to_numpy(), prepend=False)
        results = getattr(lib.sm, model)(data.c.to_numpy(), exog).fit()
        results.params[1] = 0
        return (
            results.predict(),
            results.predict(exog[:3]),
            results.t_test([1, 1, 0]).effect,
        )

    same(script, 1e-7)


def test_use_t_and_names_can_be_set(same, data):
    def script(lib):
        model = lib.smf.ols("y ~ x", data[:12])
        model.data.xnames, model.data.ynames = ["a", "b"], "outcome"
        results = model.fit()
        getattr(results, "_results", results).use_t = False
        return results.pvalues, results.conf_int(), model.endog_names

    same(script)


def test_influence_made_directly_has_labels(same, data):
    names = """resid resid_studentized_internal resid_studentized_external cooks_distance dffits
        dffits_internal resid_press influence hat_matrix_diag resid_std cov_ratio dfbetas ess_press"""

    def script(lib):
        influence = lib.influence.OLSInfluence(lib.smf.ols("y ~ gap", data).fit())
        return {name: getattr(influence, name) for name in names.split()}, influence.summary_frame()

    same(script)


def test_cells_of_a_summary(same, data):
    def script(lib):
        table = lib.smf.ols("y ~ x", data).fit().summary().tables[1]
        tukey = lib.multicomp.pairwise_tukeyhsd(data.y, data.g).summary()
        return (
            float(table[1][1].data),
            [row[0].data for row in table[1:]],
            [cell.data for cell in tukey[1]],
            pd.DataFrame(tukey).map(str).iloc[:, :2],
        )

    same(script)


def test_two_clusterings_as_a_list(same, data):
    options = {"cov_type": "cluster", "cov_kwds": {"groups": [data.firm, data.year]}, "use_t": True}
    same(lambda lib: lib.smf.ols("y ~ x", data).fit(**options).bse)


def test_discrete_models_take_categories_of_numbers_and_keep_their_offsets(same, data):
    def script(lib):
        exog = lib.sm.add_constant(data.x)
        counts = lib.sm.Poisson(data.c, exog, offset=data.x, exposure=data.w)
        logit = lib.sm.Logit(data.b.astype("category"), exog, check_rank=False).fit(disp=0)
        return logit.params, list(counts.offset), list(counts.exposure)

    same(script, rtol=1e-7)


def test_the_deviance_of_held_out_rows(same, data):
    def script(lib):
        names = ["Gaussian", "Binomial", "Poisson", "Gamma", "InverseGaussian"]
        families = [getattr(lib.sm.families, name)() for name in names]
        families.append(lib.sm.families.NegativeBinomial(alpha=1.0))
        families.append(lib.sm.families.Tweedie(var_power=1.5))
        return [family.deviance(data.w / 3, data.z / 6, data.pos, data.f, 2.0) for family in families]

    same(script)


@pytest.mark.parametrize("cov_type", ["nonrobust", "HC1"])
def test_prediction_intervals_from_the_sandbox(same, data, cov_type):
    def script(lib):
        exog, bands = lib.sm.add_constant(data[["x", "z"]]), lib.predstd.wls_prediction_std
        results = lib.sm.WLS(data.y, exog, data.w).fit(cov_type=cov_type)
        return bands(results), bands(results, exog[:3], data.w.to_numpy()[:3], alpha=0.1)

    same(script)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"idx": 1, "alternative": "decreasing"},
        {"split": 0.4, "drop": 0.2},
        {"split": 50, "alternative": "two-sided"},
    ],
)
def test_goldfeld_quandt(same, data, options):
    same(lambda lib: lib.sm.stats.het_goldfeldquandt(data.y, lib.sm.add_constant(data.z), **options))


def test_small_helpers(same, data):
    def script(lib):
        measures = [getattr(lib.measures, name)(data.y, data.z[::-1]) for name in ("mse", "rmse", "meanabs")]
        return (
            measures,
            lib.compat.lzip("ab", [1, 2]),
            issubclass(lib.exceptions.PerfectSeparationError, Exception),
        )

    same(script)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"stars": True, "float_format": "%0.2f", "model_names": ["(1)", "(2)", "a longer name"]},
        {"regressor_order": ["z", "x", "absent"], "include_r2": False},
        {"regressor_order": ["x"], "drop_omitted": True},
        {"info_dict": {"N": lambda fit: f"{fit.nobs:.0f}", "Objective": lambda fit: fit.mle_retvals["fopt"]}},
    ],
)
def test_fits_side_by_side(same, data, options):
    def script(lib):
        fits = [
            lib.smf.ols("y ~ x", data).fit(),
            lib.smf.ols("y ~ z + x + g", data).fit(cov_type="HC1"),
            lib.smf.logit("b ~ x + w", data).fit(disp=0),
        ]
        report = lib.summary2.summary_col(fits, **options)
        plain = str(report)
        report.add_title("Table 2")
        report.add_text("A note.")
        return plain, str(report), report.tables[0], str(lib.summary2.summary_col(fits[2]))

    same(script)
