"""Mixed models that are saved, pickled, fitted by group, and watched or stopped while they run."""

import copy
import hashlib
import io
import json
import pickle
import re
import signal
import subprocess
import sys
import threading
from functools import cache

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from support import ROOT, fixture

from linmod import (
    GroupedFit,
    LinmodError,
    LinmodWarning,
    RankWarning,
    _native,
    anova,
    emmeans,
    glmer,
    lmer,
    load,
)

R = fixture("mixed_predict")
DATA, NEW = pd.DataFrame(R["data"]), pd.DataFrame(R["new"]).assign(site="p")
DATA["site"] = np.where(DATA.a <= 6, "p", "q")
# Beside two sound groups with levels of their own: one with a single level, and one with no usable row.
UNEVEN = pd.concat(
    [DATA, DATA[:20].assign(site="one", a=50), DATA[:5].assign(site="none", x=np.nan)], ignore_index=True
)
MODELS = {
    "slopes": lambda: lmer("y ~ x + f + offset(e) + (x | a)", DATA, weights="w"),
    "nested": lambda: lmer("y ~ x + f + (1 | a / b)", DATA, reml=False),
    "crossed": lambda: lmer("y ~ f + (x || a) + (f | b) + (1 | a:b)", DATA),
    "kenward-roger": lambda: lmer("y ~ x + f + (x | a)", DATA, df="kenward-roger"),
    "no intercept": lambda: lmer("y ~ 0 + f + x + (0 + poly(x, 2) | b)", DATA),
    "computed": lambda: lmer("y ~ f + (1 | I(x > mean(x))) + (1 | a)", DATA),
    "aliased": lambda: lmer("y ~ f + x + I(2 * x) + (1 | a)", DATA),
    "singular": lambda: lmer("e ~ f + (x | a)", DATA),
    "far": lambda: lmer("I(y * 1e100) ~ f + I(x + 1.7e9) + (I(x + 1.7e9) | a)", DATA),
    "chosen": lambda: lmer("y ~ f + (1 | a)", DATA).with_vcov(df=7),
    "lazy": lambda: lmer("y ~ f + (x | a)", pl.from_pandas(DATA).lazy()),
    "poisson": lambda: glmer("count ~ f + offset(log(e)) + (1 | a) + (1 | b)", DATA, "poisson"),
    "quadrature": lambda: glmer("cbind(hits, 5 - hits) ~ f + (1 | a)", DATA, "binomial", nagq=7),
    "separated": lambda: glmer("I(hits > 2 | f == 'v') ~ f + (1 | a)", DATA, "binomial"),
    "theta": lambda: glmer("count ~ f + (1 | a)", DATA, "negative_binomial"),
    "gamma": lambda: glmer("I(count + 1) ~ f + (x | a)", DATA, "gamma", link="log"),
    "grouped": lambda: lmer("y ~ x + f + (1 | a) + (1 | b)", UNEVEN, by="site"),
    "grouped glmer": lambda: glmer("count ~ x + f + (1 | a)", UNEVEN, "negative_binomial", by="site"),
    "member": lambda: lmer("y ~ x + f + (1 | a)", UNEVEN, by="site")["q"],
}
quiet = pytest.mark.filterwarnings("ignore::linmod.LinmodWarning")


@cache
def model(name):
    return MODELS[name]()


def results(fit):
    """Tables, and text."""
    interval = "prediction" if fit.family.name == "gaussian" else "confidence"
    tables = [fit.tidy(conf_int=True, method="wald"), fit.glance()]
    tables += [fit.predict(NEW, "link", interval, True, unseen="mean", random=r) for r in (True, False)]
    text = [repr(fit)]
    for one in [fit["p"], fit["q"]] if isinstance(fit, GroupedFit) else [fit]:
        tables += [one.variances, one.ranef(), one.vcov(), anova(one, type=2).table]
        at = {"x": 0.5} if "x" in one.model.spec.data_columns else None
        if not one.model.spec.has_offset:
            tables.append(emmeans(one, "f", at=at).pairs().table)
        text.append(str(one.summary()))
    return tables, text


def assert_same(found, expected):
    for table, other in zip(found[0], expected[0], strict=True):
        assert_frame_equal(table, other, check_exact=True)
    assert found[1] == expected[1]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.json"


@quiet
@pytest.mark.parametrize("name", MODELS)
def test_a_loaded_pickled_or_copied_fit_reports_and_predicts_the_same(name, path):
    fit = MODELS[name]()
    untested = pickle.loads(pickle.dumps(fit))  # before its degrees of freedom have been worked out
    expected = results(fit)
    fit.save(path)
    text, loaded = path.read_text(), load(path)
    for other in (loaded, untested, copy.deepcopy(fit), pickle.loads(pickle.dumps(loaded))):
        assert type(other) is type(fit)
        assert_same(results(other), expected)
    loaded.save(path)
    assert json.loads(path.read_text())["fits"] == json.loads(text)["fits"]


@quiet
@pytest.mark.parametrize("name", ["nested", "quadrature", "grouped"])
def test_a_tool_that_drops_decimal_points_does_not_damage_the_file(name, path):
    model(name).save(path)
    path.write_text(re.sub(r"(?<=\d)\.0(?=[],}])", "", path.read_text()))
    assert_frame_equal(load(path).tidy(), model(name).tidy())


def test_a_loaded_fit_is_refitted_by_maximum_likelihood_from_its_sums(path):
    fit = model("slopes")
    fit.save(path)
    assert load(path).model.at_maximum().deviance == pytest.approx(fit.update(reml=False).deviance, rel=1e-10)


def test_the_file_grows_with_the_levels_and_not_with_the_rows(path):
    sizes = []
    for copies in (1, 50):
        lmer("y ~ x + (x | a) + (1 | b)", pd.concat([DATA] * copies)).save(path)
        sizes.append(path.stat().st_size)
    assert sizes[1] < 1.1 * sizes[0]


def places(value, trail=()):
    if isinstance(value, dict | list):
        for key, inner in value.items() if isinstance(value, dict) else enumerate(value[:1]):
            yield (*trail, key), inner
            yield from places(inner, (*trail, key))


def write_sealed(document, path):
    fields = {name: value for name, value in document.items() if name != "sha256"}
    digest = hashlib.sha256(json.dumps(fields, sort_keys=True, separators=(",", ":")).encode())
    path.write_text(json.dumps(fields | {"sha256": digest.hexdigest()}))


@quiet
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", ["nested", "theta"])
def test_a_forged_record_is_refused_or_harmless(name, path):
    model(name).save(path)
    text = path.read_text()
    for trail, value in places({key: json.loads(text)[key] for key in ("settings", "fits")}):
        misshapen = [
            [[{}]],
            *([value[1:]] if isinstance(value, list) and "random" in trail and value else []),
        ]
        for wrong in misshapen + {int: [0, 2**40], float: [0.0, -1e300, "NaN"]}.get(type(value), []):
            document = inner = json.loads(text)
            for key in trail[:-1]:
                inner = inner[key]
            inner[trail[-1]] = wrong
            write_sealed(document, path)
            try:
                fit = load(path)
                assert wrong not in misshapen, trail
                fit.tidy(), fit.glance(), fit.ranef(), fit.predict(NEW, unseen="mean", se=True)
            except LinmodError:
                pass


def test_a_record_whose_factor_would_not_fit_in_memory_is_refused(path, monkeypatch):
    model("poisson").save(path)
    monkeypatch.setattr("linmod.data.memory._SLIGHT", 0)
    monkeypatch.setattr("linmod.data.memory.memory_limit", lambda: 1000)
    with pytest.raises(LinmodError, match=r"cannot load.*random effects.*GB of memory"):
        load(path)


KINDS = {
    "lmer": lambda data, **options: lmer("y ~ x + f + (x | a) + (1 | b)", data, weights="w", **options),
    "glmer": lambda data, **options: glmer("count ~ x + f + (1 | a)", data, "poisson", **options),
}


@pytest.mark.parametrize("kind", KINDS)
def test_each_group_is_its_own_fit_and_one_that_fails_stops_no_other(kind):
    with pytest.warns(LinmodWarning) as caught:
        fits = KINDS[kind](UNEVEN, by="site")
    assert any("at least two levels of a" in str(one.message) for one in caught)
    assert list(fits.reasons.index) == ["none", "one"] and fits.coef.loc[["none", "one"]].isna().all(
        axis=None
    )
    assert fits.glance().converged.tolist() == [False, False, True, True]
    interval = "prediction" if kind == "lmer" else "confidence"
    for key, part in DATA.groupby("site"):
        alone, new = KINDS[kind](part), pd.concat([NEW, DATA[:8]], ignore_index=True).assign(site=key)
        for table in (lambda fit: fit.tidy(conf_int=True), lambda fit: fit.glance()):
            expected = table(alone)
            found = table(fits).query("site == @key").reset_index()[expected.columns]
            assert_frame_equal(found, expected, rtol=1e-6, check_dtype=False)
        assert_frame_equal(fits[key].ranef(), alone.ranef(), rtol=1e-6)
        assert str(fits[key].summary()) == str(alone.summary())
        assert_allclose(fits[key].update(". ~ . - f").coef, alone.update(". ~ . - f").coef, rtol=1e-6)
        assert_allclose(fits.residuals()[part.index], alone.residuals(), atol=1e-6)
        for random in (True, False):
            options = {"interval": interval, "se": True, "unseen": "mean", "random": random}
            for fit in (fits, fits[key]):
                assert_frame_equal(fit.predict(new, **options), alone.predict(new, **options), rtol=1e-6)
            assert_allclose(fits.predict(random=random)[part.index], alone.predict(random=random), rtol=1e-6)


@quiet
def test_a_level_of_another_group_is_new():
    fits, new = model("grouped"), DATA[DATA.site == "p"][:2].assign(a=[1, 12])
    with pytest.raises(LinmodError, match=f"level '12' in row {new.index[1]} .* not among the 6 "):
        fits.predict(new)
    assert fits.predict(new, unseen="nan").isna().tolist() == [False, True]
    with pytest.raises(LinmodError, match="not seen the group site = 'r'"):
        fits.predict(new.assign(site="r"), unseen="mean")


@quiet
def test_a_group_without_a_fit_says_why():
    fits = model("grouped")
    failed = fits["one"]
    assert failed.coef.isna().all() and not failed.converged and np.isnan(failed.icc)
    assert "two levels" in str(failed.summary()) and failed.predict(NEW, unseen="mean").isna().all()
    for use in (failed.ranef, lambda: failed.variances):
        with pytest.raises(LinmodError, match=r"this group has no fit.*two levels"):
            use()
    with pytest.warns(RankWarning, match="site = 'one'"):
        assert fits.predict(NEW.assign(site="one"), interval="prediction").isna().all(axis=None)


def crossed(kind, levels):
    rng = np.random.default_rng(0)
    a, b = rng.integers(levels, size=(2, 10 * levels))
    y = rng.poisson(np.exp(rng.normal(size=levels)[a] + rng.normal(size=levels)[b]))
    options = {"family": "poisson"} if kind is glmer else {}
    return kind("y ~ (1 | a) + (1 | b)", {"y": y, "a": a, "b": b}, **options)


def shown(monkeypatch, work, terminal, patience):
    """What `work` writes to standard error."""
    pytest.importorskip("tqdm")
    stream = io.StringIO()
    stream.isatty = lambda: terminal
    monkeypatch.setattr("sys.stderr", stream)
    monkeypatch.setattr("linmod.data.batches.PATIENCE", patience)
    work()
    return stream.getvalue()


@pytest.mark.parametrize("kind", [lmer, glmer])
@pytest.mark.parametrize(("terminal", "patience"), [(True, 0), (False, 0), (True, 600)])
def test_only_a_long_fit_on_a_terminal_shows_its_time(kind, terminal, patience, monkeypatch):
    def after_a_pause(tick, set_tick=_native.set_tick):
        threading.Event().wait(0.11)  # the engine ticks ten times a second at most
        return set_tick(tick)

    monkeypatch.setattr(_native, "set_tick", after_a_pause)
    text = shown(monkeypatch, lambda: crossed(kind, 300), terminal, patience)
    assert "fitting: 00:00" in text if terminal and not patience else text == ""


def test_a_grouped_fit_counts_its_groups(monkeypatch):
    assert "0/2" in shown(monkeypatch, lambda: KINDS["lmer"](DATA, by="site"), terminal=True, patience=0)


@pytest.mark.parametrize("kind", [lmer, glmer])
def test_ctrl_c_stops_the_search(kind, monkeypatch, request):
    """The signal comes from another thread once the engine is at work, and the search must not finish."""
    # A shell starts a background job with the signal ignored.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    started, set_tick = threading.Event(), _native.set_tick
    monkeypatch.setattr(_native, "set_tick", lambda tick: set_tick(tick and started.set))
    threading.Thread(
        target=lambda: started.wait(30) and signal.raise_signal(signal.SIGINT), daemon=True
    ).start()
    with pytest.raises(KeyboardInterrupt) as caught:
        crossed(kind, 2500)
    assert ".fit(" in str(caught.traceback[-1].statement) and set_tick(None) is None
    assert model("slopes").update().converged


def test_a_new_process_loads_a_file_without_naming_the_kind():
    path = ROOT / "tests/fixtures/saved/version_2/lmer.json"
    code = "import sys, linmod; print(type(linmod.load(sys.argv[1])).__name__)"
    assert subprocess.check_output([sys.executable, "-c", code, path], text=True).strip() == "LmerFit"
