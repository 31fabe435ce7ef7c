"""Threads, forks, interruption, memory and instruction sets."""

import json
import multiprocessing
import os
import subprocess
import sys
import textwrap
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from every_kind import KINDS, numbers, rows
from numpy.testing import assert_allclose, assert_array_equal
from support import ROOT

import linmod
from linmod import LinmodError, _native, families, glm, lm, lm_fit

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's signals, forks and limits")


def answers(n=60_000):
    """Numbers from every kind of pass that the engine makes."""
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.normal(size=n), "t": rng.uniform(20, 30, n), "w": rng.integers(1, 4, n)})
    data["k"] = pd.Categorical(rng.integers(60, size=n))
    data["count"] = rng.negative_binomial(3, 1 / (1 + np.exp(0.3 * data["x"])))
    data = data.assign(amount=data["count"] + rng.gamma(2, size=n), hit=data["count"] > 2)
    fits = [
        lm("amount ~ x + k", data, weights="w"),
        lm("amount ~ x + t + I(t^2) + I(t^3)", data),
        lm_fit(rng.normal(size=(n // 30, 250)), rng.normal(size=n // 30)),
        glm("count ~ x + k", data, "negative_binomial"),
        glm("hit ~ x + t", data, "binomial", firth=True),
        glm("count ~ x + t", data, families.Tweedie(1.5)),
        *(glm("hit ~ x + t", data, "binomial", link=link) for link in ("probit", "cloglog", "cauchit")),
        *(glm("amount ~ x", data, name, link="log", weights="w") for name in ("inverse_gaussian", "gamma")),
    ]
    numbers = [np.r_[fit.coef, fit.se, fit.deviance, np.asarray(fit.fitted)[::999]] for fit in fits]
    rest = [fits[-1].confint(), fits[0].vcov("HC3").iloc[1], fits[0].influence()[::999]]
    return np.concatenate([*numbers, *map(np.ravel, rest)])


def answers_of_every_kind(n=30_000):
    """Enough rows and levels for each kind to use its threads."""
    data = rows(n, units=n // 30)
    return np.concatenate([numbers(kind.tables(kind.fit(data), data[:40])) for kind in KINDS.values()])


@pytest.fixture(scope="module")
def expected_of_every_kind():
    return answers_of_every_kind()


@pytest.fixture(scope="module")
def expected():
    return answers()


def run(script, **environment):
    """What a script prints in a new interpreter, which can import this file."""
    path = os.pathsep.join([str(ROOT / "tests"), str(ROOT / "tests" / "engine"), *sys.path])
    environment = os.environ | {"PYTHONPATH": path, "OPENBLAS_NUM_THREADS": "1"} | environment
    command = [sys.executable, "-c", textwrap.dedent(script)]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("count", [1, 3, 16])
def test_results_are_bit_identical_for_any_thread_count(count, expected, expected_of_every_kind):
    before = linmod.get_threads()
    try:
        linmod.set_threads(count)
        assert linmod.get_threads() == count
        assert_array_equal(answers(), expected)
        assert_array_equal(answers_of_every_kind(), expected_of_every_kind)
    finally:
        linmod.set_threads(before)


@pytest.mark.parametrize(("work", "n"), [(answers, 9000), (answers_of_every_kind, 3000)])
def test_many_python_threads_fit_at_once(work, n):
    alone = work(n)
    with ThreadPoolExecutor(8) as pool:
        for found in pool.map(work, [n] * 8):
            assert_array_equal(found, alone)


def test_the_gil_is_released():
    """With the switch interval this long, the other thread runs only when the engine lets it."""
    rng = np.random.default_rng(0)
    table = lm_fit(rng.normal(size=(20_000, 300)), rng.normal(size=20_000)).model.observations.engine(
        "a test"
    )
    go, ran, interval = threading.Event(), threading.Event(), sys.getswitchinterval()
    other = threading.Thread(target=lambda: go.wait() and ran.set())
    sys.setswitchinterval(1000)
    try:
        other.start()
        go.set()
        assert not ran.is_set()
        assert any(_native.lm(*table) and ran.is_set() for _ in range(100))
    finally:
        sys.setswitchinterval(interval)
        other.join()


@linux_only
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_can_fit(expected, expected_of_every_kind):
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert_array_equal(pool.apply_async(answers).get(120), expected)
        assert_array_equal(pool.apply_async(answers_of_every_kind).get(120), expected_of_every_kind)


@linux_only
def test_ctrl_c_stops_a_long_fit():
    """Left alone, this fit would take minutes. Its rows are overlapping windows on one small array."""
    printed = run("""
        import os, signal, threading, traceback
        import numpy as np
        from linmod import glm_fit, lm_fit

        signal.signal(signal.SIGINT, signal.default_int_handler)
        rng, n, p = np.random.default_rng(0), 200_000, 1500
        X = np.lib.stride_tricks.sliding_window_view(rng.normal(size=n + p - 1), p)
        threading.Timer(1.5, os.kill, (os.getpid(), signal.SIGINT)).start()
        try:
            glm_fit(X, rng.integers(2, size=n), "binomial", firth=True)
        except KeyboardInterrupt:
            print(traceback.format_exc())
        print("then", lm_fit(X[:50, :2], X[:50, 2]).rank)
    """)
    assert "KeyboardInterrupt" in printed and "_native." in printed and "then 2" in printed


@linux_only
def test_under_a_memory_cap_a_long_fit_runs_and_a_wide_one_is_refused():
    printed = run(
        """
        import resource
        import numpy as np, pandas as pd, scipy.special
        from linmod import LinmodError, glm, lm

        rng, n = np.random.default_rng(0), 1_000_000
        data = pd.DataFrame({"y": rng.poisson(3, n), "x": rng.normal(size=n)})
        for levels in (500, 3000, 4000, 5000, 50_000):
            data[f"k{levels}"] = pd.Categorical(rng.integers(levels, size=n))
        used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + 300_000_000,) * 2)
        for column in data.columns[2:]:
            for fit in (lm, lambda *given: glm(*given, "poisson")):
                try:
                    print(fit(f"y ~ x + {column}", data).rank)
                except LinmodError as error:
                    print("refused" if "memory" in str(error) else error)
    """,
        LINMOD_THREADS="2",
    ).split()
    assert printed[:2] == ["501"] * 2 and printed[-4:] == ["refused"] * 4
    assert set(printed) <= {"501", "3001", "4001", "refused"}


@linux_only
def test_under_any_memory_cap_every_kind_fits_or_is_refused():
    """Each cap is tried in a child, and they rise until the fit succeeds. An abort prints its signal."""
    printed = run(
        """
        import os, resource
        import numpy as np
        from every_kind import KINDS, rows

        data = rows(200_000, units=5000).astype({"g": "category"})
        np.ones((300, 300)) @ np.ones((300, 300))  # so that BLAS has its buffers
        for name, kind in KINDS.items():
            kind.fit(rows(300)).tidy()
            for cap in np.geomspace(1e6, 1e9, 25):
                if not (child := os.fork()):
                    used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
                    resource.setrlimit(resource.RLIMIT_AS, (used + int(cap),) * 2)
                    try:
                        kind.fit(data, weights="w").tidy()
                    except MemoryError:
                        os._exit(2)
                    os._exit(0)
                if (status := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])) != 2:
                    break
            print(name, status)
    """,
        LINMOD_THREADS="2",
        # So that glibc keeps no freed memory, which the cap would not count.
        MALLOC_ARENA_MAX="1",
        MALLOC_MMAP_THRESHOLD_="65536",
    )
    assert printed.splitlines() == [f"{name} 0" for name in KINDS]


@linux_only
def test_many_small_fits_leave_memory_flat():
    """Set LINMOD_TEST_FITS=100000 for the long version."""
    growth = run(f"""
        import resource
        import numpy as np, pandas as pd
        from linmod import glm, lm

        rng = np.random.default_rng(0)
        def resident_after(fits):
            for i in range(fits // 2):
                data = {{"y": rng.poisson(9, 50), "x": rng.normal(size=50), "g": ["a", "b"] * 25}}
                lm(f"y ~ I(x + {{i}}) + g", data).se, glm("y ~ x + g", data, "poisson").fitted
            return int(open("/proc/self/statm").read().split()[1]) * resource.getpagesize()
        before = resident_after(2000)
        print(resident_after({int(os.environ.get("LINMOD_TEST_FITS", 3000))}) - before)
    """)
    assert int(growth) < 1_000_000


@pytest.mark.parametrize("path", ["portable", "avx2"])
def test_every_instruction_set_gives_the_same_answers(path, expected):
    script = (
        "import json, linmod, test_stress; print(json.dumps([linmod.get_simd(), *test_stress.answers()]))"
    )
    used, *found = json.loads(run(script, LINMOD_SIMD=path))
    if used != path:
        pytest.skip(f"this processor has no {path}")
    assert_allclose(found, expected, rtol=1e-8, atol=1e-11)


@pytest.mark.parametrize("n", [50, 400_000])
@pytest.mark.parametrize("kind", ["frame", "dict", "matrix"])
def test_a_fit_is_unchanged_by_later_edits_or_notices_them(kind, n):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(n, 2)), rng.normal(size=n)
    data = {"x": X[:, 0], "y": y} if kind == "dict" else pd.DataFrame({"x": X[:, 0], "y": y})
    fit = lm_fit(X, y) if kind == "matrix" else lm("y ~ x", data)
    coef, residuals = np.array(fit.coef), np.array(fit.residuals())
    for result in (fit.coef, fit.residuals()):
        result[:] = 0
    X[7, 0] = 99
    if kind == "frame":
        data.loc[7, "x"] = 99
    assert_array_equal(fit.coef, coef)
    try:
        assert_array_equal(fit.residuals(), residuals)
    except LinmodError as error:
        assert n > 50 and "edited in place" in str(error)


def test_writes_from_another_thread_spoil_numbers_but_not_memory():
    """The engine reads these arrays in place, without the GIL. A stray access would end the process."""
    printed = run("""
        import threading
        import numpy as np
        from linmod import LinmodError, _native

        rng, n = np.random.default_rng(0), 200_000
        x, y = rng.normal(size=(2, n))
        codes, keys, rows = rng.integers(9, size=n), rng.integers(50, size=n), np.arange(0, n, 2)
        layout = _native.Layout([[], [[0]], [(0, 9, 0)], [[0], (0, 9, 0)]])
        whole, part = (_native.Table(layout, n, [x], [codes], index, y) for index in (None, rows))
        done = threading.Event()

        def scribble():
            kept = [(array, array.copy()) for array in (codes, keys, rows)]
            while not done.is_set():
                for array, values in kept:
                    array[::3] = rng.choice([-1, 0, 7, 2**40, -(2**62)])
                    array[:] = values

        writer = threading.Thread(target=scribble)
        writer.start()
        try:
            for _ in range(20):
                groups = _native.Groups(keys, 50)
                grouped = np.concatenate([groups.rows(group) for group in range(50)])
                assert len(np.unique(grouped)) == len(grouped) == groups.sizes().sum()
                assert len(groups.lm(whole)["coef"]) == 50
                assert part.matrix().shape == (n // 2, 18)
                try:
                    _native.lm(part)
                except LinmodError:
                    pass
        finally:
            done.set()
            writer.join()
        print("survived")
    """)
    assert printed.split() == ["survived"]
