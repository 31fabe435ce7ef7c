"""Time the drop-in's further models against statsmodels, and what the switch adds to a call.

    python benches/dropin.py [NAME ...] [--cpu] [--write]

Each script runs from a pandas frame to estimates and standard errors, with default settings. The targets are
10x on 100,000 rows and 2x on 100, and under 10% for the switch on 100,000 rows.
"""

from __future__ import annotations

import argparse
import importlib
import time
import warnings
from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd
import publish
from timing import in_turns, median_seconds, show

import linmod.statsmodels

COLUMNS = [f"x{j}" for j in range(8)]
TERMS = " + ".join(COLUMNS)
TARGETS = {100: 2, 100_000: 10}


def make_data(n: int) -> SimpleNamespace:
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(n, len(COLUMNS))), columns=COLUMNS)
    exog, eta, group = (
        frame.assign(const=1.0),
        frame.to_numpy() @ np.linspace(-0.3, 0.3, 8),
        np.arange(n) // 10,
    )
    counts = rng.negative_binomial(2, 2 / (2 + np.exp(1 + eta)))
    frame = frame.assign(
        y=eta + rng.standard_t(5, n),
        other=rng.normal(size=n),
        grouped=eta + rng.normal(size=n // 10)[group] + rng.normal(size=n),
        binary=1 * (eta + rng.logistic(size=n) > 0),
        grade=np.digitize(eta + rng.logistic(size=n), [-1, 0, 1]),
        counts=counts,
        zeros=rng.poisson(np.exp(1 + eta)) * (rng.uniform(size=n) > 0.3),
        group=group,
    )
    # statsmodels gives each subject columns of its own, so it needs a few subjects with many rows each.
    cells = {"subject": np.arange(n) % 10, "a": np.arange(n) // 10 % 2, "b": np.arange(n) // 20 % 5}
    return SimpleNamespace(
        frame=frame, exog=exog, variances=rng.uniform(1, 2, n), cells=frame.assign(**cells)
    )


def library(root: str) -> SimpleNamespace:
    paths = {"sm": "api", "smf": "formula.api", "anova": "stats.anova", "ordinal": "miscmodels.ordinal_model"}
    return SimpleNamespace(
        **{name: importlib.import_module(f"{root}.{path}") for name, path in paths.items()}
    )


Script = Callable[[Any, Any], Any]
FRONTS: dict[str, Script] = {
    "MixedLM": lambda lib, d: lib.smf.mixedlm(f"grouped ~ {TERMS}", d.frame, groups="group").fit().bse,
    "MNLogit": lambda lib, d: lib.smf.mnlogit(f"grade ~ {TERMS}", d.frame).fit(disp=0).bse,
    "OrderedModel": lambda lib, d: (
        lib.ordinal.OrderedModel(d.frame.grade, d.frame[COLUMNS]).fit(method="bfgs", disp=0).bse
    ),
    "NegativeBinomial": lambda lib, d: lib.smf.negativebinomial(f"counts ~ {TERMS}", d.frame).fit(disp=0).bse,
    "ZeroInflatedPoisson": lambda lib, d: lib.sm.ZeroInflatedPoisson(d.frame.zeros, d.exog).fit(disp=0).bse,
    "RLM": lambda lib, d: lib.smf.rlm(f"y ~ {TERMS}", d.frame).fit().bse,
    "QuantReg": lambda lib, d: lib.smf.quantreg(f"y ~ {TERMS}", d.frame).fit().bse,
    "GLS": lambda lib, d: lib.smf.gls(f"y ~ {TERMS}", d.frame, sigma=d.variances).fit().bse,
    "OLS.fit_regularized": lambda lib, d: (
        lib.smf.ols(f"y ~ {TERMS}", d.frame).fit_regularized(alpha=0.05).params
    ),
    "GLM.fit_regularized": lambda lib, d: (
        lib.sm.GLM(d.frame.binary, d.exog, lib.sm.families.Binomial()).fit_regularized(alpha=0.01).params
    ),
    "Logit.fit_regularized": lambda lib, d: (
        lib.smf.logit(f"binary ~ {TERMS}", d.frame).fit_regularized(alpha=len(d.frame) / 100, disp=0).bse
    ),
    "AnovaRM": lambda lib, d: lib.anova.AnovaRM(
        d.cells, "y", "subject", ["a", "b"], aggregate_func="mean"
    ).fit(),
    "MANOVA": lambda lib, d: lib.sm.MANOVA.from_formula(f"y + other + grouped ~ {TERMS}", d.frame).mv_test(),
}
SWITCHED: dict[str, Script] = {
    "switch, ols": lambda lib, d: lib.smf.ols(f"y ~ {TERMS}", d.frame).fit().bse,
    "switch, OLS": lambda lib, d: lib.sm.OLS(d.frame.y, d.exog).fit().bse,
    "switch, glm": lambda lib, d: (
        lib.smf.glm(f"binary ~ {TERMS}", d.frame, family=lib.sm.families.Binomial()).fit().bse
    ),
}


def cpu_seconds(call: Callable[[], Any], budget: float = 0.3) -> tuple[float, Any]:
    """The least CPU time of a few calls, which other work on the machine disturbs less than the clock's."""
    times: list[float] = []
    while sum(times) < budget or (len(times) < 2 and times[0] < 1):
        start = time.process_time()
        result = call()
        times.append(time.process_time() - start)
    return min(times), result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cpu", action="store_true", help="CPU time on one thread, in place of the clock's")
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(FRONTS)} and switch")
    parser.add_argument("--write", action="store_true", help="put the tables in the docs")
    options = parser.parse_args()
    timed = cpu_seconds if options.cpu else median_seconds
    if options.cpu:
        linmod.set_threads(1)
    ours, theirs = library("linmod.statsmodels"), library("statsmodels")
    warnings.simplefilter("ignore")
    fronts, switch = [], []
    for n, target in TARGETS.items():
        data = make_data(n)
        for name, script in FRONTS.items():
            if name in options.names or not options.names:
                fast, slow = (timed(partial(script, lib, data))[0] for lib in (ours, theirs))
                fronts.append([name, f"{n:,}", show(fast), show(slow), f"{slow / fast:.1f}x", f"{target}x"])
                print(" | ".join(fronts[-1]), flush=True)
    if "switch" in options.names or not options.names:
        linmod.statsmodels.install()
        for name, script in SWITCHED.items():
            # The difference is less than the machine's drift, so the two take turns.
            calls = (partial(script, lib, data) for lib in (ours, theirs))
            direct, switched = in_turns(*calls, rounds=9, budget=0.1, timed=timed)
            switch.append([name, show(direct), show(switched), f"{switched / direct - 1:.0%}"])
            print(" | ".join(switch[-1]), flush=True)
    if options.write:
        headers = ["Script", "Rows", "linmod", "statsmodels", "Ratio", "Target"]
        publish.write_section("fronts", publish.markdown(headers, fronts))
        headers = ["Script", "Imported from linmod", "Under the switch", "Added"]
        publish.write_section("switch", publish.markdown(headers, switch))


if __name__ == "__main__":
    main()
