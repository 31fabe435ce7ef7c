"""Files that users may have saved. They are never written again."""

import pytest
from numpy.testing import assert_allclose
from support import ROOT, fixture

from linmod import load

FOLDER, R = ROOT / "tests" / "fixtures" / "saved" / "version_2", fixture("robust")


@pytest.mark.parametrize(("name", "case"), [("rq", R["rq"][0]), ("rqs", R["rq"][3])])
def test_a_file_reports_what_r_does(name, case):
    fit = load(FOLDER / f"{name}.json")
    fit = fit[case["tau"]] if name == "rqs" else fit
    assert_allclose(fit.vcov(), case["vcov"], rtol=1e-6)
    assert "\n".join(case["summary"]) in str(fit.summary())
