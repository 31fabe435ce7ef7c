"""Print how often each default test rejects a true null hypothesis at 5%.

python benches/size.py [--runs 1500] [--write]

A `Case` is a way to draw data under the null, and the tests to make of each draw. A new kind of model is one
more entry in `MODELS`, or one more case.
"""

from __future__ import annotations

import argparse
import math
import warnings
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from publish import markdown, write_section
from scipy.special import expit

import linmod

LEVEL = 0.05
Rng = np.random.Generator
# The response depends on z alone, so the t test of x and the joint test of x and w are of true nulls.
FORMULA = "y ~ x + w + z"


class Model(NamedTuple):
    """How to fit a kind of model, and how to draw its response from a linear predictor."""

    fit: Callable[[str, Any], Any]
    respond: Callable[[Rng, np.ndarray], np.ndarray]


MODELS = {
    "lm": Model(linmod.lm, lambda rng, eta: rng.normal(eta)),
    "binomial": Model(partial(linmod.glm, family="binomial"), lambda rng, eta: rng.binomial(1, expit(eta))),
    "Poisson": Model(partial(linmod.glm, family="poisson"), lambda rng, eta: rng.poisson(np.exp(1 + eta))),
    "negative binomial": Model(
        partial(linmod.glm, family="negative_binomial"),
        lambda rng, eta: rng.poisson(rng.gamma(2, np.exp(1 + eta) / 2)),
    ),
    "Gamma": Model(
        partial(linmod.glm, family="gamma", link="log"), lambda rng, eta: rng.gamma(2, np.exp(eta))
    ),
}


class Case(NamedTuple):
    """A row of a table. `run` draws one data set and gives each column's p-value, or whether it rejects."""

    table: str
    name: str
    run: Callable[[Rng], dict[str, Any]]


def draw(rng: Rng, model: str, n: int, clusters: int = 0, unequal: bool = False) -> Any:
    """A fit. Clusters hold half of each predictor's variance, and shift the linear predictor."""
    data = dict(zip("xwz", rng.normal(size=(3, n)), strict=True))
    shift = 0.0
    if clusters:
        data["id"] = group = np.arange(n) % clusters
        data |= {name: (data[name] + rng.normal(size=clusters)[group]) / math.sqrt(2) for name in "xwz"}
        shift = rng.normal(size=clusters)[group] / 2
    if unequal:
        shift = rng.normal(size=n) * data["x"]
    data["y"] = MODELS[model].respond(rng, data["z"] / 2 + shift)
    return MODELS[model].fit(FORMULA, data)


def wald(fit: Any, **covariance: Any) -> dict[str, float]:
    return {
        "t or z": fit.tidy(**covariance)["p_value"].iloc[1],
        "joint": linmod.linear_hypothesis(fit, ["x", "w"], **covariance).p_value,
    }


def classical(model: str, n: int, rng: Rng) -> dict[str, Any]:
    fit = draw(rng, model, n)
    deviance = linmod.drop1(fit, ["x"]).table["p_value"].iloc[1]
    return wald(fit) | {"`drop1`": deviance, "`check()`": bool(fit.check(LEVEL).problems)}


def robust(model: str, n: int, rng: Rng) -> dict[str, Any]:
    fit = draw(rng, model, n, unequal=model == "lm")
    found = {kind: wald(fit, vcov=kind) for kind in ("HC0", "HC1", "HC2", "HC3")}
    return {f"{kind} {test}": found[kind][test] for test in found["HC0"] for kind in found}


def clustered(model: str, clusters: int, rng: Rng) -> dict[str, Any]:
    fit = draw(rng, model, 20 * clusters, clusters)
    found = wald(fit, cluster="id")
    for kind in ("HC3", "CR2"):
        found |= {f"{kind} {test}": p_value for test, p_value in wald(fit, vcov=kind, cluster="id").items()}
    return found


def tukey(sizes: list[int], formula: str, rng: Rng) -> dict[str, Any]:
    x, noise = rng.normal(size=(2, sum(sizes)))
    data = {"g": np.repeat(list("abcde"), sizes), "x": x, "y": noise + x * ("x" in formula)}
    return {"rejections": linmod.tukey_hsd(linmod.lm(formula, data), "g").table["p_value"].min()}


def repeated(spherical: bool, part: str, effect: str, column: str, rng: Rng) -> dict[str, Any]:
    """Two groups of eight subjects on four occasions; the errors are independent or a random walk."""
    noise = rng.normal(size=(16, 4))
    scores = rng.normal(size=(16, 1)) + (noise if spherical else noise.cumsum(axis=1))
    subject, time = np.divmod(np.arange(64), 4)
    data = {"y": scores.ravel(), "id": subject, "group": subject % 2, "time": time}
    result = linmod.ez_anova(data, dv="y", wid="id", between="group", within="time")
    return {"rejections": getattr(result, part).loc[effect, column]}


def unequal_variances(pairs: bool, rng: Rng) -> dict[str, Any]:
    """The smallest group has the largest variance."""
    group = np.repeat(np.arange(4), [6, 10, 15, 25])
    data = {"y": rng.normal(size=len(group)) * (4 - group), "g": group}
    result = (linmod.games_howell if pairs else linmod.oneway_test)("y ~ g", data)
    return {"rejections": result.table["p_value"].min()}


def multivariate(test: Any, rng: Rng) -> dict[str, Any]:
    data = {"Y": rng.normal(size=(32, 3)).cumsum(axis=1), "g": np.repeat(list("abcd"), 8)}
    return {"rejections": linmod.anova(linmod.lm("Y ~ g", data), test=test).table.loc["g", "p_value"]}


def whole_plots(lost: int, rng: Rng) -> dict[str, Any]:
    """Tukey's test of three treatments of whole plots, in six blocks, with four rows in each plot."""
    plot = np.arange(72) // 4
    y = rng.normal(size=6)[plot // 3] + rng.normal(size=18)[plot] + rng.normal(size=72)
    data = {"y": y, "block": plot // 3, "a": np.array(list("pqr"))[plot % 3], "b": np.tile(list("stuv"), 18)}
    result = linmod.aov("y ~ a + b + Error(block / a)", data, subset=rng.permutation(72) >= lost)
    return {"rejections": linmod.tukey_hsd(result, "a").table["p_value"].min()}


def grouped(rng: Rng, groups: int) -> dict[str, np.ndarray]:
    """Groups of 2 to 9 rows. `x` and the three-level `a` are constant in a group; `w` and `z` are not."""
    group = np.repeat(np.arange(groups), 2 + np.arange(groups) * 5 % 8)
    data = dict(zip("wz", rng.normal(size=(2, len(group))), strict=True))
    return data | {"id": group, "x": rng.normal(size=groups)[group], "a": np.array(list("pqr"))[group % 3]}


def mixed_tests(formula: str, data: Any, term: str, ungrouped: Any) -> dict[str, float]:
    """The t test of `x` and the F test of `term`, and the last random term's test in data without it."""
    found = {}
    for df in ("Satterthwaite", "Kenward-Roger"):
        fit = linmod.lmer(formula, data, df=df.lower())
        found[f"{df} t"] = fit.tidy().set_index("term").loc["x", "p_value"]
        found[f"{df} F"] = linmod.anova(fit, type=2).table.loc[term, "p_value"]
    random = linmod.ranova(linmod.lmer(formula, data | {"y": ungrouped}))
    return found | {"`ranova`": random.table["p_value"].iloc[1]}


def intercepts(groups: int, rng: Rng) -> dict[str, Any]:
    data = grouped(rng, groups)
    plain = rng.normal(data["z"] / 2)
    data["y"] = plain + rng.normal(size=groups)[data["id"]]
    return mixed_tests("y ~ x + a + z + (1 | id)", data, "a", plain)


def slopes(groups: int, rng: Rng) -> dict[str, Any]:
    data = grouped(rng, groups)
    data["x"], (level, slope) = data["w"], rng.normal(size=(2, groups))[:, data["id"]]
    plain = rng.normal(level)
    return mixed_tests("y ~ x + a + (x | id)", data | {"y": plain + slope * data["x"]}, "a", plain)


def split_plot(lost: int, rng: Rng) -> dict[str, Any]:
    """Four blocks of three plots, which have the levels of `a`, each with four subplots, which have `x`."""
    plot, x = np.divmod(np.sort(rng.permutation(48)[lost:]), 4)
    data = {"block": plot // 3, "a": np.array(list("pqr"))[plot % 3], "x": x}
    plain = rng.normal(rng.normal(size=4)[plot // 3])
    return mixed_tests(
        "y ~ x + a + (1 | block / a)", data | {"y": plain + rng.normal(size=12)[plot]}, "a", plain
    )


def generalised(model: str, groups: int, rng: Rng) -> dict[str, Any]:
    data, respond = grouped(rng, groups), MODELS[model].respond
    fit, plain = (
        linmod.glmer(
            f"{FORMULA} + (1 | id)", data | {"y": respond(rng, data["z"] / 2 + shift)}, model.lower()
        )
        for shift in (0.7 * rng.normal(size=groups)[data["id"]], 0.0)
    )
    ratios = {"`drop1`": linmod.drop1(fit, ["x"]), "`ranova`": linmod.ranova(plain)}
    return wald(fit) | {name: found.table["p_value"].iloc[1] for name, found in ratios.items()}


def resistant(fit: Callable[[str, Any], Any], n: int, rng: Rng) -> dict[str, Any]:
    """The errors are t on 3 degrees of freedom. For the last test, clusters of 5 rows share half of them."""
    data, noise = dict(zip("xwz", rng.normal(size=(3, n)), strict=True)), rng.standard_t(3, n)
    plain, group = fit(FORMULA, data | {"y": data["z"] / 2 + noise}), np.arange(n) // 5
    shared = {"id": group, "x": data["x"][group], "y": data["z"] / 2 + noise + rng.standard_t(3, n)[group]}
    others = {
        "HC3 t": wald(plain, vcov="HC3"),
        "clustered t": wald(fit(FORMULA, data | shared), cluster="id"),
    }
    return wald(plain) | {name: found["t or z"] for name, found in others.items()}


def classes(rng: Rng, eta: np.ndarray) -> np.ndarray:
    return np.searchsorted([-0.7, 0.7], eta + rng.logistic(size=len(eta)))


def extra_zeros(rng: Rng, eta: np.ndarray) -> np.ndarray:
    return rng.poisson(np.exp(1 + eta)) * (rng.random(len(eta)) > 0.3)


SEVERAL_PREDICTORS = {
    "multinom": Model(
        linmod.multinom, lambda rng, eta: (np.outer(eta, range(3)) + rng.gumbel(size=(len(eta), 3))).argmax(1)
    ),
    "ordinal": Model(linmod.ordinal, classes),
    "zero_inflated": Model(linmod.zero_inflated, extra_zeros),
    "hurdle": Model(partial(linmod.hurdle, zero="~ z"), extra_zeros),
}


def several(model: str, n: int, rng: Rng) -> dict[str, Any]:
    """The last coefficient of `x`, and then all of them."""
    data = dict(zip("xwz", rng.normal(size=(3, n)), strict=True))
    fit = SEVERAL_PREDICTORS[model].fit(
        FORMULA, data | {"y": SEVERAL_PREDICTORS[model].respond(rng, data["z"] / 2)}
    )
    return {
        "z": fit.tidy()["p_value"][fit.coef.index.str.endswith("x")].iloc[-1],
        "`drop1`": linmod.drop1(fit, ["x"]).table["p_value"].iloc[1],
        "HC1 `anova`": linmod.anova(fit, type=2, vcov="HC1").table["p_value"].iloc[0],
    }


def parallel(n: int, rng: Rng) -> dict[str, Any]:
    data = dict(zip("xwz", rng.normal(size=(3, n)), strict=True))
    table = linmod.ordinal(FORMULA, data | {"y": classes(rng, data["z"] / 2)}).proportional_odds().table
    return {"one term": table["p_value"]["z"], "all terms": table["p_value"]["<all>"]}


def panel(rng: Rng, units: int, periods: int) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """Predictors that go with the units' effects, and a linear predictor that has those and the periods'."""
    unit, time = np.divmod(np.arange(units * periods), periods)
    effects = rng.normal(size=units)[unit] / 2
    data = dict(zip("xwz", rng.normal(size=(3, len(unit))) + effects, strict=True))
    return data | {"id": unit, "time": time}, data["z"] / 2 + effects + np.sin(time) / 2


def absorbed(model: str, units: int, periods: int, rng: Rng) -> dict[str, Any]:
    """For the robust tests, `x` and the linear predictor each have a trend in every unit."""
    (data, eta), (fit, respond) = panel(rng, units, periods), MODELS[model]
    formula = f"{FORMULA} | id + time"
    plain = fit(formula, data | {"y": respond(rng, eta)})
    own, shift = rng.normal(size=(2, units))[:, data["id"]] * (data["time"] / periods - 0.5)
    serial = fit(formula, data | {"x": data["x"] + 2 * own, "y": respond(rng, eta + 2 * shift)})
    found = {
        "classical": wald(plain),
        "clustered": wald(serial, cluster="id"),
        "CR2": wald(serial, vcov="CR2", cluster="id"),
    }
    return {f"{kind} {test}": p_value for kind, tests in found.items() for test, p_value in tests.items()}


def instrumented(factors: str, units: int, periods: int, rng: Rng) -> dict[str, Any]:
    """Three valid instruments for `x`, which needs none."""
    data, eta = panel(rng, units, periods)
    data |= dict(zip("pqr", rng.normal(size=(3, len(eta))), strict=True))
    data["x"] = data["x"] + data["p"] + data["q"] + data["r"]
    data["y"] = rng.normal(data["z"] / 2 if factors == "0" else eta)
    fit = linmod.lm(f"y ~ z | {factors} | x ~ p + q + r", data)
    robust, by_unit = fit.with_vcov("HC1"), fit.with_vcov(cluster="id")
    tests = robust.first_stage.tests["p_value"]
    return {
        "t": fit.tidy()["p_value"].iloc[-1],
        "clustered t": by_unit.tidy()["p_value"].iloc[-1],
        "Wu-Hausman": tests["Wu-Hausman"],
        "HC1 Wu-Hausman": tests["Wu-Hausman (robust)"],
        "Sargan": tests["Sargan"],
        "HC1 Hansen": tests["Hansen's J"],
        "clustered Hansen": by_unit.first_stage.tests["p_value"]["Hansen's J"],
    }


def cases() -> Iterator[Case]:
    for model in MODELS:
        for n in (30, 300):
            yield Case("Classical errors", f"{model}, {n} rows", partial(classical, model, n))
    for model in ("lm", "Poisson"):
        for n in (30, 300):
            yield Case("Robust errors", f"{model}, {n} rows", partial(robust, model, n))
    for model in ("lm", "binomial", "Poisson"):
        for count in (6, 50):
            yield Case("Clustered errors", f"{model}, {count} clusters", partial(clustered, model, count))
    others = {
        "Tukey, five groups of 6": partial(tukey, [6] * 5, "y ~ g"),
        "Tukey, groups of 3 to 20 and a covariate": partial(tukey, [3, 5, 8, 12, 20], "y ~ g + x"),
        "`ez_anova`, between subjects": partial(repeated, True, "table", "group", "p"),
        "`ez_anova`, within subjects": partial(repeated, True, "table", "time", "p"),
        "`ez_anova`, not spherical, `p`": partial(repeated, False, "table", "time", "p"),
        "`ez_anova`, not spherical, `p[GG]`": partial(repeated, False, "sphericity", "time", "p[GG]"),
        "Welch, groups of 6 to 25 with deviations of 4 to 1": partial(unequal_variances, False),
        "Games-Howell, the same": partial(unequal_variances, True),
        "Pillai, three responses in four groups of 8": partial(multivariate, "Pillai"),
        "Wilks, the same": partial(multivariate, "Wilks"),
        "Tukey after `aov`, whole plots": partial(whole_plots, 0),
        "Tukey after `aov`, whole plots, 5 of 72 rows lost": partial(whole_plots, 5),
    }
    for name, run in others.items():
        yield Case("Families and designs", name, run)
    designs = {
        "intercepts, 9 groups": partial(intercepts, 9),
        "slopes, 9 groups": partial(slopes, 9),
        "split plot": partial(split_plot, 0),
        "split plot, 10 of 48 rows lost": partial(split_plot, 10),
    }
    for name, run in designs.items():
        yield Case("`lmer`", name, run)
    for model in ("binomial", "Poisson"):
        for count in (12, 50):
            yield Case("`glmer`", f"{model}, {count} groups", partial(generalised, model, count))
    for n in (100, 1000):
        for model in SEVERAL_PREDICTORS:
            yield Case("Classes and excess zeros", f"{model}, {n} rows", partial(several, model, n))
        yield Case("Proportional odds", f"{n} rows", partial(parallel, n))
    fits = {
        "Huber": linmod.rlm,
        "bisquare": partial(linmod.rlm, psi="bisquare"),
        "median": linmod.rq,
        "0.9 quantile": partial(linmod.rq, tau=0.9),
    }
    for name, fit in fits.items():
        for n in (100, 1000):
            yield Case("`rlm` and `rq`", f"{name}, {n} rows", partial(resistant, fit, n))
    for units, periods in ((10, 10), (100, 2), (50, 6)):
        shape = f"{units} units, {periods} periods"
        for model in ("lm", "Poisson"):
            yield Case("Absorbed effects", f"{model}, {shape}", partial(absorbed, model, units, periods))
        yield Case("Instruments", shape, partial(instrumented, "id + time", units, periods))
    yield Case("Instruments", "300 rows, nothing absorbed", partial(instrumented, "0", 50, 6))


def rates(case: Case, runs: int) -> dict[str, float]:
    """Each test's percentage of rejections. A case's seed comes from its name, so others do not move it."""
    rng = np.random.default_rng(zlib.crc32(f"{case.table} {case.name}".encode()))
    draws = [case.run(rng) for _ in range(runs)]
    return {
        test: 100
        * sum(one[test] if isinstance(one[test], bool) else one[test] < LEVEL for one in draws)
        / runs
        for test in draws[0]
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--runs", type=int, default=1500, help="how many data sets for each row")
    parser.add_argument("--write", action="store_true", help="put the tables in docs/benchmarks.md")
    options = parser.parse_args()
    warnings.simplefilter("ignore", linmod.LinmodWarning)
    tables: dict[str, dict[str, dict[str, float]]] = {}
    for case in cases():
        tables.setdefault(case.table, {})[case.name] = rates(case, options.runs)
    error = 100 * math.sqrt(LEVEL * (1 - LEVEL) / options.runs)
    parts = [
        f"Percentages of {options.runs:,} data sets. Near 5, the Monte Carlo standard error is {error:.1f}."
    ]
    for title, rows in tables.items():
        lines = [[name, *(f"{rate:.1f}" for rate in row.values())] for name, row in rows.items()]
        parts.append(markdown([title, *next(iter(rows.values()))], lines))
    print(text := "\n\n".join(parts))
    if options.write:
        write_section("size", text)


if __name__ == "__main__":
    main()
