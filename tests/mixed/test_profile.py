"""Profile intervals agree with lme4, with closed forms, and with a likelihood written out in full."""

import numpy as np
import pytest
from scipy import optimize, special, stats
from support import fixture

import linmod
from linmod import LinmodError, datasets, glmer, lmer

R = fixture("mixed_profile")
SLOPES = "Reaction ~ Days + (Days | Subject)"
RISE = stats.chi2.ppf(0.95, 1)


def bounds(fit, level=0.95):
    return fit.confint_variances(level)[["lower", "upper"]].to_numpy()


@pytest.fixture(scope="module")
def sleep():
    return datasets.load("sleepstudy")


@pytest.mark.parametrize(
    ("name", "formula"),
    [
        ("sleepstudy", "Reaction ~ Days + (1 | Subject)"),
        ("cbpp", "cbind(incidence, size - incidence) ~ factor(period) + (1 | herd)"),
    ],
)
def test_intervals_are_those_of_lme4(name, formula):
    data, expected = datasets.load(name), R[name]
    fit = glmer(formula, data, "binomial") if name == "cbpp" else lmer(formula, data, reml=False)
    np.testing.assert_allclose(np.concatenate([bounds(fit), fit.confint(method="profile")]), expected, 2e-4)


def test_fixed_effects_are_profiled_by_the_full_likelihood_and_only_on_request(sleep):
    fit = lmer(SLOPES, sleep)
    np.testing.assert_allclose(fit.confint(method="profile"), R["slopes"], rtol=2e-4)
    np.testing.assert_allclose(fit.confint().upper, fit.coef + stats.t.ppf(0.975, 17) * fit.se, rtol=1e-5)
    with pytest.raises(LinmodError, match="only method='wald'"):
        fit.confint(method="profile", vcov=fit.vcov())
    with pytest.raises(LinmodError, match="level"):
        fit.confint_variances(95)


@pytest.mark.parametrize("reml", [True, False])
@pytest.mark.parametrize("spread", [0, 0.4, 30])
def test_a_balanced_layout_has_the_profile_of_its_two_sums_of_squares(reml, spread):
    rng = np.random.default_rng(8)
    y = rng.normal(size=(6, 4))
    y += spread * rng.normal(size=(6, 1)) - 0.7 * y.mean(axis=1, keepdims=True)
    between, within = 24 * y.mean(axis=1).var(), 24 * y.var(axis=1).mean()

    def criterion(sd, sigma):
        total = sigma**2 + 4 * sd**2
        return (6 - reml) * np.log(total) + between / total + 36 * np.log(sigma) + within / sigma**2

    def least(function):
        return optimize.minimize_scalar(function, bounds=(0, 200), options={"xatol": 1e-10}).fun

    fit = lmer("y ~ 1 + (1 | g)", {"y": y.ravel(), "g": np.repeat(range(6), 4)}, reml=reml)
    top, (sds, sigmas) = criterion(*fit.variances.estimate) + RISE, bounds(fit)
    assert (sds[0] == 0) == (least(lambda sigma: criterion(0, sigma)) < top) == (spread < 1)
    for sd in sds[sds > 0]:
        assert least(lambda sigma, sd=sd: criterion(sd, sigma)) == pytest.approx(top, abs=1e-5)
    for sigma in sigmas:
        assert least(lambda sd, sigma=sigma: criterion(sd, sigma)) == pytest.approx(top, abs=1e-5)


def test_a_split_plot_has_the_profile_of_its_three_strata():
    oats = datasets.load("oats")
    left = [linmod.lm(f"Y ~ N * V{more}", oats).rss for more in ("", " + B", " + B * V")]
    squares, df = -np.diff([*left, 0]), np.array([5, 10, 45])

    def criterion(sds):
        expected = np.array([[4, 12, 1], [4, 0, 1], [0, 0, 1]]) @ np.square(sds)
        return df @ np.log(expected) + (squares / expected).sum()

    fit = lmer("Y ~ N * V + (1 | B / V)", oats)
    sds = fit.variances.estimate.to_numpy()
    for j, pair in enumerate(bounds(fit, 0.8)):
        for value in pair:
            held = optimize.minimize(
                lambda x, j=j, sd=value: criterion(np.insert(x, j, sd)), np.delete(sds, j)
            )
            assert held.fun - criterion(sds) == pytest.approx(stats.chi2.ppf(0.8, 1), abs=1e-5)


def assert_bounds_of_the_likelihood_in_full(y, x):
    """`y` has a row for each group, at the times `x`. The result is the fit."""
    (groups, times), z = y.shape, np.column_stack([np.ones(len(x)), x])
    data = {"y": y.ravel(), "x": np.tile(x, groups), "g": np.repeat(range(groups), times)}
    fit, left = lmer("y ~ x + (x | g)", data, reml=False), y - z @ np.linalg.pinv(z) @ y.mean(axis=0)

    def criterion(a, b, r, sigma):
        v = z @ [[a * a, a * b * r], [a * b * r, b * b]] @ z.T + sigma**2 * np.eye(times)
        return groups * np.linalg.slogdet(2 * np.pi * v)[1] + np.vdot(left.T, np.linalg.solve(v, left.T))

    def rise(j, value):
        def held(free):
            a, b, r, sigma = np.insert(free, j, value)
            return criterion(abs(a), abs(b), r if j == 2 else np.sin(r), sigma)

        starts = [np.delete([*found[:2].mean(axis=1), r, fit.sigma], j) for r in (-1.3, 1.3)]
        return min(optimize.minimize(held, start).fun for start in starts) - fit.deviance

    found = bounds(fit)
    for j, pair in enumerate(found):
        for value in pair:
            if abs(value) in (0, 1):
                assert rise(j, value) < RISE
            else:
                assert rise(j, value) == pytest.approx(RISE, abs=1e-3)
    return fit


def test_correlated_slopes_have_the_bounds_of_the_likelihood_in_full(sleep):
    assert_bounds_of_the_likelihood_in_full(sleep.Reaction.to_numpy().reshape(18, 10) / 25, np.arange(10.0))


@pytest.mark.parametrize(("spread", "origin"), [(0, 0), (1, 0), (2, 3)])
def test_singular_fits_have_the_bounds_of_the_likelihood_in_full(spread, origin):
    rng, x = np.random.default_rng(spread), np.arange(5.0) - 1
    effects, noise, z = rng.normal(size=(8, 1)), rng.normal(size=(8, 5)), np.column_stack([np.ones(5), x])
    y = noise - 0.7 * noise @ z @ np.linalg.pinv(z) + effects * (1 + 0.5 * x) * spread
    assert assert_bounds_of_the_likelihood_in_full(y, x + origin).singular


@pytest.mark.parametrize("origin", [2000, -1e7])
def test_the_origin_and_units_change_only_what_they_must(sleep, origin):
    near = lmer(SLOPES, sleep)
    far = lmer(SLOPES, sleep.assign(Days=sleep.Days + origin, Reaction=sleep.Reaction * 1e-9))
    found, slope = bounds(far), near.confint(method="profile").loc["Days"]
    np.testing.assert_allclose(found[[1, 3]], bounds(near)[[1, 3]] * 1e-9, rtol=1e-6)
    np.testing.assert_allclose(far.confint(method="profile").loc["Days"], slope * 1e-9, rtol=1e-6)
    # So far away, an intercept is all but the slope times the distance.
    np.testing.assert_allclose(found[0], found[1] * abs(origin), rtol=10 / abs(origin))
    np.testing.assert_allclose(found[2], -np.sign(origin), atol=100 / origin**2)


@pytest.mark.parametrize("family", ["gamma", "negative_binomial"])
def test_the_shape_and_theta_are_profiled_out(family):
    rng = np.random.default_rng(2)
    y = rng.gamma(4, 3 * np.exp(0.7 * rng.normal(size=(8, 1))), (8, 6))
    y = y if family == "gamma" else rng.poisson(y)
    data = {"y": y.ravel(), "g": np.repeat(range(8), 6)}
    fit, nodes = glmer("y ~ 1 + (1 | g)", data, family, link="log", nagq=25), np.linspace(-7, 7, 141)

    def criterion(level, sd, sigma):
        mean, k, rows = np.exp(level + sd * nodes), sigma**-2, y[..., None]
        if family == "gamma":
            logs = stats.gamma.logpdf(rows, k, scale=mean / k)
        else:
            logs = stats.nbinom.logpmf(rows, k, k / (k + mean))
        return -2 * special.logsumexp(logs.sum(axis=1), axis=1, b=0.1 * stats.norm.pdf(nodes)).sum()

    start = [fit.coef.iloc[0], fit.variances.estimate[0], 0.5]
    for j, pair in enumerate([*fit.confint(method="profile").to_numpy(), *bounds(fit)]):
        for value in pair:
            held = optimize.minimize(
                lambda free, j=j, value=value: criterion(*np.insert(free, j, value)),
                np.delete(start, j),
                method="L-BFGS-B",
                bounds=[(0.1, 5)] * 2,
            )
            assert held.fun + 2 * fit.loglik == pytest.approx(RISE, abs=1e-3)


def test_an_aliased_coefficient_has_no_bounds(sleep):
    with pytest.warns(linmod.RankWarning):
        found = lmer(f"{SLOPES} + I(2 * Days)", sleep).confint(method="profile")
    np.testing.assert_allclose(found, [*R["slopes"], [np.nan] * 2], rtol=2e-4)


def test_a_linear_model_needs_no_rows(sleep, tmp_path):
    lmer("Reaction ~ Days + (1 | Subject)", sleep, reml=False).save(tmp_path / "fit.json")
    loaded = linmod.load(tmp_path / "fit.json")
    found = np.concatenate([bounds(loaded), loaded.confint(method="profile")])
    np.testing.assert_allclose(found, R["sleepstudy"], rtol=2e-4)
    for needs_rows in (loaded.simulate, loaded.bootstrap):
        with pytest.raises(LinmodError, match="needs the data's rows"):
            needs_rows()
