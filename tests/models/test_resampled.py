"""The bootstrap's covariance, against sandwich and against fits to resampled frames."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import fixture

from linmod import LinmodError, LinmodWarning, glm, lm, load

R = fixture("panels")
PANEL = pd.DataFrame(R["data"])
MODELS = {
    "weighted": lambda data: lm("y ~ x + z", data, weights="w", offset="t"),
    "no intercept": lambda data: lm("y ~ 0 + x + z", data),
    "all levels": lambda data: lm("y ~ 0 + factor(t > 9) + x", data),
    "poisson": lambda data: glm("k ~ x + z", data, "poisson"),
    "trials": lambda data: glm("cbind(k, t) ~ x", data, "binomial"),
    "firth": lambda data: glm("I(y > 0) ~ x", data, "binomial", firth=True),
}


def test_errors_are_sandwichs_within_the_monte_carlo_error():
    found = lm("y ~ x + z", PANEL).with_vcov("bootstrap", "id", draws=4000).se
    assert_allclose(found, R["bootstrap"], rtol=0.04)  # three standard errors


@pytest.mark.parametrize("cluster", [None, "id"])
@pytest.mark.parametrize("name", MODELS)
def test_it_is_the_covariance_of_fits_to_resampled_frames(name, cluster):
    codes = pd.factorize(PANEL[cluster] if cluster else PANEL.index, sort=True)[0]
    rng, count, estimates = np.random.default_rng(7), codes.max() + 1, []
    for _ in range(12):
        rows = np.concatenate([np.flatnonzero(codes == one) for one in rng.integers(count, size=count)])
        estimates.append(MODELS[name](PANEL.iloc[rows]).coef)
    found = MODELS[name](PANEL).with_vcov("bootstrap", cluster, draws=12, seed=7)
    assert_allclose(found.vcov(), np.cov(estimates, rowvar=False), rtol=1e-6)


def test_origin_units_order_aliases_and_unused_rows_do_not_matter():
    unused = PANEL[:3].assign(id=[99, np.nan, 1], w=[0, 0, 1], y=[1, 2, np.nan])
    data = pd.concat([PANEL, unused], ignore_index=True).sample(frac=1, random_state=1)
    with pytest.warns(LinmodWarning):
        moved = lm("y ~ x + I(2 * x) + z", data.assign(x=data.x + 1e6, z=data.z * 1e-9), weights="w")
    fits = (moved, lm("y ~ x + z", PANEL, weights="w"))
    found, expected = (fit.with_vcov("bootstrap", "id", draws=30).se[["x", "z"]] for fit in fits)
    assert_allclose(found * [1, 1e-9], expected, rtol=1e-7)


def test_the_same_resamples_serve_updates_groups_and_files(tmp_path):
    choice = {"type": "bootstrap", "draws": 30, "seed": 3}
    fit = lm("y ~ x", PANEL).with_vcov(cluster="secret" + PANEL.id.astype(str), **choice)
    fit.save(path := tmp_path / "fit.json")
    assert b"secret" not in pickle.dumps(fit) + path.read_bytes()
    assert_array_equal(pickle.loads(pickle.dumps(fit)).update().se, fit.se)
    assert_allclose(load(path).confint(), fit.confint())
    fits = lm("y ~ x", pd.concat([PANEL[:99].assign(b=2), PANEL.assign(b=1)], ignore_index=True), by="b")
    for cluster in (None, "id"):
        alone = lm("y ~ x", PANEL)
        assert_allclose(
            fits.with_vcov(cluster=cluster, **choice)[1].se, alone.with_vcov(cluster=cluster, **choice).se
        )
    assert_allclose(fits.tidy(vcov="bootstrap").std_error[:2], alone.tidy(vcov="bootstrap").std_error)


def test_failed_resamples_are_counted():
    rng, n = np.random.default_rng(0), len(PANEL)
    lost = sum(rng.integers(n, size=n).min() > 1 for _ in range(100))
    fit = lm("y ~ x + rare", PANEL.assign(rare=PANEL.index < 2))
    with pytest.warns(LinmodWarning, match=rf"{lost} of 100 resamples failed \({lost} rank-deficient\)"):
        assert f"{lost} failed" in fit.with_vcov("bootstrap", draws=100).summary().notes[-1]
    with pytest.warns(LinmodWarning, match="separated"):
        glm("I(y > 0) ~ x", PANEL[:24], "binomial").with_vcov("bootstrap", draws=300)
    with pytest.raises(LinmodError, match="too many for a bootstrap"):
        lm("y ~ x + factor(id)", PANEL).with_vcov("bootstrap", "id", draws=20)


@pytest.mark.parametrize("options", [{"draws": 1}, {"draws": 10**9}, {"seed": -1}, {"seed": "a"}])
def test_bad_options_are_refused(options):
    with pytest.raises(LinmodError, match="whole number"):
        lm("y ~ x", PANEL).with_vcov("bootstrap", **options)
