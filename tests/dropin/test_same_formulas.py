"""Formulas give patsy's columns, in its order and under its names."""

import numpy as np
import pandas as pd
import pytest

FORMULAS = [
    "x + z:x + g + h:g + x:h + h",
    "0 + x:g + z + h:g",
    "g:h",
    "g:h:C(k) + x",
    "x:g + g - 1 + 1",
    "g / x - 1",
    "(x + z + g) ** 2",
    "(x + z + w + h) ** 3 - x:z",
    "C(level) + C(f) + flag",
    "C(flag) * x + I(x > 0) + (w < 1)",
    "I((x > 0) & (z > 2)) + I(g == 'lo')",
    "grade + x",
    "C(grade) + C(k, Poly)",
    "C(grade, Poly)",
    "C(g, Treatment('mid')) + C(k, Treatment(reference=2)) + C(h, Treatment(1))",
    'C(g,Treatment( "top" )):x',
    "C(g, Sum) * C(h, Helmert) + C(k, Diff):x",
    "C(g, Sum('lo')) + C(k, Sum(omit=2))",
    *(f"0 + C(g, {name}) + x" for name in ("Sum", "Helmert", "Poly", "Diff", "Treatment")),
    "C(g, Sum):C(h, Sum)",
    "C(g, levels=['mid', 'lo', 'top'])",
    "C(np.round(z)) + C(f // 2)",
    "Q('a b') + Q(\"g\")",
    "np.log(z) + np.power(z, 2) + np.exp(-x) + np.sqrt(w) + abs(x) + pow(w, 3)",
    "I(x**2) + I(-x**3/3) + I(z*(x-1)) + I(f%2) + I(1e-3*big) + I(x*-1)",
    "center(x) + standardize(z) + scale(w)",
    "bs(x, df=5) + bs(z, knots=[2, 3], degree=2):h",
    "np.where(x > 0, z, 0) + np.maximum(x, 0) + np.logaddexp(x, w)",
    "1",
]


def columns(lib, formula, data):
    results = lib.smf.ols(formula, data).fit()
    slices = results.model.data.model_spec.term_name_slices
    return results.model.data.orig_exog, dict(slices), results.params, results.predict(data.iloc[5:40:3])


@pytest.mark.parametrize("right", FORMULAS)
def test_names_order_and_values(same, data, right):
    same(lambda lib: columns(lib, f"y ~ {right}", data))


def test_random_products_of_factors_and_numbers(same, data):
    random = np.random.default_rng(0)
    pool = ["x", "z", "g", "h", "flag", "C(k, Sum)"]
    for _ in range(60):
        terms = [
            random.choice([":", "*", ":"]).join(random.choice(pool, random.integers(1, 4), replace=False))
            for _ in range(random.integers(1, 5))
        ]
        formula = "y ~ " + " + ".join(terms) + random.choice(["", " - 1"])
        same(lambda lib, formula=formula: lib.smf.ols(formula, data).data.orig_exog)


def spread(column):
    return (column - column.mean()) / column.std()


def test_the_callers_variables_and_functions(same, data):
    def script(lib):
        from numpy import log  # noqa: F401
        from scipy import special, stats  # noqa: F401

        df, cut, base, knots, extra = data, 2.5, "mid", [0.0, 0.5], np.cos(np.arange(len(data)))  # noqa: F841
        x = [1, 2, 3]  # noqa: F841 (the column comes first)
        formulas = [
            "y ~ I(z > cut) + C(g, Treatment(base)) + bs(x, knots=knots) + extra",
            "y ~ spread(x) + log(z) + special.expit(x) + stats.zscore(w)",
            "df.y ~ df.x + C(df.k)",
            "y ~ I(x - x.mean()) + I(z / z.std())",
        ]
        fits = []
        for formula in formulas:
            offered = {"eval_env": 1} if "spread" in formula else {}
            fits.append(lib.smf.ols(formula, data, **offered).fit())
        return [(fit.params, fit.model.endog_names) for fit in fits]

    same(script)


def test_names_from_a_callers_caller(same, data):
    def fit(lib):
        return lib.smf.ols("y ~ I(x * factor)", data, eval_env=2).fit().params

    def script(lib):
        factor = 3  # noqa: F841
        return fit(lib)

    same(script)


def test_intervals_and_dates_as_levels(same, data):
    data = data.assign(band=pd.cut(data.z, 3), day=pd.to_datetime(data.k, unit="D"))
    same(lambda lib: columns(lib, "y ~ band + C(day)", data))


def test_a_named_series_is_a_column_of_new_data(same, data):
    same(lambda lib: lib.smf.ols("y ~ np.log(z)", data).fit().predict(data.z[:5]))


def test_polars_frames(same, data):
    polars = pytest.importorskip("polars")
    frame = polars.DataFrame({name: data[name].tolist() for name in ("y", "x", "g", "level")})

    def script(lib):
        models = lib.smf.ols("y ~ g + C(level)", frame), lib.sm.OLS(frame["y"], frame["x", "level"])
        return [model.fit().params for model in models]

    same(script)


def test_categories_of_numbers_and_missing_new_values(same, data):
    data = data.assign(k=pd.Categorical(data.level), g=data.g.where(data.z > 1.3))

    def script(lib):
        results = lib.smf.ols("y ~ k + g + gap", data).fit()
        return results.params, results.predict(data), results.predict({"k": [1.0], "g": ["lo"], "gap": [2]})

    same(script)
