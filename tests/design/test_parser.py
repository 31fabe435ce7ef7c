"""Formula text: what it means, how it is refused, and its limits."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import D

from linmod import LinmodError, LinmodWarning
from linmod.design import build, model_matrix
from linmod.formula import deparse, parse, update
from linmod.formula.evaluation.builtin import BUILTINS


@pytest.mark.parametrize(
    ("text", "printed"),
    [
        ("y~I(x**2)+np.log(x)", "y ~ I(x^2) + np.log(x)"),
        ("y^.4~I(1e5*x/1e-4+123456+100000L)", "y^0.4 ~ I(1e+05 * x/1e-04 + 123456 + 100000)"),
        ("y ~ `a` + `my x` + `if` + I(g=='it\\'s')", 'y ~ a + `my x` + `if` + I(g == "it\'s")'),
        ("y ~ a +\n  b  # and no more", "y ~ a + b"),
        ("~ splines::ns(x,df=2)", "~ns(x, df = 2)"),
    ],
)
def test_prints_as_r_does(text, printed):
    assert parse(text).text == printed


@pytest.mark.parametrize(
    "name", ["Sepal.Length", "yield", "class", "вес", "体重", "मूल्य", "`my x`", "`2020`", "`a\\`b`"]
)
def test_any_column_name_works(name):
    column = name[1:-1].replace("\\", "") if name[0] == "`" else name
    data = pd.DataFrame({"y": D.y, column: D.x})
    assert build(f"y ~ {name}", data).spec.names == ("(Intercept)", name)
    assert build("y ~ .", data).spec.names == ("(Intercept)", name)


@pytest.mark.parametrize(
    ("text", "place", "problem"),
    [
        ("y ~ x + * z", 8, "expected a name"),
        ("y ~ log(x", 7, "never closed"),
        ("y ~ my x", 7, "backticks"),
        ("y = x", 2, "~ follows the response"),
        ("y ~ x +", 7, "found the end"),
        ("y ~ I(g == “a”)", 11, "quotation mark"),
        ("y ~ d$x", 5, "name the column alone"),
        ("y ~ I(1 < x < 2)", 12, "do not chain"),
        ("y ~ x ~ z", 6, "expected an operator"),
    ],
)
def test_a_syntax_error_points_at_its_place(text, place, problem):
    with pytest.raises(LinmodError, match=problem) as error:
        parse(text)
    assert str(error.value).splitlines()[1:] == ["  " + text, "  " + " " * place + "^"]


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("y ~ I(print(1))", "no function 'print'"),
        ('y ~ __import__("os")', "no function '__import__'"),
        ("y ~ x.__class__", "no column"),
        ("y ~ lgo(x)", "did you mean 'log'"),
        ("y ~ X", "did you mean 'x'"),
        ("y ~ . - ee", "did you mean 'e'"),
        ("y ~ 2*x", "inside I"),
        ("y ~ 1/x", "inside I"),
        ("y ~ x^0.5", r"write I\(x\^0.5\)"),
        ("y ~ 'x'", "backticks"),
        ("y ~ x + (1 | a)", "fit it with lmer"),
        ("y ~ a:offset(e)", "offset cannot be part"),
        ("y ~ x - offset(e)", r"offset\(-x\)"),
        ("y ~ mean(x)", "constant"),
        ("y ~ log(.)", "only as a term"),
        ("y ~ I(x * c(1, 2))", "another length"),
        ("y ~ log(a)", "holds text"),
        ("y ~ poly(x, 2, rw = TRUE)", "does not take rw="),
        ("y ~ poly(e, 4)", "number of distinct values, 4"),
        ("y ~ relevel(a, 'z')", "no level 'z'"),
        ("y ~ relevel(factor(e), 4)", "level or a position"),
    ],
)
def test_what_cannot_be_meant_is_refused(text, problem):
    with pytest.raises(LinmodError, match=problem):
        build(text, D)


@pytest.mark.parametrize(
    ("text", "advice"), [("y ~ x + x^2", r"I\(x\^2\)"), ("y ~ x + y", "also on the right")]
)
def test_a_term_that_r_drops_is_warned_about_every_time(text, advice):
    for _ in range(2):
        with pytest.warns(LinmodWarning, match=advice):
            assert build(text, D).spec.names == ("(Intercept)", "x")


@pytest.mark.parametrize(
    ("text", "limit"),
    [
        ("y ~ " + "x + " * 250_000 + "x", "1,000,000"),
        ("y ~ " + "(" * 5000 + "x" + ")" * 5000, "100 deep"),
        ("y ~ " + "-" * 5000 + "x", "100 deep"),
        ("y ~ I(" + "(" * 90 + "x" + "^1 %% 2 * 3 + 4 > 5 & x | x)" * 90 + ")", "100 deep"),
        ("y ~ " + "*".join(f"x{j}" for j in range(40)), "50,000"),
        ("y ~ (" + "+".join(f"x{j}" for j in range(5000)) + ")^99999999", "50,000"),
    ],
    ids=["length", "parentheses", "signs", "left operands", "product", "power"],
)
def test_limits_are_stated(text, limit):
    with pytest.raises(LinmodError, match=limit):
        parse(text)


def test_deep_nesting_within_the_limit_works():
    matrix = model_matrix("~ 0 + " + "abs(" * 98 + "x" + ")" * 98, D)
    np.testing.assert_array_equal(matrix.iloc[:, 0], D.x)


def test_five_thousand_terms_work():
    names = [f"x{j}" for j in range(5000)]
    data = pd.DataFrame(np.arange(10_000.0).reshape(2, -1), columns=names)
    formula = update("~ " + " + ".join(names), "~ . - 1")
    pd.testing.assert_frame_equal(model_matrix(formula, data), data)


def test_an_offset_can_be_removed_by_update():
    assert update("y ~ a + offset(e)", ". ~ . - offset(e)").text == "y ~ a"


def test_written_order_and_spelling_are_kept_for_other_conventions():
    formula = parse("y ~ a + I(x**2):b:a + C(b,Treatment(reference='v'))")
    assert [len(term) for term in formula.written] == [1, 3, 1]
    assert formula.written[1] == ("I(x^2)", "b", "a")
    assert [deparse(node, as_typed=True) for node in formula.variables.values()][1::2] == [
        "I(x ** 2)",
        "C(b, Treatment(reference='v'))",
    ]


DATA = D.assign(
    t=pd.date_range("2020-01-01", periods=10),
    l=D.x > 4,
    o=pd.Categorical(D.a, ordered=True),
    m=D.x.where(D.x > 2),
)
ATOMS = [
    *DATA,
    "0",
    "1",
    "2",
    "-1",
    "1e308",
    "1e999",
    ".5",
    "'p'",
    "''",
    "NA",
    "NULL",
    "TRUE",
    ".",
    "c()",
    "1:3",
]
OPERATORS = ["+", "-", "*", "/", ":", "^", "%in%", "%%", "==", "<", "&", "|"]
KEYWORDS = ["", "", "", "", "", "df=", "levels=", "labels=", "degree=", "knots=", "base=", "sep="]
expressions = st.recursive(
    st.sampled_from(ATOMS),
    lambda inner: (
        st.builds("({} {} {})".format, inner, st.sampled_from(OPERATORS), inner)
        | st.builds(
            lambda name, arguments: f"{name.replace('[', 'c')}({', '.join(map(''.join, arguments))})",
            st.sampled_from(sorted(name for name in BUILTINS if not name.startswith("np.a"))),
            st.lists(st.tuples(st.sampled_from(KEYWORDS), inner), max_size=3),
        )
    ),
    max_leaves=6,
)
soup = st.lists(st.sampled_from([*ATOMS, *OPERATORS, *"()[],=~!`'\" ", "log(", "I("]), max_size=12).map(
    "".join
)


@pytest.mark.filterwarnings("ignore::linmod.LinmodWarning")
@settings(derandomize=True, max_examples=600, deadline=None)
@given(st.text(max_size=20) | (soup | expressions).map("y ~ {}".format))
def test_any_text_gives_a_model_or_a_linmod_error(text):
    try:
        frame = build(text, DATA)
    except LinmodError:
        return
    assert frame.table().matrix().shape[1] == len(frame.spec.names)
    assert parse(frame.spec.parsed.as_typed).text == frame.spec.formula
