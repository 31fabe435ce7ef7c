"""Files in version 2 of the format. They, and the values that they gave, are never written again."""

import json

import pandas as pd
import pytest
from every_kind import KINDS
from numpy.testing import assert_allclose
from support import ROOT, fixture

from linmod import load

FOLDER = ROOT / "tests" / "fixtures" / "saved" / "version_2"
SAVED = json.loads((FOLDER / "values.json").read_text())


def numbers(fit, new):
    """What a fit of any kind gives without its rows."""
    interval = "prediction" if fit.family.name == "gaussian" else "confidence"
    mixed = bool(fit.model.spec.groupings)
    tables = {
        "tidy": fit.tidy(),
        "glance": fit.glance(),
        "predict": fit.predict(new, interval=interval, se=True, unseen="mean" if mixed else "raise"),
    }
    if mixed:
        one = fit[new.site[0]] if "site" in tables["tidy"] else fit
        tables |= {"variances": one.variances, "ranef": one.ranef()}
    return {name: table.select_dtypes("number") for name, table in tables.items()}


@pytest.mark.parametrize("name", SAVED["values"])
def test_a_file_gives_what_it_gave_when_it_was_saved(name):
    found = numbers(load(FOLDER / f"{name}.json"), pd.DataFrame(SAVED["new"]))
    for table, columns in SAVED["values"][name].items():
        expected = pd.DataFrame(columns, dtype=float)
        assert_allclose(found[table][expected.columns], expected, rtol=1e-6, atol=1e-12, err_msg=table)


@pytest.mark.parametrize(("name", "case"), [("lmer", "crossed"), ("glmer", "poisson")])
def test_a_file_of_a_mixed_model_predicts_as_lme4_does(name, case):
    found = load(FOLDER / f"{name}.json").predict(SAVED["new"], unseen="mean")
    assert_allclose(found, fixture("mixed_predict")["cases"][case]["response"], rtol=1e-5, atol=1e-5)


KINDS_SAVED = json.loads((FOLDER / "kinds" / "values.json").read_text())


@pytest.mark.parametrize("name", KINDS_SAVED["values"])
def test_a_file_of_any_other_kind_gives_what_the_fit_gave(name):
    fit = load(FOLDER / "kinds" / f"{name}.json")
    found = KINDS[name.partition(".")[0]].tables(fit, pd.DataFrame(KINDS_SAVED["new"]))
    for table, columns in KINDS_SAVED["values"][name].items():
        expected, own = pd.DataFrame(columns, dtype=float), pd.DataFrame(found[table])
        own.columns = list(map(str, own.columns))
        assert_allclose(own[expected.columns].astype(float), expected, rtol=1e-6, atol=1e-12, err_msg=table)


def test_a_file_with_absorbed_slopes_keeps_its_reference_level():
    """It was fitted to y = 2 x + a + b + b t / 10, with t from 2000 to 2006."""
    fit = load(FOLDER / "absorbed_slopes.json")
    assert_allclose(fit.absorbed()["estimate"], [0, 1, 2, 3, 0, 1, 2, 0, 0.1, 0.2], atol=1e-9)
    assert_allclose(fit.predict({"x": [1], "a": [3], "b": [2], "t": [2010]}), [409])
