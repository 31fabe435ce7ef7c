"""The limits on threads that other libraries and their workers set."""

import os
import runpy
import subprocess
import sys

import pytest

import linmod


@pytest.mark.parametrize(
    ("ours", "openmp", "expected"),
    [
        ("", "1", 1),
        ("", " 4,2", 4),
        ("", "99999", 1024),
        ("3", "1", 3),
        *(("", junk, 7) for junk in ("", "0", "-1", "many", "2.5", ",2", "9" * 5000)),
    ],
    ids=lambda value: str(value)[:8],
)
def test_openmps_variable_counts_unless_ours_is_set(ours, openmp, expected, monkeypatch):
    monkeypatch.setenv("LINMOD_THREADS", ours)
    monkeypatch.setenv("OMP_NUM_THREADS", openmp)
    monkeypatch.setitem(sys.modules, "threadpoolctl", None)  # as if it were not installed
    before = linmod.get_threads()
    try:
        linmod.set_threads(7)
        runpy.run_path(linmod.settings.__file__)
        assert linmod.get_threads() == expected
    finally:
        linmod.set_threads(before)


@pytest.mark.parametrize(
    "imports", ["linmod, threadpoolctl", "threadpoolctl; threadpoolctl.threadpool_info()"]
)
def test_threadpoolctl_limits_the_engine_whichever_is_imported_first(imports):
    pytest.importorskip("threadpoolctl")
    code = (
        f"import {imports}; import linmod\n"
        "with threadpoolctl.threadpool_limits(1): print(linmod.get_threads())\n"
        "print(*(p['num_threads'] for p in threadpoolctl.threadpool_info() if p['user_api'] == 'linmod'))"
    )
    env = os.environ | {"LINMOD_THREADS": "3"}
    assert subprocess.check_output([sys.executable, "-c", code], text=True, env=env).split() == ["1", "3"]
