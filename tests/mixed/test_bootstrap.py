"""The bootstrap's draws are fits to simulated responses, and they are spread as lme4's are."""

import threading

import numpy as np
import pandas as pd
import pytest
from support import fixture

import linmod
from linmod import ConvergenceWarning, LinmodError, datasets, families, glmer, lmer

R = fixture("mixed_profile")["bootstrap"]
SLOPES = "Reaction ~ Days + (Days | Subject)"
HERDS = "cbind(incidence, size - incidence) ~ factor(period) + (1 | herd)"


@pytest.fixture(scope="module")
def sleep():
    return datasets.load("sleepstudy")


@pytest.fixture
def threads():
    before = linmod.get_threads()
    yield linmod.set_threads
    linmod.set_threads(before)


def everything(fit):
    theta = [fit.theta] if getattr(fit, "theta", None) else []
    return [*fit.coef, *fit.variances.estimate, *theta]


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ Days + offset(Days^2) + (Days | Subject) + (1 | Days)", {"weights": "w"}),
        ("y ~ Days + (Days || Subject)", {"reml": False, "na_action": "exclude"}),
        ("y ~ Days + (1 | Subject)", {"family": "gamma", "link": "log", "weights": "w"}),
        ("y ~ Days + (1 | Subject)", {"family": "negative_binomial"}),
        ("y ~ Days + (1 | Subject)", {"family": families.NegativeBinomial(200)}),
        ("y ~ Days + (1 | Subject)", {"family": "poisson", "nagq": 5}),
    ],
)
def test_each_draw_is_the_fit_to_that_simulated_response(sleep, formula, options):
    data = sleep.assign(y=sleep.Reaction.round().mask(sleep.index == 4), w=np.arange(180) % 7)
    function = glmer if "family" in options else lmer
    fit = function(formula, data, **options)
    quick, whole, responses = fit.bootstrap(2, 5), fit.bootstrap(2, 5, everything), fit.simulate(2, 5)
    expected = [everything(function(formula, data.assign(y=y), **options)) for _, y in responses.items()]
    for found in (quick, whole):
        np.testing.assert_allclose(found.draws, expected, rtol=1e-5, atol=1e-7)
        np.testing.assert_array_equal(found.estimate, everything(fit))


@pytest.mark.parametrize("name", R)
def test_the_draws_are_spread_as_those_of_lme4(name):
    data = datasets.load(name)
    fit = lmer(SLOPES, data) if name == "sleepstudy" else glmer(HERDS, data, "binomial")
    draws, theirs = fit.bootstrap(500, 1).draws, R[name]
    # A rare draw has no case in the last period, and so an infinite coefficient.
    draws = draws[(draws.filter(like="period") > -10).all(axis=1)]
    error = np.sqrt(1 / len(draws) + 1 / theirs["draws"])
    assert (np.abs(draws.mean() - theirs["mean"]) < 4 * error * draws.std()).all()
    np.testing.assert_allclose(draws.std(), theirs["sd"], rtol=4 * error)


def test_percentile_intervals_are_order_statistics(sleep):
    found = lmer(SLOPES, sleep).bootstrap(39, 2)
    np.testing.assert_allclose(found.confint(0.9), np.sort(found.draws, axis=0)[[1, 37]].T)
    assert found.draws.columns[2:].tolist() == [
        "sd_(Intercept)|Subject",
        "sd_Days|Subject",
        "cor_Days.(Intercept)|Subject",
        "sigma",
    ]
    assert "39 refits\n" in str(found)


def test_the_result_does_not_depend_on_the_threads(sleep, threads):
    for fit in (lmer(SLOPES, sleep), glmer(HERDS, datasets.load("cbpp"), "binomial")):
        threads(1)
        alone = fit.bootstrap(80, 3).draws
        threads(3)
        pd.testing.assert_frame_equal(fit.bootstrap(80, 3).draws, alone, check_exact=True)


def test_an_update_in_a_statistic_keeps_the_simulated_response(sleep):
    fit = lmer("Reaction ~ 1 + (1 | Subject)", sleep)
    found = fit.bootstrap(3, 1, lambda one: one.update(". ~ . + Days").coef["Days"])
    slopes = np.polyfit(sleep.Days, fit.simulate(3, 1), 1)[0]  # the design is balanced
    np.testing.assert_allclose(found.draws["statistic"], slopes)
    with pytest.raises(LinmodError, match="another response"):
        fit.bootstrap(1, 1, lambda one: one.update("log(Reaction) ~ .").sigma)


def test_failed_refits_are_counted_and_left_out():
    rng, g = np.random.default_rng(1), np.repeat(np.arange(8), 6)
    data = {"y": rng.gamma(20, np.exp(np.linspace(-1, 1, 8))[g]), "g": g}
    fit = glmer("y ~ 1 + (1 | g)", data, "gamma", link="identity")
    with pytest.warns(linmod.LinmodWarning, match="outside the range"):
        impossible = np.flatnonzero(fit.simulate(40, 1).isna().any()) + 1
    with pytest.warns(ConvergenceWarning, match="refits failed"):
        found = fit.bootstrap(40, 1)
    assert found.failed == 40 - len(found.draws) >= len(impossible) > 0
    assert not found.draws.index.isin(impossible).any()


def test_an_interrupt_stops_the_threads(sleep, threads):
    def interrupt(one):
        if one.sigma != fit.sigma:
            raise KeyboardInterrupt
        return 0

    threads(2)
    fit, before = lmer(SLOPES, sleep), set(threading.enumerate())
    with pytest.raises(KeyboardInterrupt):
        fit.bootstrap(10**6, 1, interrupt)
    for thread in set(threading.enumerate()) - before:
        thread.join(30)
        assert not thread.is_alive()


def test_bad_arguments_are_refused(sleep):
    fit = lmer(SLOPES, sleep)
    for statistic, message in [
        ("icc", "give a function"),
        (lambda one: one.tidy(), "must return a number"),
        (lambda one: {str(one.sigma): 1}, "same quantities"),
    ]:
        with pytest.raises(LinmodError, match=message):
            fit.bootstrap(2, 1, statistic)
    with pytest.raises(LinmodError, match="weighted rows"):
        glmer("round(Reaction) ~ (1 | Subject)", sleep, "negative_binomial", weights="Days").bootstrap()
