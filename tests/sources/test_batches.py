"""A fit on lazy data equals the fit in memory, or is refused by name."""

import datetime
import io
import pickle
import uuid

import numpy as np
import pandas as pd
import pytest

import linmod
from linmod import LinmodError, glm, lm


def assert_same(batched, whole, new):
    assert batched.formula == whole.formula
    assert batched.model.observations.n_missing == whole.model.observations.n_missing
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
    assert lm("y ~ g", source).model.spec.names == lm("y ~ g", whole).model.spec.names


def test_a_level_that_only_rows_of_zero_weight_hold_is_absent(lazy, data):
    data = data.assign(w=data.w.where(data.g != "a", 0))
    fit, without = lm("y ~ x + g", lazy(data), weights="w"), lm("y ~ x + g", data[data.w > 0], weights="w")
    pd.testing.assert_frame_equal(fit.tidy(), without.tidy(), rtol=1e-7, atol=0)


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
    for call in (fit.residuals, fit.influence, fit.predict):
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


def from_reader(read, like):
    """Three partitions. Without a tag, Dask would reuse an earlier frame whose function looks the same."""
    dd, tag = pytest.importorskip("dask.dataframe"), uuid.uuid4().hex
    return dd.from_map(lambda j, _: read(j), range(3), args=[tag], meta=like[:0])


def changeable(data):
    """A Dask frame that reads the returned copy of `data` anew on each pass."""
    held = data.copy()
    return held, from_reader(lambda j: held[200 * j : 200 * j + 200], held)


@pytest.mark.parametrize("column", ["count", "x", "z", "k", "w", "outcome"])
@pytest.mark.parametrize("change", ["one value", "swap"])
def test_a_change_in_any_column_that_the_model_reads_is_refused(data, column, change):
    held, source = changeable(data.assign(k=np.resize([5, 200, 5], 600), w=data.w + 1, x=data.x + 1.7e9))
    fit = glm("count ~ x + outcome + offset(log(z))", source, "poisson", weights="w", subset="k < 100")
    values = held[column].to_numpy(copy=True)
    differs = (values != values[0]) & (held["count"] != held["count"][0])
    other = np.flatnonzero(differs)[-1]
    values[[0, other]] = values[other], values[0 if change == "swap" else other]
    held[column] = values
    for call in (fit.confint, lambda: linmod.drop1(fit), lambda: fit.update(". ~ 1")):
        with pytest.raises(LinmodError, match="not the same"):
            call()


@pytest.mark.parametrize("scale", [1e-170, 1, 1e170])
def test_a_change_is_seen_in_any_units_and_beside_missing_values(data, scale):
    held, source = changeable(data.assign(x=data.x * scale))
    fit = lm("z ~ x + is.na(y)", source)
    held["unused"] = 1.0
    assert fit.update().nobs == len(data)
    held["x"] = held.x.to_numpy()[::-1]
    with pytest.raises(LinmodError, match="not the same"):
        fit.update()


FAR_FROM_ZERO = {
    "integer": lambda a: 10**13 + (100 * a).astype("i8"),
    "identifier": lambda a: 2**60 + (2 * a).astype("i8"),
    "unsigned": lambda a: np.uint64(2**63) + np.abs(2 * a).astype("u8"),
    "seconds": lambda a: 1.7e9 + 0.01 * a,
    "float32": lambda a: (40.7 + 0.002 * a).astype("f4"),
    "huge": lambda a: 1e200 * (1.7e9 + 0.01 * a),
    "datetime": lambda a: pd.to_datetime(17 * 10**17 + (20 * a).astype("i8")).to_numpy(),
}


@pytest.mark.parametrize("kind", FAR_FROM_ZERO)
@pytest.mark.parametrize("change", ["redrawn", "permuted"])
def test_a_change_is_seen_beside_a_large_origin_but_another_order_of_rows_is_not_one(data, kind, change):
    rng = np.random.default_rng(0)
    held, source = changeable(data[["z"]].assign(v=FAR_FROM_ZERO[kind](rng.normal(size=600))))
    fit, order = lm("z ~ I(v - min(v))", source), rng.permutation(600)
    held["z"], held["v"] = held.z.to_numpy()[order], held.v.to_numpy()[order]
    np.testing.assert_allclose(fit.update().coef, fit.coef)
    values = held.v.to_numpy(copy=True)
    values[:200] = (
        values[order[order < 200]] if change == "permuted" else FAR_FROM_ZERO[kind](rng.normal(size=200))
    )
    held["v"] = values
    with pytest.raises(LinmodError, match="not the same"):
        fit.update()


@pytest.mark.parametrize("formula", ["y ~ mean_t", "y ~ mean_s"])
def test_means_of_timestamps_may_be_rounded_otherwise_on_each_pass(formula):
    pl, rng, n = pytest.importorskip("polars"), np.random.default_rng(0), 20_000
    columns = {"g": rng.integers(0, 100, n), "y": rng.normal(size=n), "s": 1.7e9 + rng.random(n)}
    data = pl.DataFrame({**columns, "t": (17 * 10**17 + rng.integers(0, 10**16, n)).astype("M8[ns]")})
    means = {f"mean_{name}": pl.col(name).mean().over("g") for name in "ts"}
    shuffled = data.lazy().map_batches(lambda whole: whole[rng.permutation(n)], projection_pushdown=False)
    expected = lm(formula, data.with_columns(**means)).predict(data.with_columns(**means))
    fit = lm(formula, shuffled.with_columns(**means)).update()
    np.testing.assert_allclose(fit.predict(data.with_columns(**means)), expected, atol=1e-4)


def test_a_rewritten_file_is_refused(lazy, data, tmp_path):
    fit = glm("count ~ z", source := lazy(data), "poisson")
    if hasattr(source, "npartitions"):
        pytest.skip("this frame has no files")
    lazy(data.assign(z=data.z.where(data.index % 5 > 1, data.z + 0.5)))
    with pytest.raises(LinmodError, match="not the same"):
        fit.confint()


@pytest.mark.parametrize("dtype", ["f8", "f4"])
def test_rows_may_come_in_another_order_and_rounded_otherwise(data, dtype):
    dd, rng = pytest.importorskip("dask.dataframe"), np.random.default_rng(0)
    data = data[["y", "x", "outcome"]].assign(x=data.x.astype(dtype), t=data.z * 1e4 + 1.7e9)

    def read(_):
        rounded = {
            name: np.nextafter(data[name], data[name] * rng.choice([0, 2], len(data)).astype(dtype))
            for name in ("y", "x", "t")
        }
        return data.assign(**rounded).sample(frac=1, random_state=rng)

    formula = "y ~ x + scale(t) + outcome"
    fit = lm(formula, dd.from_map(read, [0], meta=data[:0]))
    np.testing.assert_allclose(fit.coef, lm(formula, data).coef, atol=1e-5)


@pytest.mark.parametrize(("shuffled", "extra"), [((0, 1, 2), 0), ((1,), 1)])
def test_reordering_costs_a_pass_only_if_some_batches_stay_as_they_were(data, shuffled, extra):
    rng, data = np.random.default_rng(0), data[["count", "x"]]

    def reads_to_fit(shuffled):
        reads = []

        def read(j):
            reads.append(j)
            part = data[200 * j : 200 * j + 200]
            return part.sample(frac=1, random_state=rng) if j in shuffled else part

        fit = lm("count ~ x", from_reader(read, data))
        np.testing.assert_allclose(fit.coef, lm("count ~ x", data).coef)
        return reads.count(0)

    assert reads_to_fit(shuffled) == reads_to_fit(()) + extra


def counted_query(data, change=lambda frame: frame):
    """A Polars query, and a list that gains an entry each time that it is run."""
    pl, reads = pytest.importorskip("polars"), []

    def read(frame):
        reads.append(frame.height)
        return change(frame)

    return pl.from_pandas(data).lazy().map_batches(read, projection_pushdown=False), reads


@pytest.mark.parametrize(
    ("formula", "passes"), [("count ~ z + g", 1), ("count ~ scale(z) + g", 3)], ids=["plain", "learning"]
)
def test_batches_that_fit_in_memory_are_not_read_again_and_give_the_same_bits(
    data, monkeypatch, formula, passes
):
    monkeypatch.setattr("linmod.data.batches.BATCH_ROWS", 50)
    query, reads = counted_query(data)
    kept = glm(formula, query, "poisson", weights="w")
    assert len(reads) == passes
    monkeypatch.setattr("linmod.design.lazy.kept.MOST_BYTES", 5000)  # room for some batches, but not all
    streamed = glm(formula, query, "poisson", weights="w")
    assert len(reads) > 2 * passes + 2
    assert kept.tidy().equals(streamed.tidy())


def test_a_finished_fit_keeps_no_batches(data):
    query, reads = counted_query(data)
    fit = lm("y ~ x", query)
    fit.vcov("HC1")
    fit.vcov("HC3")
    assert len(reads) == 3


def test_a_query_that_changes_is_refused_whenever_it_is_read_twice(data):
    query, _ = counted_query(data, lambda frame: frame.sample(300))
    with pytest.raises(LinmodError, match="not the same"):
        lm("z ~ scale(x)", query)
    fit = lm("z ~ x", query)
    with pytest.raises(LinmodError, match="not the same"):
        fit.vcov("HC1")


def test_a_query_of_group_means_fits():
    pl, rng = pytest.importorskip("polars"), np.random.default_rng(0)
    rows = pl.DataFrame({"id": rng.integers(0, 500, 400_000), "x": rng.normal(size=400_000)})
    query = rows.lazy().with_columns(y=pl.col("x").exp()).group_by("id").agg(pl.col("x", "y").mean())
    np.testing.assert_allclose(lm("y ~ x", query).coef, lm("y ~ x", query.collect()).coef, rtol=1e-9)


def own_categories(frame, columns, library, ordered=False):
    """Three batches, each with only the categories that it holds."""
    parts = [
        part.assign(**{name: pd.Categorical(part[name], ordered=ordered) for name in columns})
        for part in (frame[:200], frame[200:400], frame[400:])
    ]
    if library == "dask":
        return pytest.importorskip("dask.dataframe").from_map(lambda j: parts[j], range(3))
    pa, ds = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.dataset")
    tables = [pa.Table.from_pandas(part, preserve_index=False) for part in parts]
    if library == "arrow":
        return ds.dataset(tables)
    pl = pytest.importorskip("polars")
    return pl.concat([pl.from_arrow(table).lazy() for table in tables])


@pytest.mark.parametrize("library", ["dask", "arrow", "polars"])
@pytest.mark.parametrize(
    "formula", ["outcome ~ x + g", "I(z > 2) ~ relevel(g, 'm') + as.numeric(outcome) + factor(k)"]
)
def test_categories_that_differ_between_batches_are_sorted(data, library, formula):
    data = data.dropna(subset="g").sort_values(["outcome", "k"], ascending=False)
    columns = ["outcome", "g"] + ["k"] * (library != "polars")
    whole = data.astype(dict.fromkeys(columns, "category"))
    fits = (glm(formula, source, "binomial") for source in (own_categories(data, columns, library), whole))
    assert_same(*fits, whole[:9])


def test_unknown_categories_of_a_csv_file_are_sorted_as_by_pandas(data, tmp_path):
    dd, path = pytest.importorskip("dask.dataframe"), tmp_path / "data.csv"
    data.sort_values(["outcome", "k"], ascending=False)[["outcome", "k", "x"]].to_csv(path, index=False)
    types = dict.fromkeys(["outcome", "k"], "category")
    sources = dd.read_csv(path, dtype=types, blocksize=3000), pd.read_csv(path, dtype=types)
    for formula in ("outcome ~ x + k", "I(outcome == 'yes') ~ x + relevel(k, '5')"):
        assert_same(*(glm(formula, source, "binomial") for source in sources), sources[1][:9])


@pytest.mark.parametrize("library", ["dask", "arrow"])
def test_ordered_categories_that_differ_between_batches_are_refused(data, library):
    with pytest.raises(LinmodError, match="'g' is an ordered category"):
        lm("y ~ g", own_categories(data, ["g"], library, ordered=True))


@pytest.mark.parametrize("values", [[datetime.time(9), datetime.time(17, 30)], [b"a", b"\xff"]])
def test_times_of_day_and_bytes_are_read_as_in_memory(lazy, data, values):
    if hasattr(lazy(data), "npartitions"):
        pytest.skip("Dask turns Python objects into text itself")
    data = data.assign(shift=values * 300)
    assert_same(lm("y ~ x + shift", lazy(data)), lm("y ~ x + shift", data), data[:9])


@pytest.mark.parametrize("name", ["^x$", "^.*$", "*"])
def test_a_columns_name_is_never_a_pattern(data, name):
    pl = pytest.importorskip("polars")
    frame = pl.DataFrame({"y": data.y.to_numpy(), "x": data.x.to_numpy(), name: data.z.to_numpy()})
    np.testing.assert_allclose(lm(f"y ~ `{name}`", frame.lazy()).coef, lm("y ~ z", data).coef)


def test_polars_that_hides_read_errors_is_refused(data, monkeypatch):
    pl = pytest.importorskip("polars")
    monkeypatch.setattr(pl, "__version__", "1.36.1")
    with pytest.raises(LinmodError, match=r"needs Polars 1\.37 or later"):
        lm("y ~ x", pl.from_pandas(data[["y", "x"]]).lazy())


def test_a_truncated_file_is_never_fitted_in_part(data, tmp_path):
    pl = pytest.importorskip("polars")
    for j in range(3):
        data.to_parquet(last := tmp_path / f"{j}.parquet")
    last.write_bytes(last.read_bytes()[:-500])
    with pytest.raises(pl.exceptions.PolarsError):
        lm("y ~ x", pl.scan_parquet(tmp_path))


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
    monkeypatch.setattr("linmod.data.batches.PATIENCE", 0)
    lm("y ~ scale(x)", lazy(data))
    assert ("fitting" in stream.getvalue()) == terminal
