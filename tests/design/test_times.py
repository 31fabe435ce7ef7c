"""Dates count days and datetimes count seconds; an expression that mixes them must not confuse the two."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from linmod import LinmodError, lm, load, model_matrix

DAYS = np.arange(6.0)
MOMENTS = pd.date_range("2020-01-01", periods=6)
DATA = pd.DataFrame({"t": MOMENTS, "d": MOMENTS.date, "y": [1, 3, 2, 5, 4, 7]})
TOKYO = DATA.assign(t=MOMENTS.tz_localize("Asia/Tokyo"))


def column(expression, data=DATA, **env):
    return model_matrix(f"~ I({expression})", data, env=env).iloc[:, 1].to_numpy()


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("t > as.Date('2020-01-03')", DAYS > 2),
        ("t > as.Date('2020-01-03') + 1", DAYS > 3),
        ("t - as.Date('2020-01-01')", DAYS * 86400),
        ("d - as.Date('2020-01-01')", DAYS),
        ("d - min(t)", DAYS * 86400),
        ("t > mean(d)", DAYS > 2.5),
        ("d > median(t)", DAYS > 2.5),
        ("d + 2 > max(t)", DAYS > 3),
        ("d + (t - min(t)) - d", DAYS * 86400),
        ("pmax(t, as.Date('2020-01-03')) - t", np.maximum(2 - DAYS, 0) * 86400),
        ("ifelse(y > 3, t, d)", (DAYS + 18262) * 86400),
        ("t %in% c(as.Date('2020-01-02'), as.Date('2020-01-03'))", np.isin(DAYS, (1, 2))),
        ("d %in% as.Date('2020-01-02')", DAYS == 1),
        ("t %in% c('2020-01-02')", DAYS == 1),
        ("cut(t, c(-Inf, as.Date('2020-01-03'), Inf), labels = FALSE)", 1 + (DAYS > 2)),
    ],
)
def test_dates_and_datetimes_meet_in_one_unit(expression, expected):
    np.testing.assert_array_equal(column(expression), expected)


@pytest.mark.parametrize("unit", ["D", "s", "ns"])
def test_a_numpy_time_from_env_is_a_time_in_any_storage_unit(unit):
    start = np.datetime64("2020-01-03", unit)
    np.testing.assert_array_equal(column("t > start", start=start), DAYS > 2)
    np.testing.assert_array_equal(column("d - start", start=start), DAYS - 2)


@pytest.mark.parametrize("library", ["pandas", "polars", "pyarrow"])
def test_text_beside_a_zoned_column_must_name_its_zone(library):
    module = pytest.importorskip(library)
    data = module.table(TOKYO) if library == "pyarrow" else module.DataFrame(TOKYO)
    with pytest.raises(LinmodError, match=r"write '2020-01-03T00:00:00\+09:00' or '2020-01-03T00:00:00Z'"):
        column("t >= '2020-01-03'", data)
    np.testing.assert_array_equal(column("t >= '2020-01-03T00:00:00+09:00'", data), DAYS >= 2)


def test_a_date_in_the_formula_keeps_its_meaning_in_new_data_of_any_zone(tmp_path):
    utc = DATA.assign(t=MOMENTS.tz_localize("UTC"))
    lm("y ~ I(t >= '2020-01-04') + I(d - min(t))", utc).save(tmp_path / "fit.json")
    moved = utc.assign(t=utc.t.dt.tz_convert("Asia/Tokyo"))
    expected = lm("y ~ I(k >= 3) + k", DATA.assign(k=DAYS)).fitted
    np.testing.assert_allclose(load(tmp_path / "fit.json").predict(moved), expected)


@pytest.mark.parametrize("zone", ["Europe/Berlin", "dateutil/Europe/Berlin", "+09:00", "America/New_York"])
@pytest.mark.parametrize("library", ["pandas", "objects", "polars", "pyarrow"])
def test_days_are_those_of_the_columns_zone(zone, library, tmp_path):
    if zone.startswith("dateutil"):
        pytest.importorskip("pandas", "3.0")  # earlier ones cannot read every system's zone files by dateutil
    if library == "polars" and not zone[0].isupper():
        zone = "Asia/Tokyo"
    days = pd.to_datetime(["2024-01-02", "2024-07-02"] * 3)
    data = frame = pd.DataFrame({"day": days.tz_localize(zone), "y": DATA.y})
    if library == "objects":
        data = frame.astype({"day": object})
    elif library != "pandas":
        module = pytest.importorskip(library)
        data = module.table(frame) if library == "pyarrow" else module.DataFrame(frame)
    assert list(model_matrix("~ 0 + factor(day)", data)) == ["factor(day)2024-01-02", "factor(day)2024-07-02"]
    for expression in ("as.Date(day)", "as.Date(day + 23 * 3600)"):
        np.testing.assert_array_equal(column(expression, data), [19724, 19906] * 3)
    elsewhere = frame.assign(day=frame.day.dt.tz_convert("Pacific/Honolulu"))[:2]
    for formula in ("y ~ factor(day)", "y ~ as.Date(day)"):
        lm(formula, data).save(tmp_path / "fit.json")
        for new in (elsewhere, {"day": days.date[:2]}):
            np.testing.assert_allclose(load(tmp_path / "fit.json").predict(new), [7 / 3, 5])


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("t >= as.Date('2020-01-03')", DAYS >= 2),
        ("t == d", DAYS >= 0),
        ("t + 60 - as.Date(t)", 60 + 0 * DAYS),
        ("d - min(t)", DAYS * 86400),
        ("cut(t, c(-Inf, as.Date('2020-01-03'), Inf), labels = FALSE, right = FALSE)", 1 + (DAYS >= 2)),
    ],
)
def test_a_date_beside_a_zoned_column_starts_at_that_zones_midnight(expression, expected):
    np.testing.assert_array_equal(column(expression, TOKYO), expected)


def test_the_hour_that_clocks_repeat_makes_two_levels():
    t = pd.date_range("2024-10-27 00:00Z", periods=3, freq="h").tz_convert("Europe/Berlin")
    levels = [name[-14:] for name in model_matrix("~ 0 + factor(t)", {"t": t})]
    assert levels == ["02:00:00+01:00", "02:00:00+02:00", "10-27 03:00:00"]


TICKS = np.array([0, 1, 2, 0, 1, 2])
# Its second nanosecond is the last of 14 November 2023.
CLOSE = pd.DataFrame({"t": pd.to_datetime(1700006400 * 10**9 - 2 + TICKS), "y": DATA.y})
CLOSE = CLOSE.assign(
    u=CLOSE.t[::-1].to_numpy(), gap=pd.to_timedelta(TICKS), long=pd.to_timedelta(10**17 + TICKS)
)


@pytest.mark.parametrize("library", ["pandas", "polars", "pyarrow"])
@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("t == max(t)", TICKS == 2),
        ("t > min(t)", TICKS > 0),
        ("t >= median(t)", TICKS >= 1),
        ("t < u", TICKS == 0),
        ("t <= '2023-11-14T23:59:59.999999998'", TICKS == 0),
        ("t %in% c('2023-11-14T23:59:59.999999999', NA)", TICKS == 1),
        ("t < as.Date('2023-11-15')", TICKS < 2),
        ("as.Date(t) == '2023-11-15'", TICKS == 2),
        ("t + 1e-9 == max(t)", TICKS == 1),
        ("t + 0.1 - u == 0.1", TICKS == 1),
        ("t - gap == min(t)", TICKS >= 0),
        ("t - min(t)", TICKS / 1e9),
        ("long > min(long)", TICKS > 0),
        ("pmin(t, u) == min(t)", TICKS != 1),
        ("ifelse(y > 3, t, u) == max(t)", [1, 0, 0, 0, 0, 1]),
        ("cut(t, quantile(t, c(0, 0.5, 1)), labels = FALSE, include.lowest = TRUE)", 1 + (TICKS == 2)),
    ],
)
def test_times_keep_their_nanoseconds(library, expression, expected):
    module = pytest.importorskip(library)
    data = (
        CLOSE
        if library == "pandas"
        else module.table(CLOSE)
        if library == "pyarrow"
        else module.from_pandas(CLOSE)
    )
    assert_array_equal(column(expression, data), expected)


def test_times_a_nanosecond_apart_are_different_levels():
    def levels(name, data):
        return [level.partition(")")[2] for level in model_matrix(f"~ 0 + factor({name})", data)]

    gappy = CLOSE.assign(t=CLOSE.t.where(CLOSE.index > 0))
    assert levels("t", gappy) == [
        "2023-11-14 23:59:59.999999998",
        "2023-11-14 23:59:59.999999999",
        "2023-11-15",
    ]
    tokyo = CLOSE.assign(t=CLOSE.t.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo"))
    assert levels("t", tokyo)[1:] == ["2023-11-15 08:59:59.999999999", "2023-11-15 09:00:00"]
    assert levels("long", CLOSE) == ["100000000", "100000000.000000001", "100000000.000000002"]


def test_learned_times_keep_their_nanoseconds_in_batches_and_when_saved(tmp_path):
    lazy = pytest.importorskip("dask.dataframe").from_pandas(CLOSE, npartitions=6)
    lm("y ~ I(t == min(t)) + I(t == max(t))", lazy).save(tmp_path / "fit.json")
    np.testing.assert_allclose(load(tmp_path / "fit.json").predict(CLOSE), [3, 3.5, 4.5] * 2)
