"""Chosen and random formulas give R's names, model matrix, rank, coefficients and predictions."""

import json
import os
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import fixture

import linmod
from linmod.design import Spec, build
from linmod.formula import update

_OTHER = os.environ.get("LINMOD_FORMULA_CASES")
R = json.loads(Path(_OTHER).read_text(encoding="utf-8")) if _OTHER else fixture("formulas")
cases = pytest.mark.parametrize("case", R["cases"], ids=lambda case: case["formula"][:60])
pytestmark = pytest.mark.filterwarnings("ignore:in a formula \\^ crosses terms|.* beyond its boundary knots")


def as_frame(columns):
    frame = pd.DataFrame(columns)
    frame["b"] = pd.Categorical(frame["b"], ["v", "u"])
    frame["o"] = pd.Categorical(frame["o"], ["low", "mid", "none", "high"], ordered=True)
    return frame


FRAMES, NEW_FRAMES = list(map(as_frame, R["frames"])), list(map(as_frame, R["new_frames"]))


@cases
def test_design_is_rs_and_survives_saving(case):
    data = FRAMES[case["frame"]]
    frame = build(case["formula"], data, contrasts=case.get("contrasts"))
    spec, matrix = frame.spec, frame.table().matrix()
    assert spec.formula == case["printed"]
    assert [term.label for term in spec.terms] == case["terms"]
    assert (list(spec.names), list(spec.assign), len(matrix)) == (case["names"], case["assign"], case["nobs"])
    digest = np.sin(np.arange(1, len(matrix) + 1)) @ matrix
    np.testing.assert_allclose(digest, case["matrix"], rtol=1e-11, atol=1e-11)

    loaded = Spec.from_dict(json.loads(json.dumps(spec.to_dict(), allow_nan=False)))
    used = data if frame.rows is None else data.iloc[frame.rows]
    assert loaded.names == spec.names
    np.testing.assert_array_equal(loaded.encode(used).table().matrix(), matrix)


@cases
def test_fit_and_predictions_are_rs(case):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", linmod.LinmodWarning)
        fit = linmod.lm(case["formula"], FRAMES[case["frame"]], contrasts=case.get("contrasts"))
        # R gives NA for a value outside the levels given to factor(), which by default is an error here.
        predicted = fit.predict(NEW_FRAMES[case["frame"]], unseen="nan") if "predicted" in case else None
    expected = np.array(case["coef"], dtype=float)
    assert fit.rank == case["rank"]
    np.testing.assert_allclose(
        fit.coef, expected, rtol=1e-7, atol=1e-9 * np.nanmax(np.abs(expected), initial=0)
    )
    if predicted is not None:
        np.testing.assert_allclose(predicted, np.array(case["predicted"], dtype=float), rtol=1e-7, atol=1e-9)


@pytest.mark.parametrize(("old", "new", "expected"), R["updates"])
def test_update_simplifies_as_r_does(old, new, expected):
    assert update(old, new).text == expected
