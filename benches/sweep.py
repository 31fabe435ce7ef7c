"""What the main table leaves out: sizes, widths, level counts and families, and every other public call.

python benches/sweep.py [fits] [groups] [calls] [doors] [kinds] [--write] [--rscript PATH]
"""

from __future__ import annotations

import argparse
import io
import shutil
import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import contenders as c
import doors
import numpy as np
import pandas as pd
import publish
import workloads
from contenders import Call
from data import Problem, grouped, problem
from timing import median_seconds, show

import linmod

LM = {"polars-ds": c.polars_ds, "rustystats": c.rustystats}
GLM = {"rustystats": c.rustystats, "glum": c.glum}


def shapes() -> Iterator[tuple[str, Problem, dict[str, Callable[[Problem], Call]]]]:
    for family, peers in (("gaussian", LM), ("binomial", GLM)):
        name = "lm" if family == "gaussian" else "logit"
        sizes = [
            (10, 1),
            (1000, 5),
            (10_000, 10),
            (100_000, 10),
            (10**7, 1),
            (10**7, 10),
            (5000, 200),
            (10_000, 2000),
        ]
        for n, p in sizes:
            yield f"{name}, {n:,} x {p:,}", problem(n, p, family=family), peers
    for levels in (5, 100, 1000, 5000):
        yield f"lm, 1M x 5 and {levels:,} levels", problem(10**6, 5, (levels,)), {"pyfixest": c.pyfixest}
        counts = problem(10**6, 5, (levels,), "poisson")
        yield f"Poisson, 1M x 5 and {levels:,} levels", counts, {"pyfixest": c.pyfixest}
    for family, link in [
        ("poisson", None),
        ("binomial", "cloglog"),
        ("inverse_gaussian", "log"),
        ("tweedie", "log"),
    ]:
        for n in (300, 300_000):
            yield f"{family}, {link or 'log'} link, {n:,} x 10", problem(n, 10, (), family, link), GLM


def fits(rscript: str | None) -> str:
    rows = []
    for name, made, peers in shapes():
        ours, times = median_seconds(c.ours(made), 0.3)[0], {}
        for peer, contender in peers.items():
            try:
                times[peer] = median_seconds(contender(made), 0.3)[0]
            except Exception as error:  # a peer that refuses a problem is no contender for it
                print(f"{name}: {peer} failed: {error!r:.80}")
        if made.factors and rscript:
            times["R fixest"] = c.time_in_r(made, "fixest", rscript)[0]
        fastest = min(times, key=times.__getitem__)
        rows.append([name, show(ours), f"{fastest} {show(times[fastest])}", f"{times[fastest] / ours:.1f}x"])
        print(*rows[-1], sep=" | ", flush=True)
    return publish.markdown(["Fit", "linmod", "Fastest peer", "Ratio"], rows)


def grouped_calls() -> Iterator[tuple[str, Call, Call | None]]:
    import polars_ds as pds

    for count, size, p in [
        (20, 50, 3),
        (100_000, 10, 2),
        (1000, 1000, 20),
        (100, 10_000, 5),
        (200, 1000, 100),
    ]:
        made = grouped(count, size, p)
        yield f"{count:,} groups of {size:,} x {p}", workloads.groups(made), workloads.groups_polars_ds(made)
    made = grouped(10_000, 100, 5)
    ordered = replace(made, frame=made.frame.sort_values("g", ignore_index=True))
    yield "10,000 groups of 100 x 5, sorted", workloads.groups(ordered), workloads.groups_polars_ds(ordered)
    fit, frame = partial(linmod.lm, made.formula, made.frame, by="g"), c.to_polars(made)
    residuals = pds.lin_reg(*made.numerics, target="y", add_bias=True, return_pred=True).over("g")
    yield "the same shuffled, with residuals", lambda: fit().residuals(), lambda: frame.select(residuals)
    yield "with prediction intervals", lambda: fit().predict(interval="prediction"), None
    yield "with HC3 errors", lambda: fit().tidy(vcov="HC3"), None


def groups(_: str | None) -> str:
    rows = []
    for name, call, peer in grouped_calls():
        ours, theirs = median_seconds(call, 0.5)[0], peer and median_seconds(peer, 0.5)[0]
        rows.append([name, show(ours), *([show(theirs), f"{theirs / ours:.1f}x"] if theirs else ["", ""])])
        print(*rows[-1], sep=" | ", flush=True)
    return publish.markdown(["Grouped `lm`", "linmod", "polars-ds", "Ratio"], rows)


def drawn(figure: Any) -> None:
    import matplotlib.pyplot as plt

    figure.savefig(io.BytesIO(), format="png")
    plt.close(figure)


def public_calls(n: int) -> dict[str, Call]:
    """Each call on a fit made beforehand; peers.R has R's counterparts under the same names."""
    made, counts = problem(n, 5, (4, 6)), problem(n, 5, (4, 6), "poisson")
    frame, linear, poisson = made.frame, c.fit(made), c.fit(counts)
    row = np.arange(n // 4 * 4)
    repeated = pd.DataFrame({"y": frame["y"][row], "id": row // 4, "time": row % 4, "arm": row // 4 % 2})
    repeated = repeated.astype(dict.fromkeys(["id", "time", "arm"], "category"))
    return {
        "summary": lambda: str(linear.summary()),
        "predict with intervals": lambda: linear.predict(frame, interval="prediction"),
        "HC3 covariance": lambda: linear.vcov("HC3"),
        "clustered covariance": lambda: linear.vcov(cluster="f1"),
        "type II anova": lambda: linmod.anova(linear, type=2),
        "step": lambda: linmod.step(linear, trace=False),
        "emmeans pairs": lambda: linmod.emmeans(linear, "f1").pairs(),
        "vif": lambda: linmod.vif(linear),
        "breusch_pagan": lambda: linmod.breusch_pagan(linear),
        "ez_anova": lambda: linmod.ez_anova(repeated, dv="y", wid="id", between="arm", within="time"),
        "plot": lambda: drawn(linear.plot()),
        "glm confint": poisson.confint,
        "glm drop1": lambda: linmod.drop1(poisson),
        "glm influence": poisson.influence,
    }


def calls(rscript: str | None) -> str:
    rows: dict[str, list[str]] = {}
    for n in (200, 100_000):
        for name, call in public_calls(n).items():
            ours = median_seconds(call, 0.3)[0]
            made = problem(n, 5, (4, 6), "poisson" if name.startswith("glm") else "gaussian")
            theirs = c.time_in_r(made, name, rscript)[0] if rscript else None
            cells = [show(ours), f"{show(theirs)} ({theirs / ours:.1f}x)" if theirs else ""]
            rows.setdefault(name, [name]).extend(cells)
            print(n, name, *cells, sep=" | ", flush=True)
    return publish.markdown(["Call", "200 rows", "R", "100,000 rows", "R"], list(rows.values()))


def beside(cases: Iterator[doors.Case]) -> Iterator[tuple[str, str, str]]:
    """Each case's name, our time, and the peer's with the ratio."""
    for name, call, peer, peer_call in cases:
        ours, theirs = median_seconds(call, 0.15)[0], peer_call and median_seconds(peer_call, 0.15)[0]
        row = name, show(ours), f"{peer} {show(theirs)} ({theirs / ours:.1f}x)" if theirs else ""
        print(*row, sep=" | ", flush=True)
        yield row


def other_doors(_: str | None) -> str:
    rows: dict[str, list[str]] = {}
    for n in doors.SIZES:
        for name, *cells in beside(doors.of_size(n)):
            rows.setdefault(name, [name]).extend(cells)
    headers = ["Call", *(header for n in doors.SIZES for header in (f"{n:,} rows", "Peer"))]
    return publish.markdown(headers, list(rows.values()))


def kinds(_: str | None) -> str:
    return publish.markdown(
        ["200 groups of 200 x 3", "linmod", "A loop over"], list(beside(doors.by_group()))
    )


PARTS = {"fits": fits, "groups": groups, "calls": calls, "doors": other_doors, "kinds": kinds}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(PARTS))
    parser.add_argument("--write", action="store_true", help="put the tables in the docs")
    parser.add_argument(
        "--rscript", default=shutil.which("Rscript"), help="without R, its peers are left out"
    )
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    for part in options.parts:
        text = PARTS[part](options.rscript)
        if options.write:
            publish.write_section(part, text)


if __name__ == "__main__":
    main()
