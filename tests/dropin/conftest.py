"""Running one script under statsmodels' imports and under ours."""

import importlib
import warnings
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

MODULES = {
    "sm": "api",
    "smf": "formula.api",
    "influence": "stats.outliers_influence",
    "multicomp": "stats.multicomp",
    "diagnostic": "stats.diagnostic",
    "stattools": "stats.stattools",
    "measures": "tools.eval_measures",
    "exceptions": "tools.sm_exceptions",
    "predstd": "sandbox.regression.predstd",
    "compat": "compat",
    "summary2": "iolib.summary2",
    "anova": "stats.anova",
    "ordinal": "miscmodels.ordinal_model",
}
# When it ran, and how many steps its own solver took, are not results.
OWN_LINES = ("Date:", "Time:", "No. Iterations:")


def library(root):
    return SimpleNamespace(
        **{name: importlib.import_module(f"{root}.{path}") for name, path in MODULES.items()}
    )


def tables_of(report):
    """A report's lines above its notes, with the values of OWN_LINES blanked."""
    lines = str(report).partition("\nNotes:")[0].rstrip("\n").split("\n")
    for i, line in enumerate(lines):
        if line.startswith(OWN_LINES):
            label, _, rest = line.partition(":")
            start = len(rest) - len(rest.lstrip())
            end = start + 16 if label == "Date" else rest.index(" ", start)
            lines[i] = label + " " * end + rest[end:]
    return lines


def assert_same(ours, theirs, rtol, where="result"):
    """The same kind of container, the same labels, and the same numbers."""
    if type(theirs).__name__ in ("Summary", "SimpleTable"):
        assert tables_of(ours) == tables_of(theirs), where
    elif isinstance(theirs, dict):
        assert list(ours) == list(theirs), where
        for key in theirs:
            assert_same(ours[key], theirs[key], rtol, f"{where}[{key!r}]")
    elif isinstance(theirs, list | tuple):
        assert len(ours) == len(theirs), where
        for i, pair in enumerate(zip(ours, theirs, strict=True)):
            assert_same(*pair, rtol, f"{where}[{i}]")
    elif isinstance(theirs, pd.Series | pd.DataFrame):
        assert type(ours) is type(theirs), where
        assert [list(axis) for axis in ours.axes] == [list(axis) for axis in theirs.axes], where
        if isinstance(theirs, pd.Series):
            assert_same(ours.to_numpy(), theirs.to_numpy(), rtol, where)
        else:
            for j, name in enumerate(theirs):
                assert_same(
                    ours.iloc[:, j].to_numpy(), theirs.iloc[:, j].to_numpy(), rtol, f"{where}[{name!r}]"
                )
    elif isinstance(theirs, np.ndarray) and theirs.dtype == object:
        assert isinstance(ours, np.ndarray), where
        assert_same(ours.tolist(), theirs.tolist(), rtol, where)
    elif np.asarray(theirs).dtype.kind in "fiu":
        assert not isinstance(ours, pd.Series | pd.DataFrame | list), where
        assert np.shape(ours) == np.shape(theirs), where
        size = np.abs(np.asarray(theirs)[np.isfinite(theirs)]).max(initial=0)
        # A tail probability is as accurate as its logarithm.
        tails = 50 if 0 < size < 1e-3 else 1
        np.testing.assert_allclose(ours, theirs, rtol * tails, rtol * size, err_msg=where)
    else:
        assert np.array_equal(ours, theirs), where


@pytest.fixture
def same():
    """Run `script(library)` under both imports and compare all that it returns."""
    pytest.importorskip("statsmodels", minversion="0.15")

    def check(script, rtol=1e-9):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            theirs = script(library("statsmodels"))
        assert_same(script(library("linmod.statsmodels")), theirs, rtol)

    return check


def make_data(seed, n):
    random = np.random.default_rng(seed)
    data = pd.DataFrame(
        {
            "x": random.normal(size=n),
            "z": random.uniform(1, 5, n),
            "big": random.normal(5e3, 1e3, n),
            "g": random.choice(["lo", "mid", "top"], n, p=[0.45, 0.3, 0.25]),
            "h": random.choice(["u", "v"], n),
            "k": random.integers(1, 4, n),
            "firm": random.integers(0, 12, n),
            "year": random.integers(0, 9, n),
            "w": random.uniform(0.5, 2, n),
            "f": random.integers(1, 5, n),
        },
        index=[f"r{i}" for i in range(n)] if seed % 2 else random.permutation(n) + 100,
    )
    eta = 0.5 * data.x - 0.15 * data.z + 0.4 * (data.g == "mid") + 0.3
    return data.assign(
        y=(3 + eta + random.normal(size=n) * data.z / 3) * 10.0 ** (seed * 2 - 2),
        b=(eta + random.logistic(size=n) > 0).astype(int),
        c=random.poisson(np.exp(eta + 1.2)),
        pos=random.gamma(12, (5 + eta) / 12),
        level=data.k / 2,
        flag=data.z > 3,
        grade=pd.Categorical(data.g, ["top", "lo", "mid"], ordered=True),
        gap=data.x.where(random.uniform(size=n) > 0.1) ** 2,
        **{"a b": data.w * data.z},
    )


@pytest.fixture(params=[(0, 70), (1, 150), (4, 400)], ids=["small", "labelled", "large"])
def varied(request):
    """Frames that differ in size, in their index and in the response's magnitude."""
    return make_data(*request.param)


@pytest.fixture
def data():
    return make_data(1, 150)
