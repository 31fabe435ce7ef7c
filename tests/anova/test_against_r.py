"""Every table, number for number and character for character, on random unbalanced designs."""

import re
import warnings

import numpy as np
import pandas as pd
import pytest
from support import fixture

import linmod

R = fixture("anova")
FRAMES = {name: pd.DataFrame(columns) for name, columns in R["frames"].items()}
# Our column for each of R's; where there are several, the first that the table has.
COLUMNS = {
    "df": ["Df", "df"],
    "sum_sq|deviance": ["Sum Sq", "Sum of Sq", "Deviance"],
    "mean_sq": ["Mean Sq"],
    "df_residual": ["Res.Df", "Resid. Df", "Resid. df"],
    "rss|residual_deviance": ["RSS", "Resid. Dev"],
    "statistic": [
        *("F", "F value", "F values", "Chisq", "LR Chisq", "LRT", "scaled dev.", "LR stat.", "Rao score"),
        *("t.ratio", "z.ratio"),
    ],
    "p_value": ["Pr(>F)", "Pr(>Chi)", "Pr(>Chisq)", "Pr(Chi)", "p.value", "p adj"],
    "aic": ["AIC"],
    "score": ["Rao"],
    "theta": ["theta"],
    "estimate": ["diff", "emmean", "estimate", "response", "rate", "prob", "ratio", "odds.ratio"],
    "std_error": ["SE"],
    "lower": ["lwr", "lower.CL", "asymp.LCL"],
    "upper": ["upr", "upper.CL", "asymp.UCL"],
}
OURS = {theirs: ours.split("|") for ours, names in COLUMNS.items() for theirs in names}
UNCOMPARED = {"null", "2 x log-lik.", "x", "dose"}


def fit(model, data):
    options = {name: value for name, value in model.items() if name != "formula"}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", linmod.RankWarning)
        return (linmod.glm if "family" in model else linmod.lm)(model["formula"], data, **options)


def run(case):
    data = FRAMES[case["data"]]
    fits = [fit(model, data) for model in case["models"]]
    if case["call"] == "levene_test":
        return linmod.levene_test(data=data, **case["options"])
    if case["call"] == "pairs":
        return linmod.emmeans(*fits, **case["options"]).pairs(adjust=case["adjust"])
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", linmod.RankWarning)
        return getattr(linmod, case["call"])(*fits, **case["options"])


def cases(*calls):
    return [
        pytest.param(case, id=f"{case['call']} {case['data']} {case['models']} {case['options']}")
        for case in R["cases"]
        if case["call"] in calls
    ]


TABLES = cases("anova", "drop1", "add1", "linear_hypothesis", "levene_test", "emmeans", "pairs", "tukey_hsd")


@pytest.mark.parametrize("case", TABLES)
def test_numbers_equal_rs(case):
    table = run(case).table
    # R's ptukey and qtukey are themselves accurate to only a few digits.
    ranged = case["call"] == "tukey_hsd" or case.get("adjust") == "tukey"
    for name, values in case["table"].items():
        if name.strip() in UNCOMPARED:
            continue
        column = next(column for column in OURS[name.strip()] if column in table)
        ours = table[column].to_numpy(dtype=float)
        ours, expected = np.where(np.isinf(ours), np.nan, ours), np.array(values, dtype=float)
        slack = 1e-6 if ranged and column in ("lower", "upper", "p_value") else 1e-10
        scale = 1 if ranged and column == "p_value" else np.nanmax(np.abs(expected), initial=0)
        np.testing.assert_allclose(ours, expected, rtol=2e-6, atol=slack * scale, err_msg=name)


@pytest.mark.parametrize("case", TABLES)
def test_text_equals_rs(case):
    def without_r_code(text):
        return re.sub(
            r"Fit: .*|Consider using\n +regrid.*|\n(Note: .* tested at|NOTE:|Offset used:) .*", "", text
        )

    assert without_r_code(str(run(case))) == without_r_code(case["text"])


@pytest.mark.parametrize("case", cases("step"))
def test_step_takes_and_prints_rs_path(case, capsys):
    chosen = run(case)
    assert capsys.readouterr().out == case["text"] + "\n"
    assert list(chosen.coef.index) == case["labels"]
    np.testing.assert_allclose(chosen.coef, np.array(case["table"]["coef"], dtype=float), rtol=1e-6)


@pytest.mark.parametrize("case", [case for case in cases("tukey_hsd") if case.values[0].get("letters")])
def test_letters_equal_multcomps(case):
    assert run(case).letters.tolist() == case["letters"]


@pytest.mark.parametrize("case", R["repeated"], ids=lambda c: f"{c['within']} {c['between']} {c['type']}")
@pytest.mark.filterwarnings("ignore:the data is unbalanced")
def test_repeated_measures_equal_afexs(case):
    data = pd.DataFrame(case["data"]).sample(frac=1, random_state=1)
    design = {name: case[name] for name in ("within", "between", "type")}
    result = linmod.ez_anova(data, dv="y", wid="id", detailed=True, **design)
    assert sorted(result.table.index) == sorted(case["tests"]["labels"])
    for ours, columns, part in [
        (result.table, ["SSn", "DFn", "SSd", "DFd", "F", "p", "ges"], {**case["tests"], "ges": case["ges"]}),
        (result.mauchly, ["W", "p"], case["mauchly"]),
        (result.sphericity, ["GGe", "p[GG]", "HFe", "p[HF]"], case["corrections"]),
    ]:
        expected = pd.DataFrame(part).set_index("labels")
        np.testing.assert_allclose(ours.loc[expected.index, columns], expected, rtol=1e-9)
