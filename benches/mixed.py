"""Time mixed models beside glmm, mixedlm and lme4, then what follows a fit, then two very large fits.

python benches/mixed.py [NAME ...] [--write] [--rscript PATH]

Two workloads are lme4's own data, so they need R.
"""

from __future__ import annotations

import argparse
import shutil
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import publish
from timing import median_seconds, resident, show

import linmod

HERE = Path(__file__).resolve().parent
MILLION = 1_000_000


def categories(codes: np.ndarray) -> pd.Categorical:
    return pd.Categorical.from_codes(codes, [f"L{level:06}" for level in range(codes.max() + 1)])


def slopes(rows: int, groups: int, binary: bool = False) -> pd.DataFrame:
    """Shuffled rows of groups that differ in level and, unless the response is binary, in slope."""
    rng = np.random.default_rng(1)
    g, x = rng.permutation(rows) % groups, rng.standard_normal(rows)
    level, slope = rng.multivariate_normal([0.3, 0.5], [[1, 0.15], [0.15, 0.25]], groups).T
    noise = rng.logistic(size=rows) if binary else rng.standard_normal(rows)
    y = level[g] + (0.5 if binary else slope[g]) * x + noise
    return pd.DataFrame({"y": (y > 0) * 1.0 if binary else y, "x": x, "g": categories(g)})


def maximal() -> pd.DataFrame:
    """Every subject sees every item once, in one cell of a 2 x 2 design."""
    rng = np.random.default_rng(1)
    subject, item = np.indices((56, 32)).reshape(2, -1)
    a, b = (subject + item) % 2 - 0.5, (subject + item) // 2 % 2 - 0.5
    root = np.linalg.cholesky(0.7 * np.eye(4) + 0.3) * np.array([[0.8], [0.5], [0.4], [0.4]])
    effects = (root @ rng.standard_normal((4, 56)))[:, subject] + (root @ rng.standard_normal((4, 32)))[
        :, item
    ]
    y = ((effects + 0.3) * [np.ones(len(a)), a, b, a * b]).sum(axis=0) + rng.standard_normal(len(a))
    groups = {"subject": categories(subject), "item": categories(item)}
    return pd.DataFrame({"y": y, "a": a, "b": b, "ab": a * b, **groups})  # glmm takes no a:b among effects


def crossed(rows: int, first: int, second: int) -> pd.DataFrame:
    rng = np.random.default_rng(1)
    g, h, x = rng.permutation(rows) % first, rng.permutation(rows) % second, rng.standard_normal(rows)
    y = x + rng.standard_normal(first)[g] + rng.normal(0, 0.5, second)[h] + rng.standard_normal(rows)
    return pd.DataFrame({"y": y, "x": x, "g": g, "h": h})


def from_lme4(name: str, factors: list[str]) -> pd.DataFrame | None:
    if not OPTIONS.rscript:
        return None
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run([OPTIONS.rscript, HERE / "mixed.R", "data", name, f"{folder}/d.csv"], check=True)
        frame = pd.read_csv(f"{folder}/d.csv")
    frame = frame.assign(**{name: frame[name].astype(str).astype("category") for name in factors})
    return frame.assign(y=(frame["r2"] == "Y") * 1.0) if name == "VerbAgg" else frame


class Workload(NamedTuple):
    name: str
    shape: str
    target: float
    make: Callable[[], pd.DataFrame | None]
    formula: str
    family: str = "gaussian"

    def fit(self, frame: pd.DataFrame) -> Any:
        if self.family == "gaussian":
            return linmod.lmer(self.formula, frame)
        return linmod.glmer(self.formula, frame, self.family)


SLOPES = "y ~ x + (1 + x | g)"
WORKLOADS = [
    Workload("lmer-small", "18 groups of 10, with slopes", 2, partial(slopes, 180, 18), SLOPES),
    Workload("lmer-tall", "1M rows in 50k groups, with slopes", 5, partial(slopes, MILLION, 50_000), SLOPES),
    Workload(
        "lmer-maximal",
        "56 subjects x 32 items, 4 effects each",
        5,
        maximal,
        "y ~ a + b + ab + (1 + a + b + ab | subject) + (1 + a + b + ab | item)",
    ),
    Workload(
        "lmer-crossed",
        "InstEval: 2,972 x 1,128 levels",
        2.5,
        partial(from_lme4, "InstEval", ["s", "d"]),
        "y ~ service + (1 | s) + (1 | d)",
    ),
    Workload(
        "glmer-tall",
        "200k binary rows in 10k groups",
        5,
        partial(slopes, 200_000, 10_000, binary=True),
        "y ~ x + (1 | g)",
        "binomial",
    ),
    Workload(
        "glmer-crossed",
        "VerbAgg: 316 x 24 levels",
        3,
        partial(from_lme4, "VerbAgg", ["id", "item", "Gender", "btype", "situ"]),
        "y ~ Anger + Gender + btype + situ + (1 | id) + (1 | item)",
        "binomial",
    ),
]


# Each contender goes from the frame to estimates and standard errors, and returns its criterion.


def ours(workload: Workload, frame: pd.DataFrame) -> float:
    fit = workload.fit(frame)
    return (fit.coef, fit.se, fit.deviance)[2]


def glmm(workload: Workload, frame: pd.DataFrame) -> float:
    import glmm

    return -2 * glmm.fit(frame, workload.formula, workload.family, satterthwaite=False).loglik


def mixedlm(workload: Workload, frame: pd.DataFrame) -> float:
    import mixedlm

    if workload.family == "gaussian":
        fit = mixedlm.lmer(workload.formula, frame)
    else:
        fit = mixedlm.glmer(workload.formula, frame, mixedlm.families.Binomial())
    return (fit.vcov(), fit.deviance)[1]


def lme4(workload: Workload, frame: pd.DataFrame) -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as folder:
        frame.to_csv(path := f"{folder}/d.csv", index=False)
        command = [OPTIONS.rscript, HERE / "mixed.R", "fit", path, workload.formula, workload.family]
        printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    seconds, criterion = map(float, printed.split())
    return seconds, criterion


def compare(workload: Workload, frame: pd.DataFrame) -> list[str]:
    seconds, criterion = median_seconds(partial(ours, workload, frame))
    peers = {}
    for peer in (glmm, mixedlm):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            peers[peer.__name__] = median_seconds(partial(peer, workload, frame))
    if OPTIONS.rscript:
        peers["lme4"] = lme4(workload, frame)
    fastest, *others = sorted(peers, key=lambda name: peers[name][0])
    return [
        workload.name,
        workload.shape,
        show(seconds),
        f"{fastest} {show(peers[fastest][0])}",
        f"**{peers[fastest][0] / seconds:.1f}x**",
        f"{workload.target:g}x",
        ", ".join(f"{name} {show(peers[name][0])}" for name in others),
        f"{criterion - peers[fastest][1]:+.0e}",
    ]


def afterwards(workload: Workload, frame: pd.DataFrame) -> list[str]:
    """Each call is the first on its fit, so it pays for the degrees of freedom."""
    by = workload.formula.split()[2]  # the first predictor
    calls = [
        lambda fit: str(fit.summary()),
        lambda fit: linmod.anova(fit, type=3),
        lambda fit: linmod.emmeans(fit, by).table,
        lambda fit: fit.ranef(),
    ]

    def timed(call: Callable[[Any], Any]) -> float:
        fit, start = workload.fit(frame), time.perf_counter()
        call(fit)
        return time.perf_counter() - start

    return [workload.name, *(show(float(np.median([timed(call) for _ in range(5)]))) for call in calls)]


LARGE = {
    "10M rows in 500,000 groups, with slopes": (partial(slopes, 10 * MILLION, 500_000), SLOPES),
    "1M rows, 50,000 x 5,000 crossed levels": (
        partial(crossed, MILLION, 50_000, 5000),
        "y ~ x + (1 | g) + (1 | h)",
    ),
}


def large(name: str) -> None:
    """Print one fit's time, and its peak memory beyond the input. It has a process to itself."""
    make, formula = LARGE[name]
    frame = make()
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before, start = resident("VmRSS"), time.perf_counter()
    assert linmod.lmer(formula, frame).converged
    print(f"{show(time.perf_counter() - start)}|{(resident('VmHWM') - before) / 1e6:,.0f} MB")


def main() -> None:
    tables: dict[str, list[list[str]]] = {"mixed": [], "mixed-after": [], "mixed-large": []}
    for workload in WORKLOADS:
        if (OPTIONS.names and workload.name not in OPTIONS.names) or (frame := workload.make()) is None:
            continue
        for name, measure in (("mixed", compare), ("mixed-after", afterwards)):
            tables[name].append(measure(workload, frame))
            print(" | ".join(tables[name][-1]), flush=True)
    for name in LARGE if not OPTIONS.names or "large" in OPTIONS.names else ():
        printed = subprocess.check_output([sys.executable, __file__, "--large", name], text=True)
        tables["mixed-large"].append([name, *printed.strip().split("|")])
        print(" | ".join(tables["mixed-large"][-1]), flush=True)
    headers = {
        "mixed": [
            "Workload",
            "Shape",
            "linmod",
            "Fastest peer",
            "Ratio",
            "Target",
            "Other peers",
            "Criterion",
        ],
        "mixed-after": ["After", "`summary`", "`anova`", "`emmeans`", "`ranef`"],
        "mixed-large": ["Fit", "Time", "Memory beyond the input"],
    }
    for name, rows in tables.items() if OPTIONS.write else ():
        publish.write_section(name, publish.markdown(headers[name], rows))


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("names", nargs="*", help="workloads to run, or 'large'; all by default")
parser.add_argument("--write", action="store_true", help="put the tables in the docs")
parser.add_argument("--rscript", default=shutil.which("Rscript"), help="without R, lme4 is left out")
parser.add_argument("--large", help=argparse.SUPPRESS)
OPTIONS = parser.parse_args(None if __name__ == "__main__" else [])

if __name__ == "__main__":
    large(OPTIONS.large) if OPTIONS.large else main()
