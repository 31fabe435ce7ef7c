"""Random formulas with bars, sections and strata give a model that can be used, or a clear error."""

import contextlib
import os
import random

import pytest
from every_kind import KINDS, rows
from numpy.testing import assert_allclose

from linmod import LinmodError, aov, load
from linmod.formula import parse

pytestmark = pytest.mark.filterwarnings("ignore::linmod.LinmodWarning")

DATA = rows(60).assign(one=1.0, row=range(60))
COUNT = int(os.environ.get("LINMOD_TEST_FORMULAS", 60))
# Each symbol's choices, the usual ones first. A choice is taken less often the later it comes.
GRAMMAR = {
    "SUM": ["TERM", "TERM + SUM", "1", "0 + SUM", "SUM - TERM", "0", "."],
    "TERM": ["NUMBER", "FACTOR", "TERM : TERM", "TERM * TERM", "offset(w)", "( SUM ) ^ 2", "BAR", "ERROR"],
    "NUMBER": ["x", "z", "log(w)", "e", "poly(x, 2)", "one", "I(x > 0)", "y", "cbind(x, z)", "mean(x)"],
    "FACTOR": ["unit", "period", "g", "site", "factor(w)", "row", "one", "x", "I(x > 0)", "poly(x, 2)", "1"],
    "GROUPS": ["FACTOR", "FACTOR / GROUPS", "FACTOR : FACTOR", "GROUPS + FACTOR", "( GROUPS )", "TERM"],
    "BAR": ["( 1 | GROUPS )", "( SUM | GROUPS )", "( SUM || GROUPS )"],
    "ERROR": ["Error( GROUPS )", "Error( FACTOR / ( SUM ) )", "Error( )", "Error( GROUPS , GROUPS )"],
    "ABSORBED": ["LEVELS", "LEVELS + ABSORBED", "ABSORBED - LEVELS", "0", "."],
    "LEVELS": ["FACTOR", "FACTOR ^ LEVELS", "FACTOR [ SLOPES ]", "FACTOR [[ SLOPES ]]", "( LEVELS ) [ x ]"],
    "SLOPES": ["NUMBER", "NUMBER , SLOPES", "SUM", "LEVELS", "a = x"],
    "SECTIONS": ["SUM | ABSORBED", "SUM | ABSORBED | e ~ SUM", "SUM | e ~ SUM", "SUM | ABSORBED | SUM ~ SUM"],
    "MIXED": ["SUM + BAR", "SUM + BAR + BAR", "BAR - BAR"],
    "STRATA": ["SUM + ERROR"],
    "ANY": ["SUM", "SECTIONS", "MIXED", "STRATA"],
    "CHANGE": [". + TERM", ". - TERM", ". | . + LEVELS", ". | . - LEVELS", ". | . | . ~ . + TERM", "ANY"],
}
STRAY = ["|", "||", "~", "^", "[", "]", "[[", "]]", "(", ")", ",", ".", "-", "0", "'g'", "Error", ""]
SYNTAX = dict.fromkeys(["absorbed_lm", "absorbed_glm"], "SECTIONS") | {"lmer": "MIXED", "glmer": "MIXED"}


def expanded(rng, symbol):
    if symbol not in GRAMMAR:
        return [symbol]
    choices = GRAMMAR[symbol]
    (choice,) = rng.choices(choices, [1 / (place + 1) for place in range(len(choices))])
    return [word for part in choice.split() for word in expanded(rng, part)]


def right_side(rng, symbol):
    """Text from the grammar, now and then with a slip."""
    words = expanded(rng, symbol)[:40]
    if rng.random() < 0.2:
        place = rng.randrange(len(words))
        words[place : place + rng.randrange(2)] = [rng.choice(STRAY)]
    return " ".join(words)


def use(fit, path):
    """A model's formula reads back as itself, and the model survives a file."""
    assert parse(fit.formula, random=True, sections=True).text == fit.formula
    assert str(fit.summary())
    fit.save(path)
    assert_allclose(load(path).predict(DATA, unseen="nan"), fit.predict(DATA, unseen="nan"), atol=1e-9)


def exercise(name, seed, path):
    """Fit a random formula and update it at random; False if the first was refused."""
    rng = random.Random(f"{name} {seed}")
    right = right_side(rng, "STRATA" if name == "aov" else SYNTAX.get(name, "ANY"))
    try:
        if name == "aov":
            return bool(str(aov(f"y ~ {right}", DATA)))
        fit = KINDS[name].function(f"{KINDS[name].formula.partition('~')[0]}~ {right}", DATA)
    except LinmodError:
        return False
    use(fit, path)
    updated = None
    with contextlib.suppress(LinmodError):
        updated = fit.update(f". ~ {right_side(rng, 'CHANGE')}")
    if updated is not None:
        use(updated, path)
    return True


@pytest.mark.parametrize("name", [*SYNTAX, "aov", "elastic_net", "ordinal", "hurdle", "rq", "responses"])
def test_a_random_formula_gives_a_model_or_a_clear_error(name, tmp_path):
    count = COUNT if name in (*SYNTAX, "aov") else COUNT // 3
    assert sum(exercise(name, seed, tmp_path / "model.json") for seed in range(count)) > count / 10


def test_a_fit_with_more_columns_than_unseparated_rows_survives_a_file(tmp_path):
    formula = "count ~ x:(y + grade + z + e + w + g + period + site + row)^2 + x | unit[[one]]"
    fit = KINDS["absorbed_glm"].function(formula, DATA)
    assert fit.rank > fit.nobs
    use(fit, tmp_path / "model.json")
