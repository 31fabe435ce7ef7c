"""Fits on a real cluster of worker processes on loopback."""

import io
import os

import numpy as np
import pandas as pd
import pytest
from every_kind import KINDS, numbers, rows

from linmod import glm, lm

distributed = pytest.importorskip("distributed")


@pytest.fixture(scope="module")
def client():
    options = {
        "n_workers": 2,
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
    }
    with (
        distributed.LocalCluster(**options, silence_logs=60) as cluster,
        distributed.Client(cluster) as client,
    ):
        yield client


def test_workers_do_the_reading_and_the_fit_equals_the_one_in_memory(client, partitioned, data):
    here = os.getpid()

    def elsewhere(x):
        assert os.getpid() != here
        return x

    formula = "count ~ g + scale(f(x))"
    fit = glm(formula, partitioned(data), "poisson", env={"f": elsewhere})
    whole = glm(formula, data, "poisson", env={"f": np.asarray})
    for how in ({}, {"vcov": "HC3"}, {"cluster": "k"}):
        pd.testing.assert_frame_equal(fit.tidy(**how), whole.tidy(**how), rtol=1e-7, atol=0)


def test_only_small_results_travel(client):
    dd = pytest.importorskip("dask.dataframe")

    def partition(seed):
        return pd.DataFrame(np.random.default_rng(seed).random((100_000, 3)), columns=list("yxz"))

    def moved():
        return sum(client.run(lambda dask_worker: dask_worker.transfer_outgoing_bytes_total).values())

    before = moved()
    fit = lm("y ~ x + z", dd.from_map(partition, range(20)))
    assert fit.nobs == 2_000_000
    assert moved() - before < 100_000 * 3 * 8  # less than one partition


def test_a_worker_that_dies_during_the_fit_changes_nothing(client, partitioned, data, tmp_path):
    def die_on_the_second_pass(part):
        if 300 in part.index:
            reads = len(list(tmp_path.iterdir()))
            (tmp_path / str(reads)).write_text(str(os.getpid()))
            if reads == 1:
                os._exit(1)
        return part

    data = data.drop(columns="g")
    fit = lm("y ~ x + factor(k)", partitioned(data).map_partitions(die_on_the_second_pass, meta=data[:0]))
    assert (tmp_path / "1").read_text() != (tmp_path / "2").read_text()
    pd.testing.assert_frame_equal(fit.tidy(), lm("y ~ x + factor(k)", data).tidy(), rtol=1e-9, atol=0)


@pytest.mark.parametrize("name", os.environ.get("LINMOD_TEST_KILLS", "lmer poisson_net hurdle").split())
def test_nor_does_one_that_dies_in_another_kinds_last_pass(name, client, partitioned, tmp_path):
    kind, data = KINDS[name], rows(600)

    def fit(folder, fatal):
        def count_and_die(part):
            if 300 in part.index:
                (folder / str(reads := len(list(folder.iterdir())))).write_text(str(os.getpid()))
                if reads == fatal:
                    os._exit(1)
            return part

        folder.mkdir()
        found = kind.fit(partitioned(data).map_partitions(count_and_die, meta=data[:0]))
        return len(list(folder.iterdir())), numbers(kind.tables(found, data[:20]))

    passes, expected = fit(tmp_path / "calm", None)
    more, found = fit(tmp_path / "killed", passes - 1)
    assert more > passes
    np.testing.assert_array_equal(found, expected)


def test_progress_counts_partitions_on_a_terminal(client, partitioned, data, monkeypatch):
    stream = io.StringIO()
    stream.isatty = lambda: True
    monkeypatch.setattr("sys.stderr", stream)
    monkeypatch.setattr("linmod.data.batches.PATIENCE", 0)
    assert lm("y ~ x", partitioned(data)).nobs == data.y.count()
    assert "fitting" in stream.getvalue() and "/6" in stream.getvalue()
