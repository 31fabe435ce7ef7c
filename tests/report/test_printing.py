"""R's numbers go in, and R's text must come out."""

import numpy as np
import pandas as pd
import pytest
from support import fixture

from linmod.estimators.glm.summary import GlmSummary
from linmod.estimators.linear.summary import LmSummary
from linmod.inference.anova.table import AnovaTable
from linmod.report.base import HypothesisTest
from linmod.report.layout import Grid, display_width
from linmod.report.numbers import format_numbers, format_pvalues, round_to, zapsmall
from linmod.report.tables import anova_grid, frame_grid, named_vector

R = fixture("report")


def numbers(text):
    return np.array(text.split(), dtype=float)


def shared(case):
    columns = numbers(case["table"]).reshape(-1, 4).T
    return dict(
        zip(("estimate", "std_error", "statistic", "p_value"), columns, strict=True),
        call="call",
        **{key: case[key] for key in ("names", "df_residual", "dropped")},
    )


def lm_summary(case, **changes):
    fields = shared(case) | dict(
        zip(("sigma", "r_squared", "adj_r_squared"), numbers(case["numbers"]), strict=True)
    )
    if case["f"]:
        fields |= zip(("f_statistic", "f_df", "f_p_value"), numbers(case["f"]), strict=True)
    fields |= {"residuals": numbers(case["residuals"]), "residual_labels": case["labels"]}
    return LmSummary(weighted=case["weighted"], **fields | changes)


def glm_summary(case):
    fields = shared(case) | {key: case[key] for key in ("family", "statistic_name", "df_null", "iterations")}
    fields |= zip(("dispersion", "null_deviance", "deviance", "aic"), numbers(case["numbers"]), strict=True)
    if case["theta"]:
        fields |= zip(("theta", "theta_se", "loglik"), numbers(case["theta"]), strict=True)
    return GlmSummary(**fields)


def test_vectors_and_p_values_take_rs_digits_and_notation():
    for case in R["vectors"]:
        x, digits = numbers(case["x"]), case["digits"]
        assert format_numbers(x, digits) == case["format"]
        assert format_pvalues(numbers(case["p"]), digits) == case["pval"]
        np.testing.assert_allclose(zapsmall(x, digits), numbers(case["zapped"]), rtol=1e-14)


def test_halves_round_as_in_r():
    assert [round_to(x, 1) for x in (0.15, 0.25, 0.35, 0.45, 0.55, 0.65)] == [0.1, 0.2, 0.3, 0.4, 0.6, 0.7]


@pytest.mark.parametrize("case", R["anovas"])
def test_anova_tables_and_data_frames_print_as_in_r(case):
    values = numbers(case["values"]).reshape(len(case["labels"]), -1)
    frame = pd.DataFrame(values, index=case["labels"], columns=case["headers"])
    assert str(anova_grid(frame)) == case["text"]
    assert str(frame_grid(frame)) == case["frame"]


@pytest.mark.parametrize("case", R["lm"])
def test_lm_summary_equals_r_after_the_call(case):
    assert str(lm_summary(case)) == "\nCall:\ncall\n\n" + case["text"]


@pytest.mark.parametrize("case", R["glm"])
def test_glm_summary_equals_r_after_the_call(case):
    assert str(glm_summary(case)) == "\nCall:\ncall\n\n" + case["text"]


def test_summary_says_when_residuals_are_absent_and_ends_with_its_notes():
    text = repr(lm_summary(R["lm"][0], residuals=None, notes=["Standard errors are HC3."]))
    assert "Residuals:\n(not available: the rows are not held in memory)\n\nCoefficients:" in text
    assert text.endswith("\n\nStandard errors are HC3.\n")


def test_summary_table_keeps_full_precision():
    table = lm_summary(R["lm"][0]).table
    assert list(table.columns) == ["estimate", "std_error", "statistic", "p_value"]
    assert list(table.index) == ["(Intercept)", "z"]
    assert table.to_numpy().ravel().tolist() == numbers(R["lm"][0]["table"]).tolist()


def test_html_escapes_names_in_cells_and_in_text():
    hostile = "<script>&"
    reports = [
        lm_summary(R["lm"][0], names=[hostile, "z"], call=hostile, residual_labels=[hostile] * 5),
        AnovaTable(pd.DataFrame({"df": [1.0]}, index=[hostile]), hostile, {"df": hostile}),
        HypothesisTest(method="m", data_name=hostile, statistic_name="W", statistic=1.0, p_value=0.5),
    ]
    for report in reports:
        assert "<script>" not in report._repr_html_()
        assert "&lt;script&gt;&amp;" in report._repr_html_()


def test_wide_characters_take_two_columns_and_combining_marks_none():
    assert [display_width(text) for text in ("体重", "вес", "e\u0301")] == [4, 3, 1]


def test_a_line_break_in_a_name_does_not_break_the_table():
    assert str(Grid(["a\nb"], ["x"], [["1"]])) == "     x\na\\nb 1"


def test_named_vectors_wrap_at_eighty_columns():
    lines = str(named_vector([f"name{i:05}" for i in range(9)], range(9))).split("\n")
    assert [len(line) for line in lines] == [80, 80, 10, 10]
