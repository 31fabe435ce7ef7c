"""Awkward inputs, each timed against the clean fit of its shape; then growth, memory and import time.

python benches/cliffs.py [--write]
"""

from __future__ import annotations

import argparse
import os
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path

import contenders as c
import numpy as np
import pandas as pd
import publish
from contenders import Call
from data import problem
from timing import median_seconds, show

import linmod

N = 1_000_000
Case = tuple[str, Call]


def numeric_cases() -> Iterator[Case]:
    clean, rng = problem(N, 20), np.random.default_rng(3)
    frame, x = clean.frame, clean.numerics
    yield "1M x 20", c.ours(clean)
    yield "weights", c.ours(clean, frame.assign(w=rng.uniform(1, 2, N)), weights="w")
    yield "1% missing in every column", c.ours(clean, frame.mask(rng.random(frame.shape) < 0.01))
    yield "float32 columns", c.ours(clean, frame.astype("float32"))
    yield "integer columns", c.ours(clean, (frame * 1000).astype("int64"))
    yield "Polars frame", c.ours(clean, c.to_polars(clean))
    matrix, y = clean.matrix(), frame["y"].to_numpy()
    yield "row-major array", lambda: linmod.lm_fit(matrix, y).se
    yield (
        "5 of the terms interactions",
        c.ours(clean, None, " + ".join(["y ~ x0", *x[1:15], *(f"x0:{v}" for v in x[15:])])),
    )
    yield (
        "5 of the terms transformed",
        c.ours(clean, None, " + ".join(["y ~ x0", *x[1:15], *(f"I({v}^2)" for v in x[15:])])),
    )
    yield "an aliased column", c.ours(clean, frame.assign(x19=frame["x0"] + frame["x1"]))
    year = rng.uniform(2000, 2020, N)
    yield "a raw quartic in the year", c.ours(clean, frame.assign(**{f"x{k}": year**k for k in range(1, 5)}))
    shared = rng.standard_normal(N)
    yield (
        "every column nearly the same",
        c.ours(clean, frame.assign(**{v: shared + 1e-7 * frame[v] for v in x})),
    )


def factor_cases() -> Iterator[Case]:
    clean = problem(N, 5, (10, 50, 500))
    frame = clean.frame
    yield "1M x 5, factors of 10, 50, 500", c.ours(clean)
    yield "text factors", c.ours(clean, frame.astype(dict.fromkeys(clean.factors, str)))
    nested = pd.Categorical(frame["f2"].cat.codes // 10)
    yield "one factor nested in another", c.ours(clean, frame.assign(f1=nested))
    yield (
        "a predictor constant within levels",
        c.ours(clean, frame.assign(x0=np.sin(frame["f2"].cat.codes * 1.0))),
    )


def cell_cases() -> Iterator[Case]:
    clean, formula = problem(N, 5, (10, 50)), "y ~ x0 + x1 + x2 + x3 + x4 + f0 * f1"
    first, second = (clean.frame[name].cat.codes for name in clean.factors)
    yield "1M x 5, 10 x 50 cells", c.ours(clean, None, formula)
    emptied = second.where((first + second) % 5 > 0, (second + 1) % 50)
    yield "a fifth of the cells empty", c.ours(clean, clean.frame.assign(f1=pd.Categorical(emptied)), formula)


def logistic_cases() -> Iterator[Case]:
    clean = problem(N, 20, family="binomial")
    frame = clean.frame
    yield "logistic, 1M x 20", c.ours(clean)
    yield "an aliased column", c.ours(clean, frame.assign(x19=frame["x0"] + frame["x1"]))
    year = np.random.default_rng(3).uniform(2000, 2020, N)
    yield "a raw quartic in the year", c.ours(clean, frame.assign(**{f"x{k}": year**k for k in range(1, 5)}))
    yield "quasi-separation", c.ours(clean, frame.assign(x19=frame["y"] * (np.arange(N) % 100 == 0)))


def cliffs() -> str:
    rows = []
    for cases in (numeric_cases, factor_cases, cell_cases, logistic_cases):
        clean = None
        for name, call in cases():
            seconds = median_seconds(call, 0.5)[0]
            rows.append(
                [name if clean else f"**{name}**", show(seconds), f"{seconds / clean:.1f}x" if clean else ""]
            )
            clean = clean or seconds
            print(*rows[-1], flush=True)
    return publish.markdown(["Input", "Time", "Against the clean fit"], rows)


def extra_memory(call: Call) -> float:
    """The megabytes by which `call` raises this process's peak resident size (Linux only)."""

    def peak() -> int:
        return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])

    Path("/proc/self/clear_refs").write_text("5")
    before = peak()
    call()
    return (peak() - before) / 1024


def growth() -> str:
    rows = []
    shapes = {"lm-tall": (20, (), "gaussian"), "logit-tall": (20, (), "binomial")}
    shapes |= {"lm-factors": (5, (10, 50, 500), "gaussian"), "poisson-factors": (5, (10, 50, 500), "poisson")}
    for name, shape in shapes.items():
        usual = median_seconds(c.ours(problem(N, *shape)))[0]
        large = problem(10 * N, *shape)
        memory, size = extra_memory(c.ours(large)), large.frame.memory_usage().sum() / 2**20
        tenfold = median_seconds(c.ours(large))[0]
        rows.append(
            [
                name,
                show(usual),
                show(tenfold),
                f"{tenfold / usual:.1f}x",
                f"{size:,.0f} MB",
                f"{memory:.1f} MB",
            ]
        )
        print(*rows[-1], flush=True)
    return publish.markdown(
        ["Workload", "1M rows", "10M rows", "Growth", "Input at 10M", "Peak beyond it"], rows
    )


def import_time() -> str:
    code = (
        "import time, pandas; start = time.perf_counter(); import linmod; print(time.perf_counter() - start)"
    )
    with tempfile.TemporaryDirectory() as cache:  # with bytecode, as an installed wheel has
        env = os.environ | {"PYTHONPYCACHEPREFIX": cache, "PYTHONDONTWRITEBYTECODE": ""}
        runs = [float(subprocess.check_output([sys.executable, "-c", code], env=env)) for _ in range(7)]
    print(text := f"`import linmod` adds {show(float(np.median(runs)))} to `import pandas`.")
    return text


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--write", action="store_true", help="put the tables in the docs")
    write = parser.parse_args().write
    warnings.simplefilter("ignore", linmod.LinmodWarning)
    sections = {"cliffs": cliffs(), "growth": growth(), "import": import_time()}
    for name, text in sections.items() if write else ():
        publish.write_section(name, text)


if __name__ == "__main__":
    main()
