"""The workloads, with linmod's call, the peers' calls and the ratio to aim for."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import contenders as c
import numpy as np
from contenders import Call
from data import Problem, grouped, problem

import linmod

Contender = Callable[[Problem], Call]
MILLION = 1_000_000


@dataclass
class Workload:
    name: str
    shape: str
    target: float
    make: Callable[[], Problem]
    peers: dict[str, Contender]
    r_tasks: dict[str, str] = field(default_factory=lambda: {"R": "fit"})
    ours: Contender = c.ours


def groups(made: Problem) -> Call:
    def call() -> Any:
        table = linmod.lm(made.formula, made.frame, by="g").tidy()
        return lambda: np.sort(table["statistic"].to_numpy())

    return call


def groups_polars_ds(made: Problem) -> Call:
    import polars_ds as pds

    frame, report = (
        c.to_polars(made),
        pds.lin_reg_report(*made.numerics, target="y", add_bias=True).alias("r"),
    )

    def call() -> Any:
        table = frame.group_by("g").agg(report).explode("r").unnest("r")
        return lambda: np.sort(table["t"].to_numpy())

    return call


def anova3(made: Problem) -> Call:
    def call() -> Any:
        table = linmod.anova(linmod.lm("y ~ f0 * f1 * f2", made.frame), type=3).table
        return lambda: table["statistic"].to_numpy()[:8]

    return call


def tukey(made: Problem) -> Call:
    def call() -> Any:
        table = linmod.tukey_hsd(linmod.lm("y ~ f0", made.frame), "f0").table
        return lambda: table["upper"].to_numpy()

    return call


def influence(made: Problem) -> Call:
    def call() -> Any:
        table = c.fit(made).influence()
        return lambda: table.iloc[0, :5].to_numpy()

    return call


def predict_row(made: Problem, fit: Callable[[Problem], Call] | None = None, polars: bool = False) -> Call:
    model = c.fit(made) if fit is None else fit(made)()
    row = c.to_polars(made).head(1) if polars else made.frame.head(1).copy()

    def call() -> Any:
        predicted = model.predict(row)
        return lambda: np.asarray(predicted)

    return call


def drop_in(name: str, shape: str, target: float, make: Callable[[], Problem], arrays: bool) -> Workload:
    """The same statsmodels script under both imports."""
    ours = partial(c.statsmodels, package="linmod.statsmodels", arrays=arrays)
    peers: dict[str, Contender] = {"statsmodels": partial(c.statsmodels, arrays=arrays)}
    return Workload(f"{'sm' if arrays else 'smf'}:{name}", shape, target, make, peers, {}, ours)


COMMON: dict[str, Contender] = {"rustystats": c.rustystats, "statsmodels": c.statsmodels}
LM = {"polars-ds": c.polars_ds, "NumPy/SciPy": c.reference, **COMMON}
GLM = {"glum": c.glum, "NumPy/SciPy": c.reference, **COMMON}
FACTORS: dict[str, Contender] = {"pyfixest": c.pyfixest, "glum": c.glum}
FACTOR_SHAPE = "1M x 5, factors of 10, 50, 500"
PREDICT: dict[str, Contender] = {
    "statsmodels": partial(predict_row, fit=c.statsmodels_fit),
    "rustystats": partial(predict_row, fit=c.rustystats_fit, polars=True),
}
small, tall = partial(problem, 50, 3), partial(problem, MILLION, 20)
with_factors = partial(problem, MILLION, 5, (10, 50, 500))
logit_tall = partial(tall, family="binomial")

WORKLOADS = [
    Workload("lm-small", "50 x 3", 2, small, LM),
    Workload("lm-tall", "1M x 20", 4, tall, LM),
    Workload("lm-wide", "50k x 500", 2.5, partial(problem, 50_000, 500), LM),
    Workload("lm-factors", FACTOR_SHAPE, 10, with_factors, FACTORS, {"R fixest": "fixest"}),
    Workload("logit-small", "200 x 4", 2.5, partial(problem, 200, 4, family="binomial"), GLM),
    Workload("logit-tall", "1M x 20", 8, logit_tall, GLM),
    Workload("gamma-tall", "1M x 20, log link", 6, partial(tall, family="gamma", link="log"), GLM),
    Workload(
        "poisson-factors",
        FACTOR_SHAPE,
        10,
        partial(with_factors, family="poisson"),
        FACTORS,
        {"R fixest": "fixest"},
    ),
    Workload(
        "groups",
        "10k groups of 100 x 5",
        15,
        partial(grouped, 10_000, 100, 5),
        {"polars-ds": groups_polars_ds},
        {},
        groups,
    ),
    Workload(
        "anova3",
        "500k rows, 3 x 4 x 5 cells",
        30,
        partial(problem, 500_000, 0, (3, 4, 5)),
        {},
        {"R car": "anova3"},
        anova3,
    ),
    Workload(
        "tukey", "40 groups, 20k rows", 3, partial(problem, 20_000, 0, (40,)), {}, {"R": "tukey"}, tukey
    ),
    Workload("influence", "1M x 20", 10, tall, {}, {"R": "influence"}, influence),
    Workload(
        "predict-row",
        "Poisson, 5 numeric, a factor",
        5,
        partial(problem, 2000, 5, (10,), "poisson"),
        PREDICT,
        {"R": "predict"},
        predict_row,
    ),
    Workload("probit-tall", "1M x 20", 2, partial(logit_tall, link="probit"), {"statsmodels": c.statsmodels}),
    Workload("negbin-tall", "1M x 20, theta estimated", 2, partial(tall, family="negative_binomial"), COMMON),
    drop_in("lm-small", "50 x 3", 20, small, arrays=False),
    drop_in("lm-tall", "1M x 20", 20, tall, arrays=False),
    drop_in("logit-tall", "1M x 20", 20, logit_tall, arrays=False),
    drop_in("lm-small", "50 x 3", 2, small, arrays=True),
    drop_in("lm-tall", "1M x 20", 20, tall, arrays=True),
    drop_in("logit-tall", "1M x 20", 20, logit_tall, arrays=True),
]
