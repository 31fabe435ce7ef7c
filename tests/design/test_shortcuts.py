"""pandas' private calls are optional."""

import warnings

import numpy as np
import pandas as pd
import pytest

from linmod import lm
from linmod.data import shortcuts
from linmod.model import labelling


def _warns(values, index):
    warnings.warn("going away", DeprecationWarning, stacklevel=1)
    return pd.Series(values, index)


@pytest.mark.parametrize(
    "private", [None, _warns, lambda values: values, lambda values, _: pd.Series(values)]
)
def test_a_shortcut_that_is_gone_or_changed_is_not_taken(private):
    public = shortcuts.public_series
    assert shortcuts.choose(private, public, np.ones(2), pd.Index([5, 3])) is public


def test_copies_are_of_each_column_and_share_nothing_with_the_frame():
    times = pd.date_range("2020-01-01", periods=3)
    columns = [[1.5, 2, 3], times, list("abc"), [4.5, 5, 6], times.tz_localize("UTC"), times[::-1]]
    data = pd.DataFrame(dict(enumerate([*columns, pd.Categorical(list("xyx")), pd.array([1, None, 3])])))
    before = data.copy()
    for position, array in enumerate(shortcuts.arrays(data)):
        pd.testing.assert_series_equal(pd.Series(array, name=position), data[position])
        array[0] = array[1]
    pd.testing.assert_frame_equal(data, before)


def test_the_public_calls_give_the_same_results(monkeypatch):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"y": rng.normal(size=12), "g": list("abc") * 4, "h": pd.Categorical([1, 2] * 6)})
    data = data.assign(t=pd.to_datetime(rng.integers(0, 99, 12), unit="D"), k=pd.array(range(12), "Int64"))

    def results():
        fit = lm("y ~ .", data.set_axis(range(5, 17)))
        return fit.tidy(), fit.coef.to_frame(), fit.vcov(), fit.predict(data).to_frame()

    expected = results()
    for name in ("column", "arrays", "matrix", "series", "frame"):
        monkeypatch.setattr(shortcuts, name, getattr(shortcuts, f"public_{name}"))
    monkeypatch.setattr(labelling, "series", shortcuts.public_series)
    for found, wanted in zip(results(), expected, strict=True):
        pd.testing.assert_frame_equal(found, wanted)
