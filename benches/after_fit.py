"""What follows a fit, as a multiple of that fit's time, beside the most that it should take.

    python benches/after_fit.py [--cpu] [--write] [word ...]

Words choose rows by name. `--cpu` takes the least processor time on one thread, for a busy machine.
"""

from __future__ import annotations

import argparse
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import publish
from data import Problem, grouped, problem
from timing import in_turns, show

import linmod

Call = Callable[[], Any]
MILLION = 1_000_000
FOLDER = tempfile.TemporaryDirectory()


@cache
def made(name: str) -> Problem:
    if name == "groups":
        return grouped(10_000, 100, 5)
    if name == "lm-factors":
        return problem(MILLION, 5, (10, 50, 500))
    found = problem(MILLION, 20, family="binomial" if name == "logit-tall" else "gaussian")
    found.frame["id"] = np.random.default_rng(3).integers(200_000, size=MILLION)
    return found


def after(name: str, call: Callable[[Any], Any]) -> tuple[Call, Call]:
    formula, frame = made(name).formula, made(name).frame
    fit = linmod.lm(formula, frame)
    return lambda: call(fit), lambda: linmod.lm(formula, frame).se


def text(library: str) -> tuple[Call, Call]:
    formula, frame = made("lm-factors").formula, made("lm-factors").frame
    texts: Any = frame.astype(dict.fromkeys(made("lm-factors").factors, "str"))
    texts = pl.from_pandas(texts) if library == "Polars" else texts
    return lambda: linmod.lm(formula, texts).se, lambda: linmod.lm(formula, frame).se


def splines(basis: str) -> tuple[Call, Call]:
    frame = made("logit-tall").frame
    curved = "y ~ " + " + ".join(f"{basis}(x{j}, df = 5)" for j in range(3))
    plain = "y ~ " + " + ".join(f"x{j}" for j in range(15))
    return lambda: linmod.glm(curved, frame, "binomial").se, lambda: linmod.glm(plain, frame, "binomial").se


def saved(step: str) -> tuple[Call, Call]:
    formula, frame, path = made("groups").formula, made("groups").frame, Path(FOLDER.name, "groups.json")
    fits = linmod.lm(formula, frame, by="g")
    fits.save(path)
    calls = {"save": lambda: fits.save(path), "load": lambda: linmod.load(path)}
    return calls[step], lambda: linmod.lm(formula, frame, by="g").tidy()


def parquet(name: str) -> tuple[Call, Call]:
    formula, path = made(name).formula, Path(FOLDER.name, f"{name}.parquet")
    pl.from_pandas(made(name).frame.drop(columns="id")).write_parquet(path)

    def fit() -> Any:
        rows = pl.scan_parquet(path)
        return (linmod.lm(formula, rows) if name == "lm-tall" else linmod.glm(formula, rows, "binomial")).se

    return fit, lambda: pl.read_parquet(path)


def rows() -> Iterator[tuple[Any, ...]]:
    """A name, a limit, and the function and arguments that give the call and what it is compared with."""
    for name, limit in (("lm-factors", 5), ("lm-tall", 3)):
        yield f"HC3 after {name}", limit, after, name, lambda fit: fit.with_vcov("HC3").se
        yield f"influence after {name}", limit, after, name, lambda fit: fit.influence()
        yield f"intervals after {name}", limit, after, name, lambda fit: fit.predict(interval="confidence")
        yield f"check after {name}", 15, after, name, lambda fit: fit.check()
    yield "clustered after lm-tall", 4, after, "lm-tall", lambda fit: fit.with_vcov(cluster="id").se
    yield "clustered HC3 after lm-tall", 15, after, "lm-tall", lambda fit: fit.with_vcov("HC3", "id").se
    for library in ("pandas", "Polars"):
        yield f"text columns, {library}", 2, text, library
    for basis in ("ns", "bs"):
        yield f"three splines, {basis}", 2, splines, basis
    for step in ("save", "load"):
        yield f"{step} 10k groups", 8, saved, step
    yield "Parquet, lm", 1.5, parquet, "lm-tall"
    yield "Parquet, logistic glm", 6, parquet, "logit-tall"


def cpu_seconds(call: Call) -> float:
    times: list[float] = []
    while len(times) < 2 or (len(times) < 5 and sum(times) < 0.5):
        start = time.process_time()
        call()
        times.append(time.process_time() - start)
    return min(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*")
    parser.add_argument("--cpu", action="store_true")
    parser.add_argument("--write", action="store_true", help="put the table in the docs")
    options = parser.parse_args()
    if options.cpu:
        linmod.set_threads(1)
    table = []
    for name, limit, make, *arguments in rows():
        if not options.words or any(word in name for word in options.words):
            calls = make(*arguments)
            own, base = map(cpu_seconds, calls) if options.cpu else in_turns(*calls)
            ratio = f"{own / base:.1f}" + " (missed)" * (own > limit * base)
            table.append([name, show(own), show(base), ratio, f"{limit:g}"])
            print(*table[-1], sep=" | ", flush=True)
    if options.write:
        headers = ["Call", "Time", "Compared with", "Ratio", "At most"]
        publish.write_section("after", publish.markdown(headers, table))


if __name__ == "__main__":
    main()
