"""Time absorbed effects beside fereg, pyfixest and fixest, and then one very large fit.

python benches/absorbed.py [NAME ...] [--write] [--rscript PATH]
"""

from __future__ import annotations

import argparse
import importlib
import shutil
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import publish
from timing import median_seconds, resident, show

import linmod

YEARS = 10
FIXEST = """
arguments <- commandArgs(TRUE)
d <- read.csv(arguments[1])
fit <- if (arguments[3] == "poisson") fixest::fepois else fixest::feols
formula <- as.formula(arguments[2])
once <- function() system.time(found <<- fit(formula, d, vcov = ~worker, nthreads = 0, notes = FALSE))[[3]]
times <- once()
if (times < 5) times <- replicate(3, once())
cat(median(times), format(coef(found)[1], digits = 17))
"""


def panel(workers: int, movers: float | None = None, columns: int = 3, counts: bool = False) -> pd.DataFrame:
    """Shuffled rows of workers in ten years, with a firm for every ten workers.

    Each row's firm is random, unless a share of `movers` go each year to one at most three along a ring.
    """
    rng, firms, n = np.random.default_rng(1), workers // 10, workers * YEARS
    worker, year = np.divmod(order := rng.permutation(n), YEARS)
    firm = rng.integers(firms, size=n)
    if movers is not None:
        steps = rng.choice([-3, -2, -1, 1, 2, 3], (workers, YEARS)) * (rng.random((workers, YEARS)) < movers)
        firm = (firm[:workers, None] + steps.cumsum(axis=1)).ravel()[order] % firms
    effects = rng.standard_normal(workers)[worker] + rng.standard_normal(firms)[firm] + np.sin(year)
    x = {f"x{j}": rng.standard_normal(n) + effects / 4 for j in range(columns)}
    eta = sum(x.values()) / columns + effects / 2
    y = rng.poisson(np.exp(eta)) if counts else rng.normal(eta)
    return pd.DataFrame({"y": y, **x, "worker": worker, "firm": firm, "year": year})


def with_text_keys() -> pd.DataFrame:
    frame = panel(200_000)
    return frame.assign(**{name: name[0] + frame[name].astype(str) for name in ("worker", "firm", "year")})


class Workload(NamedTuple):
    name: str
    shape: str
    make: Callable[[], pd.DataFrame]
    factors: str = "worker + firm + year"
    family: str = "gaussian"

    def formula(self, frame: pd.DataFrame) -> str:
        return f"y ~ {' + '.join(name for name in frame if name[0] == 'x')} | {self.factors}"


WORKLOADS = [
    Workload(
        "absorb-easy", "2M rows x 3; 200k workers, 20k firms at random, 10 years", partial(panel, 200_000)
    ),
    Workload("absorb-hard", "the same, but 5% move each year, along a ring", partial(panel, 200_000, 0.05)),
    Workload(
        "absorb-poisson",
        "half of absorb-easy, Poisson",
        partial(panel, 100_000, counts=True),
        family="poisson",
    ),
    Workload("absorb-one", "absorb-easy, workers alone", partial(panel, 200_000), "worker"),
    Workload("absorb-ten", "absorb-easy, 10 covariates", partial(panel, 200_000, columns=10)),
    Workload("absorb-text", "absorb-easy, text keys", with_text_keys),
    Workload("absorb-small", "1,000 rows x 3", partial(panel, 100)),
    Workload("absorb-small-poisson", "the same, Poisson", partial(panel, 100, counts=True), family="poisson"),
]


# Each contender goes from the frame to errors clustered by worker, and returns the first estimate.


def ours(workload: Workload, frame: pd.DataFrame) -> float:
    function = linmod.lm if workload.family == "gaussian" else partial(linmod.glm, family=workload.family)
    fit = function(workload.formula(frame), frame).with_vcov(cluster="worker")
    return (fit.se, fit.coef)[1].iloc[0]


def peer(package: str, workload: Workload, frame: pd.DataFrame) -> float:
    function = getattr(
        importlib.import_module(package), "feols" if workload.family == "gaussian" else "fepois"
    )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        fit = function(workload.formula(frame), frame, vcov={"CRV1": "worker"})
    return (fit.se(), fit.coef())[1].iloc[0]


def fixest(workload: Workload, frame: pd.DataFrame) -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as folder:
        frame.to_csv(path := f"{folder}/d.csv", index=False)
        Path(folder, "fit.R").write_text(FIXEST)
        command = [OPTIONS.rscript, f"{folder}/fit.R", path, workload.formula(frame), workload.family]
        seconds, estimate = map(float, subprocess.check_output(command, text=True).split())
    return seconds, estimate


def compare(workload: Workload) -> list[str]:
    frame = workload.make()
    (seconds, estimate), peers, failed = median_seconds(partial(ours, workload, frame)), {}, []
    for package in OPTIONS.peers:
        try:
            peers[package] = median_seconds(partial(peer, package, workload, frame))
        except ValueError:  # it did not converge
            failed.append(f"{package} fails")
    if OPTIONS.rscript:
        peers["fixest"] = fixest(workload, frame)
    fastest, *others = sorted(peers, key=lambda name: peers[name][0])
    return [
        workload.name,
        workload.shape,
        show(seconds),
        f"{fastest} {show(peers[fastest][0])}",
        f"**{peers[fastest][0] / seconds:.1f}x**",
        ", ".join([*(f"{name} {show(peers[name][0])}" for name in others), *failed]),
        f"{abs(estimate / peers[fastest][1] - 1):.0e}",
    ]


def large() -> None:
    """Print one fit's time, its input's size, and its peak memory beyond that. It has a process to itself."""
    rng, n = np.random.default_rng(1), 50_000_000
    columns = {"worker": rng.integers(n // 10, size=n), "firm": rng.integers(n // 100, size=n)}
    frame = pd.DataFrame(
        columns | {name: rng.standard_normal(n) for name in ("y", "x0", "x1", "x2")}, copy=False
    )
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before, start = resident("VmRSS"), time.perf_counter()
    linmod.lm("y ~ x0 + x1 + x2 | worker + firm", frame)
    sizes = frame.memory_usage().sum(), resident("VmHWM") - before
    print(show(time.perf_counter() - start), *(f"{size / 1e6:,.0f} MB" for size in sizes), sep="|")


def main() -> None:
    rows = []
    for workload in WORKLOADS:
        if not OPTIONS.names or workload.name in OPTIONS.names:
            rows.append(compare(workload))
            print(" | ".join(rows[-1]), flush=True)
    if OPTIONS.write and rows:
        headers = [
            "Workload",
            "Shape",
            "linmod",
            "Fastest peer",
            "Ratio",
            "Other peers",
            "Estimates differ by",
        ]
        publish.write_section("absorbed", publish.markdown(headers, rows))
    if not OPTIONS.names or "large" in OPTIONS.names:
        printed = subprocess.check_output([sys.executable, __file__, "--large"], text=True)
        print(row := ["50M rows x 3; 5M and 500,000 levels", *printed.strip().split("|")])
        if OPTIONS.write:
            headers = ["Fit", "Time", "Input", "Memory beyond the input"]
            publish.write_section("absorbed-large", publish.markdown(headers, [row]))


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("names", nargs="*", help="workloads to run, or 'large'; all by default")
parser.add_argument("--write", action="store_true", help="put the tables in the docs")
parser.add_argument("--peers", nargs="+", default=["fereg", "pyfixest"], help="the Python packages to time")
parser.add_argument("--rscript", default=shutil.which("Rscript"), help="without R, fixest is left out")
parser.add_argument("--large", action="store_true", help=argparse.SUPPRESS)
OPTIONS = parser.parse_args(None if __name__ == "__main__" else [])

if __name__ == "__main__":
    large() if OPTIONS.large else main()
