"""Many groups are fitted, saved and loaded at once, with the file and the results that one by one gives."""

import json
import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal
from scipy import stats

import linmod
from linmod import LinmodError, _native, glm, lm, load
from linmod.grouped import fitting
from linmod.saving import stacked

pytestmark = pytest.mark.filterwarnings("ignore::linmod.LinmodWarning")
RNG = np.random.default_rng(0)
DATA = pd.DataFrame({"g": RNG.integers(30, size=1200), "x": RNG.normal(size=1200) * 1e-5 + 7})
DATA = DATA.assign(
    y=RNG.negative_binomial(2, 0.3, 1200), z=RNG.normal(size=1200), w=RNG.integers(4, size=1200)
)
DATA.loc[DATA.g == 0, "z"] = 1
DATA.loc[DATA.g == 5, "w"] = 2
DATA.loc[(DATA.g == 3) | (DATA.index % 50 == 0), "x"] = np.nan
DATA.loc[1:7, "g"] = 30
FITS = {
    "lm": lambda: lm("y ~ x + z", DATA, by="g"),
    "weighted": lambda: lm("y ~ x + z", DATA, by="g", weights="w", subset="z < 2"),
    "poisson": lambda: glm("y ~ x + z", DATA, "poisson", by="g"),
    "quasi": lambda: glm("y ~ x + z", DATA, "quasipoisson", by="g"),
    "theta": lambda: glm("y ~ x + z", DATA, "negative_binomial", by="g"),
}


def test_numbers_are_written_as_python_writes_them():
    bits = RNG.integers(2**64, size=20_000, dtype=np.uint64).view(np.float64)
    near = RNG.normal(size=20_000) * 10.0 ** RNG.integers(-8, 24, size=20_000)
    round_ones = [0.0, -0.0, *(2.0 ** np.arange(-1074, 1024)), *(float(f"1e{k}") for k in range(-30, 30))]
    values = np.concatenate([bits[np.isfinite(bits)], near, near.round(), round_ones])
    assert _native.json_rows(values[:, None]) == list(map(repr, values.tolist()))


@pytest.mark.parametrize("name", FITS)
def test_groups_at_once_are_as_groups_one_by_one(name, tmp_path, monkeypatch):
    fits, (fast, slow) = FITS[name](), (tmp_path / "fast.json", tmp_path / "slow.json")
    fits.save(fast)
    loaded = load(fast)
    monkeypatch.setattr(stacked, "FEW", 100)
    fits.save(slow)
    assert fast.read_text().split("},{") == slow.read_text().split("},{")
    expected = load(slow)
    for other in (loaded, pickle.loads(pickle.dumps(loaded))):
        assert_frame_equal(other.tidy(), expected.tidy(), check_exact=True)
        assert_frame_equal(other.glance(), expected.glance(), check_exact=True)
        assert_frame_equal(other.predict(DATA, se=True), expected.predict(DATA, se=True), check_exact=True)
        assert str(other[9].summary()) == str(expected[9].summary())


def test_an_edit_of_one_group_is_noticed_and_a_new_layout_is_not(tmp_path):
    FITS["lm"]().save(path := tmp_path / "fits.json")
    text = path.read_text()
    path.write_text(json.dumps(json.loads(text), indent=1))
    assert len(load(path).coef) == 31
    path.write_text(text.replace('"n_missing":0', '"n_missing":1', 1))
    with pytest.raises(LinmodError, match="checksum"):
        load(path)


@pytest.mark.parametrize("type", [None, "HC0", "HC1"])
@pytest.mark.parametrize("name", FITS)
def test_clustered_errors_at_once_are_each_groups_own(name, type):
    fits, clusters = FITS[name](), np.where(DATA.g == 7, 0.0, DATA.index % 9)
    clusters[np.flatnonzero(DATA.g == 8)[:5]] = np.nan
    expected = fits.with_vcov(type or "classical", cluster=clusters)
    assert expected.se.notna().all(axis=1).sum() > 20
    assert_frame_equal(fits.tidy(vcov=type, cluster=clusters), expected.tidy(), rtol=1e-8, atol=0)
    found = fits.confint(vcov=type, cluster=clusters)
    assert_frame_equal(found, expected.confint(), rtol=1e-8, atol=0)


@pytest.mark.parametrize("count", [2, 9])
def test_groups_that_threads_share_equal_those_fitted_in_turn(count, monkeypatch):
    rng = np.random.default_rng(3)
    data = pd.DataFrame(
        {"g": np.arange(900) % count, "u": rng.integers(8, size=900), "x": rng.normal(size=900)}
    )
    data["y"] = rng.poisson(np.exp(data.x / 2 + np.sin(data.u)))
    data.loc[data.g == 5, "u"], data.loc[data.g == 7, "x"] = 0, np.nan
    before, found = linmod.get_threads(), []
    monkeypatch.setattr(fitting, "_MOST_SECONDS", np.inf)
    try:
        linmod.set_threads(3)
        for in_python in (np.inf, 1e-9):
            monkeypatch.setattr(fitting, "_IN_PYTHON", in_python)
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always")
                fits = linmod.glmer("y ~ x + (1 | u)", data, "poisson", by="g")
            found.append((fits.tidy(), [str(one.message) for one in caught]))
    finally:
        linmod.set_threads(before)
    assert_frame_equal(found[0][0], found[1][0], check_exact=True)
    assert found[0][1] == found[1][1] and found[0][0]["estimate"].isna().sum() == 4 * (count > 7)


@pytest.mark.parametrize("threads", [1, 2, 5])
def test_p_values_that_threads_share_are_each_in_their_own_place(threads):
    rng, before = np.random.default_rng(2), linmod.get_threads()
    groups = np.arange(7001).repeat(rng.integers(5, 9, 7001))
    data = pd.DataFrame(rng.normal(size=(len(groups), 3)), columns=["y", "x", "z"]).assign(g=groups)
    try:
        linmod.set_threads(threads)
        table = lm("y ~ x + z", data, by="g").tidy()
    finally:
        linmod.set_threads(before)
    expected = 2 * stats.t.sf(table["statistic"].abs(), np.bincount(groups).repeat(3) - 3)
    np.testing.assert_allclose(table["p_value"], expected, rtol=1e-13)
