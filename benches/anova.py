"""Time the forms of ANOVA and the effect sizes beside R's, and 1,000 responses beside NumPy's bare products.

python benches/anova.py [--write] [--rscript PATH] [--cpu]

R has no Games-Howell test of its own, so that peer is its formula on `ptukey` and `qtukey`.
"""

from __future__ import annotations

import argparse
import shutil
import subprocess
import tempfile
import time
import timeit
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import publish
from timing import median_seconds, show

import linmod

SIZES = (200, 100_000)


def trial(rows: int) -> pd.DataFrame:
    """Subjects seen at four times, in two arms of each of five blocks."""
    rng, subject = np.random.default_rng(1), np.arange(rows) // 4
    factors = {"id": subject, "time": np.arange(rows) % 4, "arm": subject % 2, "block": subject // 2 % 5}
    frame = pd.DataFrame(
        {name: pd.Categorical([f"L{code}" for code in codes]) for name, codes in factors.items()}
    )
    frame[["x", "u", "v"]] = rng.standard_normal((rows, 3))
    age, own = rng.standard_normal((2, rows // 4))[:, subject]
    noise = rng.standard_normal(rows)
    return frame.assign(age=age, y=0.3 * (factors["arm"] + factors["time"] + frame.x + age) + own + noise)


def calls(d: pd.DataFrame) -> dict[str, Callable[[], Any]]:
    """Under the names that anova.R gives them."""

    def several() -> Any:
        return linmod.lm("cbind(y, u, v) ~ arm * time + x", d)

    def strata() -> Any:
        return linmod.aov("y ~ arm * time + Error(block / arm)", d)

    def repeated() -> Any:
        return linmod.ez_anova(d, "y", "id", between="arm", within="time", covariates="age")

    fit, responses, plots, ez = linmod.lm("y ~ arm * time + x", d), several(), strata(), repeated()
    table, means = linmod.anova(fit), linmod.emmeans(fit, "time")
    return {
        "lm, 3 responses": lambda: several().coef,
        "summary, 3 responses": responses.summary,
        "MANOVA": lambda: linmod.anova(responses),
        "aov, split plot": strata,
        "emmeans of aov": lambda: linmod.emmeans(plots, "arm").pairs(),
        "ez_anova with a covariate": repeated,
        "emmeans of ez_anova": lambda: linmod.emmeans(ez, "time").pairs(),
        "oneway_test": lambda: linmod.oneway_test("y ~ time", d),
        "games_howell": lambda: linmod.games_howell("y ~ time", d),
        "effect_sizes": lambda: linmod.effect_sizes(table),
        "cohens_d": lambda: linmod.cohens_d(means),
        "standardized_coef": lambda: linmod.standardized_coef(fit),
    }


def seconds(call: Callable[[], Any]) -> float:
    if OPTIONS.cpu:
        return min(timeit.repeat(call, timer=time.process_time, number=1, repeat=8))
    return median_seconds(call)[0]


def in_r(frame: pd.DataFrame) -> dict[str, float]:
    if not OPTIONS.rscript:
        return {}
    with tempfile.TemporaryDirectory() as folder:
        frame.to_csv(path := Path(folder) / "data.csv", index=False)
        timing = ["cpu", "0.1"] if OPTIONS.cpu else ["wall", "1"]
        command = [OPTIONS.rscript, Path(__file__).with_suffix(".R"), path, *timing]
        printed = subprocess.check_output(command, text=True, stderr=subprocess.DEVNULL)
    return {
        name: float(value)
        for name, value in (line.split("|") for line in printed.splitlines() if "|" in line)
    }


def many_responses() -> list[list[str]]:
    """The floor is `X.T @ Y` and each column's sum of squares, on the faster of Y's two layouts."""
    rng = np.random.default_rng(1)
    x = rng.standard_normal((10_000, 10))
    by_row = x @ rng.standard_normal((10, 1000)) + rng.standard_normal((10_000, 1000))
    by_column, names = np.asfortranarray(by_row), [f"y{j}" for j in range(1000)]
    floor = min(seconds(lambda y=y: (x.T @ y, np.einsum("ij,ij->j", y, y))) for y in (by_row, by_column))
    frame = pd.DataFrame(
        np.asfortranarray(np.hstack([x, by_row])), columns=[f"x{j}" for j in range(10)] + names
    )
    forms = {
        "1,000 columns of a frame": (f"cbind({', '.join(names)}) ~ {' + '.join(frame.columns[:10])}", frame),
        "a matrix stored by columns": ("Y ~ X", {"Y": by_column, "X": x}),
        "a matrix stored by rows": ("Y ~ X", {"Y": by_row, "X": x}),
    }

    def fitted(formula: str, data: Any) -> Any:
        fit = linmod.lm(formula, data)
        return fit.coef, fit.se

    times = {name: seconds(lambda form=form: fitted(*form)) for name, form in forms.items()}
    return [[name, show(own), show(floor), f"{own / floor:.2f}", "2"] for name, own in times.items()]


def main() -> None:
    if OPTIONS.cpu:
        linmod.set_threads(1)
    rows: dict[str, list[str]] = {}
    for size in SIZES:
        peer = in_r(frame := trial(size))
        for name, call in calls(frame).items():
            own = seconds(call)
            ratio = f"{show(peer[name])} ({peer[name] / own:.1f}x)" if peer else ""
            rows.setdefault(name, [name]).extend([show(own), ratio])
    tables = {
        "anova": (["Call", "200 rows", "R", "100,000 rows", "R"], list(rows.values())),
        "anova-responses": (["Responses", "linmod", "NumPy", "Multiple", "At most"], many_responses()),
    }
    for name, table in tables.items():
        print(text := publish.markdown(*table))
        if OPTIONS.write:
            publish.write_section(name, text)


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--write", action="store_true", help="put the tables in the docs")
parser.add_argument("--rscript", default=shutil.which("Rscript"), help="without R, the ratios are left out")
parser.add_argument("--cpu", action="store_true", help="the least CPU time on one thread, for a busy machine")
OPTIONS = parser.parse_args(None if __name__ == "__main__" else [])

if __name__ == "__main__":
    main()
