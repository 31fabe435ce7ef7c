"""Saved and pickled models: the same results, no data, and clear refusals."""

import datetime
import hashlib
import json
import math
import os
import pickle
import re
import shutil
import subprocess
import sys
from decimal import Decimal

import joblib
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal
from support import ROOT, B, fixture

import linmod
from linmod import GroupedFit, LinmodError, families, glm, glm_fit, lm, lm_fit, load

pytestmark = pytest.mark.filterwarnings("ignore::linmod.LinmodWarning")

R = fixture("groups")
DATA = pd.DataFrame(R["data"]).assign(unused=lambda data: [f"private-{j}" for j in data.index])
X = np.column_stack([np.ones(len(DATA)), DATA.e, DATA.misses])
# Beside two sound groups: one with no usable rows, one without the reference level, and one of two rows.
UNEVEN = pd.concat(
    [
        DATA,
        DATA.head(5).assign(site="empty", x=np.nan),
        DATA[DATA.g != "a"].assign(site="no a"),
        DATA.head(2).assign(site="tiny"),
    ],
    ignore_index=True,
)
MODELS = {
    "lm": lambda: lm("y ~ x + g", DATA, weights="w"),
    "transforms": lambda: lm(
        "log(size) ~ poly(x, 2) * C(g, sum) + bs(e, df = 4) + I(misses - mean(misses) * k)",
        DATA,
        env={"k": 0.3},
    ),
    "aliased": lambda: lm("y ~ x + I(2 * x) + site:g", DATA),
    "tiny": lambda: lm("y ~ x + g", DATA[3:11]),
    "perfect": lambda: lm("I(2 * e) ~ e", DATA),
    "empty": lambda: lm("y ~ 0 + offset(e)", DATA),
    "far": lambda: lm("I(y * 1e150) ~ I(x + 1.7e9) + I(e * 1e-150)", DATA),
    "arrays": lambda: lm_fit(X, DATA.y.to_numpy()),
    "glm_arrays": lambda: glm_fit(X, DATA["count"].to_numpy(), "quasipoisson"),
    "poisson": lambda: glm("count ~ x + g", DATA, "poisson", offset="log(e)"),
    "theta": lambda: glm("count ~ x + g", DATA, "negative_binomial"),
    "given_theta": lambda: glm("count ~ x", DATA, families.NegativeBinomial(2)),
    "tweedie": lambda: glm("count ~ x", DATA, families.Tweedie(1.5, link=0.25)),
    "separated": lambda: glm("I(y > 0 | g == 'c') ~ x + g", DATA, "binomial"),
    "firth": lambda: glm("I(y > 0 | g == 'c') ~ x + g", DATA, "binomial", firth=True),
    "lazy": lambda: glm("count ~ x + g", pl.from_pandas(DATA).lazy(), "poisson"),
    "grouped": lambda: lm("y ~ x + g", UNEVEN, by="site"),
    "grouped_glm": lambda: glm("count ~ x + g", UNEVEN, "negative_binomial", by=["site", "year"]),
    "member": lambda: lm("y ~ x + g", UNEVEN, by="site")["no a"],
    "empty_member": lambda: glm("count ~ x", UNEVEN, "poisson", by="site")["empty"],
}


def results(model, **options):
    """What must not change by a bit: tables, and text."""
    grouped = isinstance(model, GroupedFit)
    new = UNEVEN if grouped else DATA if model.model.spec.matrix_columns is None else X
    gaussian = model.family.name == "gaussian"
    tables = [
        model.tidy(conf_int=True, method="wald"),
        model.glance(),
        pd.DataFrame(model.predict(new)),
        model.predict(new, interval="prediction" if gaussian else "confidence", se=True, **options),
    ]
    fits = model.values() if grouped else [model]
    tables += [pd.DataFrame(fit.vcov()) for fit in fits]
    return tables, [repr(model), *(str(fit.summary()) for fit in fits)]


def assert_same(found, expected):
    for table, other in zip(found[0], expected[0], strict=True):
        assert_frame_equal(table, other, check_exact=True)
    assert found[1] == expected[1]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.json"


def again(model, path, **options):
    model.save(path)
    return load(path, **options)


def resealed(path, change):
    """Edit the file, and give it the checksum that the documented rule asks for."""
    document = json.loads(path.read_text())
    del document["sha256"]
    change(document)
    digest = hashlib.sha256(json.dumps(document, sort_keys=True, separators=(",", ":")).encode())
    path.write_text(json.dumps({**document, "sha256": digest.hexdigest()}))
    return path


@pytest.mark.parametrize("name", MODELS)
def test_a_loaded_model_reports_and_predicts_bit_for_bit(name, path):
    model = MODELS[name]()
    loaded = again(model, path)
    assert_same(results(loaded), results(model))
    text = path.read_text()
    first = json.loads(text, parse_constant=pytest.fail)
    loaded.save(path)
    assert json.loads(path.read_text()) | {"sha256": 0} == first | {"sha256": 0} and "private" not in text


def test_a_loaded_linear_model_still_has_its_anova_tables(path):
    fit = lm("y ~ x + g * site", DATA)
    loaded = again(fit, path)
    for type in (1, 2, 3):
        assert str(linmod.anova(loaded, type=type)) == str(linmod.anova(fit, type=type))
    assert_frame_equal(linmod.vif(loaded), linmod.vif(fit))


@pytest.mark.parametrize(
    "use",
    [
        lambda fit: fit.fitted,
        lambda fit: fit.residuals(),
        lambda fit: fit.predict(),
        lambda fit: fit.tidy(vcov="HC1"),
        lambda fit: fit.tidy(conf_int=True),
        lambda fit: (fit["north"] if isinstance(fit, GroupedFit) else fit).influence(),
        lambda fit: (fit["north"] if isinstance(fit, GroupedFit) else fit).update(". ~ 1"),
    ],
)
@pytest.mark.parametrize("by", [None, "site"])
def test_what_needs_the_data_says_so(use, by, path):
    with pytest.raises(LinmodError, match="needs the data's rows, but this model was loaded from a file"):
        use(again(glm("count ~ x", DATA, "poisson", by=by), path))


def test_the_file_holds_no_row_and_does_not_grow_with_them(path):
    data = pd.DataFrame(np.random.default_rng(0).normal(size=(5000, 2)), columns=["x", "y"])
    data["name"] = [f"person{j}" for j in data.index]
    fit = lm("y ~ x", data, subset="name != 'person1' & !(name %in% out)", env={"out": ["person7"]})
    fit.save(path)
    text = path.read_text()
    assert len(text) < 2000 and "person" not in text
    assert not any(repr(value)[:12] in text for value in data[["x", "y"]].to_numpy().ravel().tolist())


@pytest.mark.parametrize(
    "index", [pd.Index([f"person{j}" for j in range(8)]), pd.Index(range(9871, 9879), name="id")]
)
def test_a_tiny_fit_numbers_its_residuals_rather_than_keep_their_labels(index, path):
    loaded = again(lm("y ~ x + z", B.set_axis(index)), path)
    assert str(loaded.summary()) == str(lm("y ~ x + z", B).summary())
    assert str(index[0]) not in path.read_text()


def test_a_function_from_env_must_be_supplied_again(path):
    env = {"halve": lambda x: x / 2, "outcome": np.log}
    fit = lm("outcome(y) ~ halve(x)", B, env=env)
    with pytest.raises(LinmodError, match=r"calls 'halve'.*load\(path, env=\{'halve'"):
        again(fit, path)
    assert_array_equal(load(path, env={"halve": env["halve"]}).predict(B), fit.predict(B))


@pytest.mark.parametrize(
    "keys",
    [
        np.array([3, 1], dtype="int32"),
        pd.array([2**60, 1], dtype="Int64"),
        [0.1, np.inf],
        [True, False],
        ["вес", '"\\'],
        pd.Categorical(["z", "a"], ["z", "a"], ordered=True),
        pd.cut([1, 9], [0, 5, np.inf]),
        pd.to_datetime(["2020-01-01 00:00:00.000000001", "2020-07-01 00:00:00.0"]).tz_localize(
            "Europe/Paris"
        ),
        pd.period_range("2020-01", periods=2, freq="M"),
        pd.to_timedelta([1, 2], unit="h"),
        [datetime.date(2020, 1, 1), datetime.date(2021, 1, 1)],
        [datetime.time(9), datetime.time(10, 30)],
        [Decimal("1.10"), Decimal("2")],
    ],
)
def test_keys_keep_their_type(keys, path):
    data = B.assign(k=pd.Series(keys).repeat(4).array)
    fits = lm("y ~ x", data, by="k")
    loaded = again(fits, path)
    assert list(loaded) == list(fits)
    assert_frame_equal(loaded.tidy(), fits.tidy(), check_exact=True)
    assert_array_equal(loaded.predict(data), fits.fitted)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda text: text[: len(text) // 2], "truncated"),
        (lambda text: "", "truncated"),
        (lambda text: "[" * 100_000, "not a saved model"),
        (lambda text: "[1, 2]", "not a model that linmod saved"),
        (lambda text: text.replace('"nobs":8', '"nobs":9'), "edited"),
        (lambda text: text.replace('"nobs":8', '"nobs":NaN'), "edited"),
        (lambda text: text.replace("y ~ x", "y ~ z"), "edited"),
        (lambda text: text.replace('"sha256"', '"sha"'), "edited"),
        (lambda text: text.replace('"version":2', '"version":3'), "version 3.*newer.*upgrade linmod"),
    ],
)
def test_a_truncated_edited_or_newer_file_is_refused(damage, message, path):
    lm("y ~ x", B).save(path)
    path.write_text(damage(path.read_text()))
    with pytest.raises(LinmodError, match=f"cannot load.*model.json.*{message}"):
        load(path)


def test_indentation_and_line_endings_are_not_edits(path):
    fit = lm("y ~ x", B)
    fit.save(path)
    path.write_text(json.dumps(json.loads(path.read_text()), indent=2), encoding="utf-8-sig", newline="\r\n")
    assert_array_equal(load(path).coef, fit.coef)


def reformatted(text, style):
    """The file as jq writes it: up to 1.6 by each number's float64, and later by its decimal digits."""
    if style == "installed":
        if shutil.which("jq") is None:
            pytest.skip("jq is not installed")
        return subprocess.run(
            ["jq", "."], input=text.encode(), capture_output=True, check=True
        ).stdout.decode()

    def rewrite(found):
        if found[0].startswith('"'):
            return found[0]
        return f"{float(found[0]):.17g}" if style == "float64" else str(Decimal(found[0]))

    return re.sub(r'"(\\.|[^"\\])*"|-?\d[\d.e+-]*', rewrite, text)


STYLES = ["float64", "decimal", "installed"]


@pytest.mark.parametrize("style", STYLES)
def test_numbers_that_are_spelled_otherwise_are_not_edits(style, path, tmp_path):
    data = B.assign(whole=[1, 2] * 4, real=[1.0, 1e17] * 4, bin=pd.cut([1, 9] * 4, [0.0, 5.0, 10.0]))
    env = {"rows": [-0.0, 2, 1e22, 1.2345678901234568e16]}
    models = [
        *(make() for make in MODELS.values()),
        lm("y ~ scale(x) + I(z / sd(z) + var(x)) + I(x %in% c(1, rows))", data, env=env),
        lm("y ~ center(x) + I(standardize(z) * np.std(x) * np.var(z) * np.nanstd(x) + np.nanmean(x))", data),
        lm("y ~ x", data, by=["whole", "real", "bin"]),
        again(MODELS["transforms"](), path),
    ]
    files = list(VERSION_1.glob("*.json"))
    for number, model in enumerate(models):
        model.save(file := tmp_path / f"{number}.json")
        files.append(file)
    for file in files:
        load(file).save(path)
        expected = path.read_text()
        path.write_text(reformatted(file.read_text(), style))
        load(path).save(path)
        assert path.read_text() == expected


def test_an_edit_is_seen_in_a_file_that_was_reformatted(path):
    fit = lm("y ~ x", B)
    fit.save(path)
    slope = float(fit.coef["x"])
    edited = path.read_text().replace(repr(slope), repr(math.nextafter(slope, 0)))
    path.write_text(reformatted(edited, "float64"))
    with pytest.raises(LinmodError, match="edited"):
        load(path)


def test_a_read_only_file_is_not_replaced(path):
    lm("y ~ x", B).save(path)
    path.chmod(0o444)
    with pytest.raises(PermissionError, match=r"read-only.*model.json"):
        lm("y ~ z", B).save(path)
    assert load(path).formula == "y ~ x" and list(path.parent.iterdir()) == [path]


def test_a_formula_in_a_file_is_never_executed(path, capsys):
    lm("y ~ log(x)", B).save(path)
    path.write_text(path.read_text().replace("log(x)", "print(x)"))
    with pytest.raises(LinmodError, match="no function 'print'"):
        load(resealed(path, lambda document: None))
    assert capsys.readouterr().out == ""


def places(value, trail=()):
    items = (
        value.items() if isinstance(value, dict) else enumerate(value[:1]) if isinstance(value, list) else ()
    )
    for key, inner in items:
        yield (*trail, key)
        yield from places(inner, (*trail, key))


@pytest.mark.parametrize("model", [lm("y ~ x + z", B), glm("count ~ x", DATA, "poisson", by="site")])
def test_a_misshapen_field_is_refused_whatever_its_checksum(model, path):
    model.save(path)
    text = path.read_text()
    for trail in places({name: json.loads(text)[name] for name in ("kind", "settings", "by", "fits")}):
        for wrong in ([[{}]], {"a": 1}):

            def change(document, trail=trail, wrong=wrong):
                for key in trail[:-1]:
                    document = document[key]
                document[trail[-1]] = wrong

            path.write_text(text)
            with pytest.raises(LinmodError, match="cannot load"):
                load(resealed(path, change))


def test_a_failed_save_leaves_the_old_file_and_no_other(path, monkeypatch):
    lm("y ~ x", B).save(path)
    path.chmod(0o640)
    before = path.read_bytes()

    def full(descriptor):
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(OSError, match=r"No space left.*model.json"):
        patch.setattr(os, "fsync", full)
        lm("y ~ z", B).save(path)
    assert path.read_bytes() == before and list(path.parent.iterdir()) == [path]
    assert again(lm("y ~ z", B), path).formula == "y ~ z" and path.stat().st_mode & 0o777 == 0o640
    with pytest.raises(FileNotFoundError, match="nowhere"):
        lm("y ~ x", B).save(path.parent / "nowhere" / "model.json")
    with pytest.raises(LinmodError, match="not an ordinary file"):
        lm("y ~ x", B).save(path.parent)


VERSION_1 = ROOT / "tests" / "fixtures" / "saved"


@pytest.mark.parametrize(
    "name",
    ["lm", "transforms", "aliased", "tiny", "arrays", "poisson", "theta", "tweedie", "firth", "grouped"],
)
def test_files_of_version_1_still_load(name):
    """The files are never written again: they are what the first release saved."""
    options = {"weights": 1} if name == "lm" else {}  # version 1 does not name the column of weights
    fresh = MODELS[name]()
    if name == "grouped":  # the file's reference level is a, which not every group has
        contrast = pd.DataFrame({"b": [0, 1, 0], "c": [0, 0, 1]})
        fresh = lm("y ~ x + g", UNEVEN, by="site", contrasts={"g": contrast})
    models = load(VERSION_1 / f"{name}.json"), fresh
    (tables, _), (expected, _) = (results(model, **options) for model in models)
    for table, other in zip(tables, expected, strict=True):
        other = other.drop(columns="reason", errors="ignore")
        assert_frame_equal(table[other.columns], other, rtol=1e-6, atol=1e-9)


def test_a_file_of_version_1_predicts_as_r_does():
    fits = load(VERSION_1 / "grouped_glm.json")
    for group in R["fits"]["negative_binomial"]:
        new = {**R["new"], "site": group["site"], "year": group["year"]}
        assert_allclose(
            fits.predict(new, type="link", se=True).T, [group["link"], group["link_se"]], rtol=2e-6
        )


def test_a_file_of_version_1_remembers_separation():
    fit = load(VERSION_1 / "separated.json")
    assert fit.separated == ["gc"] and "separation" in str(fit.summary())
    assert_allclose(fit.se, MODELS["separated"]().se, rtol=1e-6)


def test_pickle_and_joblib_work_in_another_process(tmp_path):
    models = {name: make() for name, make in MODELS.items()}
    models["loaded"] = again(models["grouped"], tmp_path / "model.json")
    expected = {name: results(model) for name, model in models.items()}
    joblib.dump(models, tmp_path / "there")
    assert b"private" not in (tmp_path / "there").read_bytes()
    script = (
        "import joblib, pickle, sys; models = joblib.load(sys.argv[1], mmap_mode='r');"
        "residuals = models['grouped']['north'].residuals();"
        "sys.stdout.buffer.write(pickle.dumps((models, residuals)))"
    )
    done = subprocess.run([sys.executable, "-c", script, tmp_path / "there"], capture_output=True, check=True)
    returned, residuals = pickle.loads(done.stdout)
    assert_array_equal(residuals, models["grouped"]["north"].residuals())
    for name, model in returned.items():
        assert_same(results(model), expected[name])


@pytest.mark.parametrize("convert", [lambda data: data, pl.from_pandas, pa.Table.from_pandas, dict])
@pytest.mark.parametrize("by", [None, "k"])
def test_a_pickle_is_no_larger_for_unused_columns(convert, by):
    wide = pd.DataFrame(np.random.default_rng(0).normal(size=(40_000, 12))).add_prefix("x")
    wide["k"] = np.arange(len(wide)) % 100
    model, narrow = (lm("x0 ~ log(x1 + 9)", convert(data), by=by) for data in (wide, wide[["x0", "x1", "k"]]))
    assert len(pickle.dumps(model)) == pytest.approx(len(pickle.dumps(narrow)), abs=1000)
    copy = pickle.loads(pickle.dumps(model))
    assert_array_equal(copy.residuals(), model.residuals())
    if by:
        assert len(pickle.dumps(model[0])) < len(pickle.dumps(model)) / 30
    with pytest.raises(LinmodError, match="keeps only the columns it used"):
        (copy[0] if by else copy).update(". ~ . + x5")


def test_a_pickle_leaves_out_a_column_that_step_dropped():
    data = B.assign(name=["Secret 1"] * 2 + ["Secret 2"] * 4 + ["Secret 1"] * 2, w=1.0)
    fit = linmod.step(lm("y ~ x + name", data, weights="w"), trace=False, k=20)
    pickled = pickle.dumps(fit)
    assert fit.formula == "y ~ x" and b"Secret" not in pickled
    assert_allclose(pickle.loads(pickled).update().coef, fit.coef)


@pytest.mark.parametrize("convert", [pa.table, lambda frame: frame.set_index(["g", "x"], drop=False)])
def test_a_pickle_leaves_out_the_rows_that_its_data_was_cut_from(convert):
    fit = lm("y ~ g", convert(B.assign(g=[*"ababab", "Secret", "Secret"]))[:6])
    pickled = pickle.dumps(fit)
    assert b"Secret" not in pickled
    assert_allclose(pickle.loads(pickled).update().residuals(), fit.residuals())
