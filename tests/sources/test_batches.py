"""A fit on lazy data equals the fit in memory, or is refused by name."""

import io
import pickle

import numpy as np
import pandas as pd
import pytest

import linmod
from linmod import LinmodError, glm, lm


def assert_same(batched, whole, new):
    assert batched.formula == whole.formula
    assert batched.observations.n_missing == whole.observations.n_missing
    pd.testing.assert_frame_equal(batched.tidy(), whole.tidy(), rtol=1e-7, atol=0)
    statistics = [fit.glance().drop(columns="iterations", errors="ignore") for fit in (batched, whole)]
    pd.testing.assert_frame_equal(*statistics, rtol=1e-7, atol=0)
    np.testing.assert_allclose(*(fit.predict(new, se=True) for fit in (batched, whole)), rtol=1e-7)


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ . - unused - outcome", {}),
        (
            "y ~ g + factor(k) + z:g",
            {"weights": "w", "offset": "log(z)", "subset": "z > 1.2", "contrasts": "sum"},
        ),
        ("scale(y) ~ poly(x, 3) + I(scale(z - mean(x))^2) + cut(z, 3)", {}),
        ("y ~ relevel(g, 't') + as.numeric(factor(k)) + ns(x, knots = 5) + interaction(outcome, z > 2)", {}),
        ("y ~ f(x, at) + ifelse(x > 7, 'high', 'low')", {"env": {"f": np.vectorize(max), "at": 4.5}}),
    ],
)
def test_linear_fit_equals_the_one_in_memory(lazy, data, formula, options):
    assert_same(lm(formula, lazy(data), **options), lm(formula, data, **options), data[:9])


@pytest.mark.parametrize(
    ("formula", "family"),
    [
        ("count ~ g + x + offset(log(z))", "poisson"),
        ("outcome ~ g + scale(x)", "binomial"),
        ("cbind(count, w) ~ z", "quasibinomial"),
        ("count ~ z", "negative_binomial"),
    ],
)
def test_glm_equals_the_one_in_memory(lazy, data, formula, family):
    assert_same(glm(formula, lazy(data), family), glm(formula, data, family), data[:9])


def test_an_aliased_and_ill_conditioned_design_is_handled_alike(lazy, data):
    data, formula = data.assign(t=data.x + 2000), "y ~ t + I(t^2) + z + I(2 * z)"
    with pytest.warns(linmod.RankWarning):
        np.testing.assert_allclose(lm(formula, lazy(data)).coef, lm(formula, data).coef, rtol=1e-7)


def test_categories_keep_their_order(lazy, data):
    data = data.assign(g=pd.Categorical(data.g, ["t", "unused", "m", "early", "a"]))
    source = lazy(data)
    whole = source.collect() if hasattr(source, "collect") else data
    assert lm("y ~ g", source).spec.names == lm("y ~ g", whole).spec.names


def test_python_objects_are_typed_by_all_partitions(partitioned, data):
    dask = pytest.importorskip("dask")
    data = data.astype({"g": object, "z": object})
    with dask.config.set({"dataframe.convert-string": False}):
        assert_same(lm("y ~ g + z", partitioned(data)), lm("y ~ g + z", data), data[:9])


def test_refits_read_the_data_again(lazy, data):
    batched, whole = (glm("count ~ z + outcome", source, "poisson") for source in (lazy(data), data))
    assert_same(batched.update(". ~ . + x"), whole.update(". ~ . + x"), data[:9])
    pd.testing.assert_frame_equal(linmod.anova(batched).table, linmod.anova(whole).table, rtol=1e-7)


def test_what_needs_the_rows_says_so(lazy, data):
    fit = lm("y ~ x", lazy(data))
    assert "not held in memory" in str(fit.summary())
    for call in (fit.residuals, fit.influence, fit.predict, lambda: fit.vcov("HC1")):
        with pytest.raises(LinmodError, match="read in batches"):
            call()


def test_a_pickled_fit_holds_no_rows(lazy, data):
    fit = lm("y ~ x + g", lazy(data))
    saved = pickle.dumps(fit)
    assert data.x[1].tobytes() not in saved and len(saved) < 10_000
    pd.testing.assert_series_equal(pickle.loads(saved).predict(data), fit.predict(data))


@pytest.mark.parametrize(
    ("formula", "options", "problem"),
    [
        ("y ~ ns(x, 3)", {}, r"ns\(x, 3\).*knots="),
        ("y ~ I(x - median(x))", {}, "median.*batches"),
        ("y ~ f(x)", {"env": {"f": lambda x: x - x.mean()}}, "depends on the other rows"),
        ("y ~ x", {"weights": np.ones(600)}, "must name a column"),
        ("y ~ x", {"by": "g"}, "by="),
        ("y ~ xx", {}, "did you mean 'x'"),
        ("y ~ log(abs(k - 7))", {}, "infinite in row 570"),
        ("y ~ unused", {}, "unused is missing in 600"),
        ("y ~ x", {"subset": "x > 99"}, "subset keeps none"),
        ("y ~ x", {"weights": "0 * w"}, "every weight is 0"),
    ],
)
def test_refusals_name_their_cause(lazy, data, formula, options, problem):
    with pytest.raises(LinmodError, match=problem):
        lm(formula, lazy(data), **options)


def test_a_response_out_of_range_is_found_in_its_batch(lazy, data):
    data = data.assign(count=data["count"].where(data.index != 433, -2))
    with pytest.raises(LinmodError, match="-2 in row 433"):
        glm("count ~ x", lazy(data), "poisson")


def test_data_that_changes_between_passes_is_refused(partitioned, data):
    rng = np.random.default_rng(0)
    noisy = partitioned(data).map_partitions(lambda part: part.assign(y=rng.random(len(part))), meta=data[:0])
    with pytest.raises(LinmodError, match="not the same"):
        lm("y ~ x", noisy)


def test_only_the_columns_used_are_read(data):
    pl = pytest.importorskip("polars")
    query = pl.from_pandas(data).lazy().with_columns(broken=pl.col("outcome").cast(pl.Float64))
    assert lm("y ~ x", query).nobs == data.y.count()


def test_partition_columns_and_filters_of_a_dataset_apply(data, tmp_path):
    ds = pytest.importorskip("pyarrow.dataset")
    data.to_parquet(tmp_path, partition_cols=["outcome"])
    dataset = ds.dataset(tmp_path, partitioning="hive")
    assert_same(lm("y ~ x + outcome", dataset), lm("y ~ x + outcome", data), data[:9])
    assert_same(lm("y ~ x", dataset.filter(ds.field("z") > 2)), lm("y ~ x", data[data.z > 2]), data[:9])


@pytest.mark.parametrize("terminal", [True, False])
def test_progress_shows_only_on_a_terminal(lazy, data, monkeypatch, terminal):
    pytest.importorskip("tqdm")
    stream = io.StringIO()
    stream.isatty = lambda: terminal
    monkeypatch.setattr("sys.stderr", stream)
    monkeypatch.setattr("linmod.sources.readers.PATIENCE", 0)
    lm("y ~ x", lazy(data))
    assert ("fitting" in stream.getvalue()) == terminal
