"""The first of the designs that benches/mixed_agreement.py draws. The fixture is the start of its answers."""

import json

import mixed_designs
import mixed_likelihood
import pytest
from numpy.testing import assert_allclose
from support import ROOT

ANSWERS = list(map(json.loads, (ROOT / "tests/fixtures/mixed_designs.jsonl").read_text().splitlines()))


@pytest.mark.filterwarnings("ignore:the groups' effects predict")
@pytest.mark.parametrize("r", ANSWERS, ids=lambda r: r["case"])
def test_the_optimum_is_r_s_or_a_better_one(r):
    design = mixed_designs.draw(r["case"])
    fit = mixed_designs.fit(design)
    criterion = -2 * fit.loglik
    assert fit.converged and criterion < r["criterion"] + 1e-6
    if design.nagq == 1:
        defined = mixed_likelihood.criterion(design, mixed_likelihood.estimates(fit))
        assert criterion == pytest.approx(defined, abs=1e-6)
    if criterion > r["criterion"] - 1e-6:
        assert_allclose(fit.coef, r["coef"], atol=1e-5)
        assert_allclose(fit.se, r["se"], rtol=1e-4)
        found = mixed_likelihood.spreads(fit)
        for name in (name for name in r["spreads"] if name.count(" ") == 1):
            assert found[name] == pytest.approx(r["spreads"][name], abs=1e-4)
        if r.get("df"):
            assert_allclose(fit.tidy().df, r["df"], rtol=1e-4)
