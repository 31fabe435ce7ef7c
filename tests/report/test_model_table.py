"""`model_table` shows each fit's own numbers, and the user's text stays text in every format."""

import csv
import io
import re
import shutil
import subprocess
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import linmod
from linmod import LinmodError, datasets, glm, lm, lmer, model_table

CARS = datasets.load("mtcars")
SMALL, LARGE = lm("mpg ~ wt", CARS), lm("mpg ~ wt * hp + factor(cyl)", CARS)
LOGIT = glm("am ~ wt", CARS, "binomial")
AWKWARD = [
    "$a$ & b_c",
    "50% #1 {x}",
    "[a]*--~^\\",
    '<script>"q"</script>|\'`',
    "温度 Возраст β≤ąþ",
    "=1+1",
    " @SUM(A1)",
    "-2+3",
    "\\input{other}",
    "![x](http://a.b) " + "very_long_name_" * 6,
]


def rows(table):
    """The cells, as a browser has them."""
    return [["".join(c.itertext()) for c in row] for row in parsed(table).findall("tbody/tr")]


def parsed(table):
    return ElementTree.fromstring(table.to_html().replace("<br>", "<br/>"))


def by_label(table):
    return {label: cells for label, *cells in rows(table)}


def awkward():
    data = pd.DataFrame({"g": AWKWARD * 3, "y": np.sin(np.arange(30))})
    fit = lm("y ~ g", data)
    options = {"title": AWKWARD[0], "notes": AWKWARD, "stars": {"<&%": 0.9}, "references": True}
    return model_table([fit] * len(AWKWARD), names=AWKWARD, labels={"g": "=g"}, **options)


def test_the_numbers_are_those_that_r_prints():
    table = model_table(SMALL, LOGIT, stars=True)
    assert rows(table)[:4] == [
        ["(Intercept)", "37.285***", "12.040**"],
        ["", "(1.878)", "(4.510)"],
        ["wt", "-5.344***", "-4.024**"],
        ["", "(0.559)", "(1.437)"],
    ]
    found = by_label(table)
    assert (found["R²"], found["AIC"]) == (["0.753", ""], ["166.0", "23.2"])
    assert (found["Response"], found["Model"]) == (["mpg", "am"], ["lm", "glm (binomial, logit)"])
    for text in (str(table), table.to_latex(), table.to_markdown(), table.to_csv(), table._repr_html_()):
        assert all(number in text for number in ("-5.344", "0.559", "0.753"))
    assert "*" not in str(model_table(SMALL))


def test_each_fit_is_under_its_own_covariance():
    robust = LARGE.with_vcov("HC3")
    table = model_table({"robust": robust, "plain": SMALL}, uncertainty="conf_int", level=0.9)
    own = table.table.query("model == 'robust'").drop(columns="model")
    assert_frame_equal(own, robust.tidy(True, 0.9), check_dtype=False)
    assert table.statistics.loc["Errors"].tolist() == ["HC3", "classical"]


def test_ratios_have_intervals_and_their_own_errors():
    table = model_table(SMALL, LOGIT, exponentiate=[False, True], terms="wt", beside=True)
    assert by_label(table)["wt"] == ["-5.344 [-6.486, -4.203]", "0.018 [0.00045, 0.160]"]
    assert table.notes == ["Model 2: estimates are odds ratios."]
    assert_allclose(table.table.std_error[1], np.exp(LOGIT.coef["wt"]) * LOGIT.se["wt"])


def test_references_and_labels():
    labels = {"cyl": "Cylinders", "factor(cyl)8": "Eight", "wt": "Weight", "nobs": "N", "absent": "?"}
    table = model_table(LARGE, SMALL, references=True, labels=labels, uncertainty=[], statistics="nobs")
    shown = ["(Intercept)", "Weight", "hp", "Cylinders", "4", "6", "Eight", "Weight \u00d7 hp", "N"]
    assert list(found := by_label(table)) == shown and found["4"] == ["ref.", ""]
    assert "Cylinders (6)" in by_label(model_table(LARGE, labels=labels))


def test_references_appear_unasked_where_the_fits_differ_in_them():
    fits = (
        lm("mpg ~ g", CARS.assign(g=pd.Categorical(CARS.gear, order))) for order in ([3, 4, 5], [5, 4, 3])
    )
    found = by_label(model_table(*fits))
    assert (found["3"], found["5"]) == (["ref.", "-5.273"], ["5.273", "ref."])


def test_rows_are_matched_by_meaning_and_can_be_chosen():
    assert by_label(model_table(LARGE, lm("mpg ~ hp * wt", CARS)))["wt:hp"] == ["0.024", "0.028"]
    clash = lm("mpg ~ x + x1", CARS.assign(x=CARS.am.astype(int).astype(str), x1=CARS.wt))
    assert_allclose(model_table(clash).table.estimate, clash.coef)
    table = model_table(LARGE, terms=["cyl", "wt"], omit="factor(cyl)6")
    assert table.table.term.tolist() == ["factor(cyl)8", "wt"]


def test_random_effects_have_lme4s_values():
    sleep = datasets.load("sleepstudy")
    fits = lm("Reaction ~ Days", sleep), lmer("Reaction ~ Days + (Days | Subject)", sleep)
    found = by_label(model_table(fits, digits=2))
    assert [found[f"SD: {name}"][1] for name in ("Days | Subject", "Residual")] == ["5.92", "25.59"]
    assert (found["Cor: (Intercept), Days | Subject"], found["Groups: Subject"]) == (["", "0.07"], ["", "18"])
    assert "REML" in model_table(fits).notes[0]
    assert "SD: " not in str(model_table(fits, effects=False))


@pytest.mark.parametrize("unit", [1e-12, 1e-5, 1e2, 1e4, 1e9, 1e200])
def test_any_units_keep_their_digits(unit):
    fit = lm("mpg ~ wt", CARS.assign(wt=CARS.wt * unit))
    estimate, error = (float(row[1].strip("()")) * unit for row in rows(model_table(fit))[2:4])
    assert_allclose([estimate, error], [-5.344, 0.559], rtol=0.1)


def test_a_coefficient_without_an_estimate_says_why():
    with pytest.warns(linmod.LinmodWarning):
        fit = glm("vs ~ I(cyl == 8) + am + I(2 * am)", CARS, "binomial")
    found = by_label(table := model_table(fit, stars=True))
    assert (found["I(cyl == 8)TRUE"], found["I(2 * am)"]) == (["separated"], ["aliased"])
    assert "Separation" in table.notes[0]


def test_groups_and_saved_fits_are_columns(tmp_path):
    assert model_table(lm("mpg ~ wt", CARS.astype({"am": int}), by="am")).names == ["0", "1"]
    LARGE.save(tmp_path / "fit.json")
    assert str(model_table(linmod.load(tmp_path / "fit.json"))) == str(model_table(LARGE))


def test_each_response_and_each_quantile_is_a_column():
    both, quartiles = lm("cbind(mpg, hp) ~ wt", CARS), linmod.rq("mpg ~ wt", CARS, tau=[0.25, 0.75])
    table = model_table(both, quartiles, terms="wt")
    assert table.names == ["mpg", "hp", "tau = 0.25", "tau = 0.75"]
    assert_allclose(table.table.std_error, [*both.se.loc["wt"], *quartiles.se.loc["wt"]])


def test_a_penalised_fit_has_estimates_alone():
    path = linmod.lasso("mpg ~ wt", CARS)
    table = model_table(SMALL, path.at(1.0), terms="wt", stars=True)
    assert rows(table)[:2] == [
        ["wt", "-5.344***", f"{-5.34447 + 1 / CARS.wt.std(ddof=0):.3f}"],
        ["", "(0.559)", ""],
    ]
    assert "Model 2: estimates are penalised" in table.notes[0]
    with pytest.raises(LinmodError, match=r"path\.best"):
        model_table(path)


def test_text_stays_text_in_html_markdown_and_csv(tmp_path):
    table = awkward()
    assert [cell.text for cell in parsed(table).findall("thead/tr/th")] == AWKWARD
    assert set(AWKWARD) <= set(by_label(table))
    markdown = re.sub(r"\\.|&\w+;", "", table.to_markdown())
    assert {line.count("|") for line in markdown.splitlines() if line.startswith("|")} == {len(AWKWARD) + 2}
    assert not re.search(r"[<>$`_\[\]~\\]|://", markdown)
    cells = list(csv.reader(io.StringIO(text := table.to_csv(tmp_path / "table.csv"))))
    assert (tmp_path / "table.csv").read_text("utf-8") == text and len(set(map(len, cells))) == 1
    assert [cell.removeprefix("'") for cell in cells[0][2:]] == AWKWARD
    risky = [cell for row in cells for cell in row if cell.strip().startswith(tuple("=+-@"))]
    assert risky and all(re.fullmatch(r"-[\d.]+", cell) for cell in risky)


def test_text_stays_text_in_latex():
    text = awkward().to_latex()
    assert r"\$a\$ \& b\_c" in text and r"50\% \#1 \{x\}" in text and r"\input" not in text
    assert r"{[}a{]}{*}-{}-\textasciitilde{}\textasciicircum{}\textbackslash{}" in text
    assert max(map(len, str(awkward()).splitlines())) <= 120


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs TeX")
def test_latex_compiles_without_packages_and_fits_the_page(tmp_path):
    wide = lm(
        "y ~ .",
        pd.DataFrame(np.random.default_rng(0).normal(size=(50, 31)))
        .add_prefix("W_" * 25)
        .assign(y=range(50)),
    )
    tables = (
        awkward(),
        model_table([wide] * 8, stars=True),
        model_table(LOGIT, exponentiate=True, beside=True),
    )
    body = "".join(table.to_latex(label=f"tab:{i}") + r"\clearpage" for i, table in enumerate(tables))
    (tmp_path / "t.tex").write_text(
        rf"\documentclass{{article}}\begin{{document}}{body}\end{{document}}", "utf-8"
    )
    command = ["pdflatex", "-halt-on-error", "-no-shell-escape", "-draftmode", "t.tex"]
    log = subprocess.run(
        command, cwd=tmp_path, stdin=subprocess.DEVNULL, capture_output=True, check=True
    ).stdout
    assert not re.search(b"Overfull|too large", log)


def test_checks_are_a_table_in_a_notebook():
    report = lm("y ~ `<x>`", {"y": CARS.mpg, "<x>": CARS.hp}).check()
    found = [[cell.text for cell in row] for row in ElementTree.fromstring(report._repr_html_()).iter("tr")]
    assert [row[2] for row in found[1:]] == report.table.verdict.tolist()
    assert [row[0] for row in found if row[1] == "PROBLEM"] == report.problems != []


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"uncertainty": "se"}, "'std_error', 'conf_int'"),
        ({"statistics": ["r2"]}, "'r_squared'"),
        ({"terms": "wtt"}, "'wt'"),
        ({"names": ["a", "b"]}, "2 entries"),
        ({"exponentiate": "yes"}, "True, False"),
        ({"stars": [0.05]}, "dict of levels"),
        ({"digits": 1000}, "0 to 15"),
        ({"labels": ["a"]}, "dict"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(LinmodError, match=message):
        model_table(SMALL, **options)


def test_categorical_and_two_part_fits_show_their_own_ratios():
    fits = {
        "M": linmod.multinom("gear ~ qsec", CARS, baseline=4),
        "O": linmod.ordinal("gear ~ qsec + factor(vs)", CARS),
        "H": linmod.hurdle("I(carb - 1) ~ qsec", CARS, "poisson", zero="~ wt"),
    }
    table = model_table(fits, exponentiate=True, references=True, labels={"qsec": "Time"}, method="wald")
    for name, fit in fits.items():
        own = table.table[table.table.model == name].set_index("term").loc[fit.coef.index]
        assert_allclose(
            own[["estimate", "lower", "upper"]], np.exp(np.c_[fit.coef, fit.confint(method="wald")])
        )
    found = {row[0]: row[1:] for row in rows(table)}
    assert found["Time"] == ["", f"{np.exp(fits['O'].coef['qsec']):.3f}", ""] and found["0"][1] == "ref."
    assert found["5: Time"][0] and found["count: Time"][2] and found["zero_wt"][2] and found["3|4"][1]
    assert found["Baseline class"] == ["4", "", ""]
    assert table.notes == ["M, O: estimates are odds ratios.", "H: estimates are rate or odds ratios."]
    assert (
        linmod.plot_coef(fits["O"], exponentiate=True, ax=Figure().subplots())
        .axes[0]
        .get_xlabel()
        .startswith("Odds")
    )


def test_ordinal_fits_are_told_apart_by_their_links():
    table = model_table([linmod.ordinal("gear ~ qsec", CARS, link=link) for link in ("logit", "probit")])
    assert table.statistics.loc["Model"].tolist() == ["ordinal (logit)", "ordinal (probit)"]
