"""Calls through scikit-learn, Polars, `by=` and the drop-in, each with a Python peer; for sweep.py."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import contenders as c
import numpy as np
import pandas as pd
from contenders import Call
from data import problem

import linmod

Case = tuple[str, Call, str, Call | None]
"""A name, our call, and the peer's name and call."""
SIZES = (200, 200_000)


def scikit_learn(n: int) -> Iterator[Case]:
    from sklearn import linear_model as theirs

    from linmod import sklearn as ours

    pairs = [
        ("linear", "gaussian", ours.LinearModel, theirs.LinearRegression),
        ("logistic", "binomial", ours.GLMClassifier, partial(theirs.LogisticRegression, C=np.inf)),
    ]
    for kind, family, *makers in pairs:
        made = problem(n, 10, family=family)
        frame, y = made.frame[made.numerics], made.frame["y"].to_numpy()
        forms = {"array": np.ascontiguousarray(frame), "pandas": frame, "Polars": c.to_polars(made).drop("y")}
        for form, X in forms.items():
            fits = [partial(make().fit, X, y) for make in makers]
            yield f"{kind} fit, {form}", fits[0], "scikit-learn", fits[1]
            method = "predict" if kind == "linear" else "predict_proba"
            own, peer = (partial(getattr(fit(), method), X) for fit in fits)
            yield f"{kind} {method}, {form}", own, "scikit-learn", peer


def samples(n: int) -> Iterator[Case]:
    from scipy import stats

    frame = problem(n, 2, (5,)).frame
    x, y = frame["x0"].to_numpy(), frame["y"].to_numpy()
    for method, peer in (
        ("pearson", stats.pearsonr),
        ("spearman", stats.spearmanr),
        ("kendall", stats.kendalltau),
    ):
        yield f"cor_test, {method}", partial(linmod.cor_test, x, y, method), "SciPy", partial(peer, x, y)
    tied = x.round(), y.round(1)
    yield (
        "the same with ties",
        partial(linmod.cor_test, *tied, "kendall"),
        "SciPy",
        partial(stats.kendalltau, *tied),
    )
    yield "shapiro_test", partial(linmod.shapiro_test, y[:5000]), "SciPy", partial(stats.shapiro, y[:5000])

    def by_level(test: Callable[..., Any], **options: Any) -> Call:
        return lambda: test(*(own.to_numpy() for _, own in frame.groupby("f0")["y"]), **options)

    yield "levene_test", partial(linmod.levene_test, "y ~ f0", frame), "SciPy", by_level(stats.levene)
    welch = by_level(stats.f_oneway, equal_var=False)
    yield "oneway_test", partial(linmod.oneway_test, "y ~ f0", frame), "SciPy", welch


def through_polars(n: int) -> Iterator[Case]:
    for family, name, peer in (
        ("gaussian", "polars-ds", c.polars_ds),
        ("binomial", "rustystats", c.rustystats),
    ):
        made = problem(n, 5, family=family)
        frame = c.to_polars(made)
        yield f"{family} fit, Polars", c.ours(made, frame), name, peer(made)
    made = problem(n, 5, (6,), "poisson")
    frame, fit, peer_fit = c.to_polars(made), c.fit(made), c.rustystats_fit(made)()
    yield "predict, Polars", partial(fit.predict, frame), "rustystats", partial(peer_fit.predict, frame)
    made = problem(n, 10, family="binomial")
    made.frame["x0"] = (np.arange(n) % 20 == 0) * made.frame["y"]
    yield "a separated logistic fit", c.ours(made), "rustystats", c.rustystats(made)


def drop_in(n: int) -> Iterator[Case]:
    calls: dict[str, Callable[[Any, pd.DataFrame], Any]] = {
        "summary": lambda results, _: str(results.summary()),
        "predict": lambda results, frame: results.predict(frame),
        "get_prediction": lambda results, frame: results.get_prediction(frame).summary_frame(),
        "conf_int": lambda results, _: results.conf_int(),
        "t_test": lambda results, _: results.t_test("x0 = x1"),
        "fit with HC1": lambda results, _: results.model.fit(cov_type="HC1").bse,
        "Cook's distance": lambda results, _: results.get_influence().cooks_distance,
    }
    for family in ("gaussian", "poisson"):
        made = problem(n, 5, (6,), family)
        both = [c.statsmodels_fit(made, package)() for package in ("linmod.statsmodels", "statsmodels")]
        for name, call in calls.items():
            own, peer = (partial(call, results, made.frame) for results in both)
            yield f"drop-in {family} {name}", own, "statsmodels", peer


def of_size(n: int) -> Iterator[Case]:
    for cases in (scikit_learn, samples, through_polars, drop_in):
        yield from cases(n)


def by_group(count: int = 200, size: int = 200) -> Iterator[Case]:
    """Every kind under `by=`, beside a loop over the groups; then what is called on the result."""
    import fereg
    import glmm
    import statsmodels.api as sm
    from sklearn.linear_model import lasso_path
    from statsmodels.miscmodels.ordinal_model import OrderedModel

    made, rng = problem(count * size, 3), np.random.default_rng(4)
    frame, x = made.frame, made.numerics
    y, rows = frame["y"], rng.permutation(len(frame))
    frame["g"], frame["id"] = rows % count, rows // count % 20
    y = frame["y"] = y + rng.standard_normal((count, 20))[frame["g"], frame["id"]]
    frame["binary"], frame["grade"] = (y > 0) * 1.0, pd.qcut(y, 3, labels=list("abc"))
    frame["visits"] = rng.poisson(np.exp(y / 4 + 1)) * (rng.random(len(y)) < 0.7)
    right = " + ".join(x)

    def looped(fit: Callable[[pd.DataFrame], Any]) -> Call:
        return lambda: [fit(own) for _, own in frame.groupby("g")]

    def arrays(model: Any, response: str, constant: bool = True, **options: Any) -> Call:
        def one(own: pd.DataFrame) -> Any:
            X = own[x].to_numpy()
            column = own[response].cat.codes if response == "grade" else own[response]
            return model(column.to_numpy(), sm.add_constant(X) if constant else X).fit(**options).bse

        return looped(one)

    def mixed(response: str, family: str) -> Call:
        formula = f"{response} ~ {right} + (1 | id)"
        # `tidy` has Satterthwaite's tests for a linear model.
        return looped(lambda own: glmm.fit(own, formula, family, satterthwaite=family == "gaussian"))

    def absorbed(own: pd.DataFrame) -> Any:
        return fereg.feols(f"y ~ {right} | id", own).se()

    glm, glmer = (partial(function, family="binomial") for function in (linmod.glm, linmod.glmer))
    ordered = arrays(OrderedModel, "grade", False, method="bfgs", disp=0)
    inflated = arrays(sm.ZeroInflatedPoisson, "visits", disp=0)
    kinds: list[tuple[str, Callable[..., Any], str, str, Call | None]] = [
        ("lm", linmod.lm, "y ~ {}", "statsmodels", arrays(sm.OLS, "y")),
        ("glm", glm, "binary ~ {}", "statsmodels", arrays(sm.Logit, "binary", disp=0)),
        ("lmer", linmod.lmer, "y ~ {} + (1 | id)", "glmm", mixed("y", "gaussian")),
        ("glmer", glmer, "binary ~ {} + (1 | id)", "glmm", mixed("binary", "binomial")),
        ("absorbed lm", linmod.lm, "y ~ {} | id", "fereg", looped(absorbed)),
        ("multinom", linmod.multinom, "grade ~ {}", "statsmodels", arrays(sm.MNLogit, "grade", disp=0)),
        ("ordinal", linmod.ordinal, "grade ~ {}", "statsmodels", ordered),
        ("zero_inflated", linmod.zero_inflated, "visits ~ {} | 1", "statsmodels", inflated),
        ("hurdle", linmod.hurdle, "visits ~ {} | 1", "", None),
        ("rlm", linmod.rlm, "y ~ {}", "statsmodels", arrays(sm.RLM, "y")),
        ("rq", linmod.rq, "y ~ {}", "statsmodels", arrays(sm.QuantReg, "y")),
    ]
    for name, function, formula, peer, loop in kinds:
        fit = partial(function, formula.format(right), frame, by="g")
        yield name, lambda fit=fit: fit().tidy(), peer, loop
        if name == "lm":
            clustered = looped(lambda own: fereg.feols(f"y ~ {right}", own, vcov={"CRV1": "id"}).se())
            yield "lm with clustered errors", lambda fit=fit: fit().tidy(cluster="id"), "fereg", clustered
        if name == "glm":
            yield "glm with profile intervals", lambda fit=fit: fit().confint(), "", None
    path = looped(lambda own: lasso_path(own[x].to_numpy(), own["y"].to_numpy()))
    yield (
        "lasso",
        partial(linmod.lasso, f"y ~ {right}", frame, by="g", folds=None),
        "scikit-learn",
        path,
    )
