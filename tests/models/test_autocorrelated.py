"""Newey-West and Driscoll-Kraay covariances, against sandwich and fixest."""

import pickle
from datetime import datetime

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from support import fixture

from linmod import LinmodError, LinmodWarning, glm, lm, load

R = fixture("panels")
PANEL = pd.DataFrame(R["data"])
CHOICES = {
    "panel": {"type": "HAC", "lags": 3, "time": "t", "unit": "id"},
    "dk": {"type": "DK", "lags": 3, "time": "t"},
}
STEP = PANEL.t.to_numpy()
TIMES = {
    "every five years": 1900 + 5 * STEP,
    "fractions": 2000 + STEP / 12,
    "months": pd.date_range("2020-01-01", periods=21, freq="MS")[STEP],
    "ends of quarters": pd.date_range("2020-01-01", periods=21, freq="QE")[STEP],
    "dates": pd.date_range("2020-01-01", periods=21, freq="W")[STEP].date,
    "days as clocks change": pd.date_range("2020-03-20", periods=21, tz="Europe/Paris")[STEP],
    "hours as clocks change": pd.date_range("2020-10-24 20:00", periods=21, freq="h", tz="Europe/Paris")[
        STEP
    ],
    "periods": pd.period_range("2020-01", periods=21, freq="M")[STEP],
    "durations": pd.to_timedelta(STEP, unit="min"),
}


def fitted(data=PANEL, **options):
    return lm("y ~ x + z", data, weights="w", **options)


def test_a_series_is_sandwichs():
    assert_allclose(lm("y ~ x + z", PANEL).with_vcov("HAC", lags=3).vcov(), R["series"], rtol=1e-9)
    counts = glm("k ~ x + z", PANEL, "poisson")
    assert_allclose(counts.with_vcov("HAC", lags=3).vcov(), R["series_poisson"], rtol=1e-5)
    assert_allclose(counts.with_vcov("DK", time="t").vcov(), R["dk_poisson"], rtol=1e-5)


@pytest.mark.parametrize("name", CHOICES)
def test_a_panel_with_gaps_is_fixests_in_any_order_and_units(name):
    assert_allclose(fitted().with_vcov(**CHOICES[name]).vcov(), R[name], rtol=1e-9)
    unused = PANEL[:3].assign(t=[np.nan, 3, 4], w=[0, 0, 1], y=[1, 2, np.nan])
    data = pd.concat([PANEL, unused], ignore_index=True).sample(frac=1, random_state=0)
    found = fitted(data.assign(x=data.x + 1e6, z=data.z * 1e-9)).with_vcov(**CHOICES[name]).se
    assert_allclose(found[1:] * [1, 1e-9], np.sqrt(np.diag(R[name]))[1:], rtol=1e-7)


@pytest.mark.parametrize("kind", TIMES)
def test_time_may_be_of_any_regular_kind(kind):
    assert_allclose(fitted(PANEL.assign(t=TIMES[kind])).with_vcov(**CHOICES["panel"]).vcov(), R["panel"])


def test_long_series_with_gaps_follow_the_definition():
    y = np.random.default_rng(0).normal(size=50_000)
    y[::7] = np.nan
    e, n = np.nan_to_num(y - np.nanmean(y)), np.isfinite(y).sum()
    expected = (e @ e + 4 / 3 * e[1:] @ e[:-1] + 2 / 3 * e[2:] @ e[:-2]) / n / (n - 1)
    for type in ("HAC", "DK"):
        assert_allclose(
            lm("y ~ 1", {"y": y}).with_vcov(type, lags=2, time=np.arange(len(y))).se ** 2, expected
        )


def test_no_lags_give_the_usual_robust_tests():
    fit = fitted()
    assert_allclose(fit.with_vcov("HAC", lags=0).confint(), fit.confint(vcov="HC1"))
    assert_allclose(fit.with_vcov("DK", lags=0, time="t").confint(), fit.confint(cluster="t"))


@pytest.mark.parametrize("name", CHOICES)
def test_the_choice_survives_updates_groups_and_files(name, tmp_path):
    fit = fitted(PANEL[:99]).with_vcov(**CHOICES[name]).update(data=PANEL)
    both = pd.concat([PANEL.assign(b=1), PANEL[:99].assign(b=2)], ignore_index=True)
    fit.save(tmp_path / "fit.json")
    for one in (fit, load(tmp_path / "fit.json"), fitted(both, by="b").with_vcov(**CHOICES[name])[1]):
        assert_allclose(one.vcov(), R[name])
        assert "up to lag 3" in str(one.summary())


def test_arrays_leave_no_labels_and_belong_to_their_rows():
    fit = fitted().with_vcov("HAC", lags=3, time=PANEL.t + 1e9, unit="secret" + PANEL.id.astype(str))
    stored = pickle.dumps(fit)
    assert b"secret" not in stored and np.float64(1e9 + 5).tobytes() not in stored
    assert_allclose(pickle.loads(stored).update().vcov(), R["panel"])
    with pytest.raises(LinmodError, match="given as an array"):
        fit.update(data=PANEL)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"type": "HAC", "time": "t"}, "same time; in a panel"),
        ({"type": "HAC", "time": "t", "unit": "g"}, "same unit and time"),
        ({"type": "HAC", "unit": "id"}, "needs each row's period"),
        ({"type": "DK"}, "needs each row's period"),
        ({"type": "DK", "time": "x", "lags": 1.5}, "whole number"),
        ({"type": "DK", "time": PANEL.t**1.5}, "regular grid"),
        ({"type": "DK", "time": PANEL.t.astype(str)}, "no distances"),
        ({"type": "DK", "time": PANEL.t * 0}, "two values"),
        ({"type": "DK", "time": PANEL.t.where(PANEL.index != 4)}, "time is missing in"),
        ({"type": "HAC", "time": "t", "unit": PANEL.id.where(PANEL.index != 4)}, "unit is missing in"),
        ({"type": "HAC", "cluster": "id"}, "does not take cluster"),
        ({"lags": 2}, "goes with type='HAC' or 'DK'"),
    ],
)
def test_bad_panels_are_refused(options, message):
    with pytest.raises(LinmodError, match=message):
        fitted().with_vcov(**options)


def test_lags_that_reach_no_row_warn():
    with pytest.warns(LinmodWarning, match="no two rows"):
        fitted().with_vcov("DK", time=PANEL.t * 1000 + PANEL.t**2)


@pytest.mark.parametrize("type", ["HAC", "DK"])
def test_more_lags_than_periods_warn(type):
    fit, time = lm("y ~ x", PANEL[:20]), np.arange(20)
    fit.with_vcov(type, lags=19, time=time)
    with pytest.warns(LinmodWarning, match="more than the 19 steps"):
        fit.with_vcov(type, lags=20, time=time)


@pytest.mark.parametrize(("step", "pattern"), [("MS", "%Y%m"), ("D", "%Y%m%d"), ("ME", "%Y%m%d")])
@pytest.mark.parametrize("kind", [int, float])
def test_dates_written_as_numbers_warn(step, pattern, kind):
    time = pd.date_range("2020-01-25", periods=21, freq=step).strftime(pattern).astype(kind)[STEP]
    with pytest.warns(LinmodWarning) as caught:
        fitted().with_vcov("DK", time=time)
    assert any(f"format='{pattern}'" in str(one.message) for one in caught)


@pytest.mark.parametrize("time", [202001 + STEP, 200012 + 100 * STEP, 20200101 + STEP, 20200125 + STEP])
def test_numbers_that_count_periods_do_not_warn(time):
    assert_allclose(fitted().with_vcov("DK", time=time).se, fitted().with_vcov("DK", time="t").se)


def test_time_may_be_arrow_timestamps():
    pytest.importorskip("pyarrow")
    time = pd.array(TIMES["months"], dtype="timestamp[us][pyarrow]")
    assert_allclose(fitted().with_vcov("DK", time=time).se, fitted().with_vcov("DK", time="t").se)


def test_mixed_time_zones_are_refused():
    time = [datetime.fromisoformat(f"2020-01-{t + 1:02}T00:00+0{t % 2}:00") for t in STEP]
    with pytest.raises(LinmodError, match="mixes time zones"):
        fitted().with_vcov("DK", time=pd.Series(time, PANEL.index, dtype=object))
