"""One awkward frame, and the same rows as each kind of lazy data."""

import numpy as np
import pandas as pd
import pytest

# Batch boundaries, with empty batches first and in the middle.
CUTS = [0, 0, 150, 200, 200, 420, 600]


@pytest.fixture(scope="session")
def data():
    """The levels "early" and "a" are each in one batch only, and one batch has no usable row."""
    rng = np.random.default_rng(6)
    n = CUTS[-1]
    frame = pd.DataFrame(
        {
            "x": np.sort(rng.normal(5, 2, n)),
            "z": rng.uniform(1, 3, n),
            "k": rng.choice([5, 10, 200], n),
            "g": rng.choice(["m", "t"], n).astype(object),
            "w": rng.integers(0, 4, n).astype(float),
            "unused": np.nan,
        }
    )
    frame.loc[:20, "g"], frame.loc[560:, "g"], frame.loc[570:, "k"] = "early", "a", 7
    frame["y"] = frame.x + frame.z + rng.normal(size=n)
    frame["count"] = rng.negative_binomial(3, 3 / (3 + frame.z))
    frame["outcome"] = np.where(rng.random(n) < 0.4, "yes", "no")
    frame.loc[150:199, "g"] = None
    frame.loc[::37, "y"] = np.nan
    return frame


def as_dataset(frame, folder):
    pa, pq, ds = (pytest.importorskip(f"pyarrow{name}") for name in ("", ".parquet", ".dataset"))
    table = pa.Table.from_pandas(frame, preserve_index=False)
    for j in range(len(CUTS) - 1):
        pq.write_table(table[CUTS[j] : CUTS[j + 1]], folder / f"{j}.parquet", row_group_size=120)
    return ds.dataset(folder)


def as_lazy_frame(frame, folder):
    as_dataset(frame, folder)
    return pytest.importorskip("polars").scan_parquet(folder)


def as_dask(frame, folder=None):
    dask, dd = pytest.importorskip("dask"), pytest.importorskip("dask.dataframe")
    parts = [dask.delayed(frame.iloc[CUTS[j] : CUTS[j + 1]]) for j in range(len(CUTS) - 1)]
    return dd.from_delayed(parts, meta=frame.iloc[:0], verify_meta=False)


@pytest.fixture(params=[as_dataset, as_lazy_frame, as_dask], ids=["arrow", "polars", "dask"])
def lazy(request, tmp_path, monkeypatch):
    """A function from a frame to lazy data, read in small batches."""
    monkeypatch.setattr("linmod.data.batches.BATCH_ROWS", 130)
    return lambda frame: request.param(frame, tmp_path)


@pytest.fixture
def partitioned():
    return as_dask
