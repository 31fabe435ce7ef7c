"""A file that is damaged field by field, and given a good checksum, is refused or can be used."""

import contextlib
import copy
import hashlib
import json
import os
import random
from functools import partial

import pytest
from every_kind import KINDS, forms, rows
from numpy.testing import assert_array_equal

from linmod import GroupedFit, LinmodError, anova, glm, lm, lmer, load

# Nonsense in a file may give nonsense, and warnings of it.
pytestmark = pytest.mark.filterwarnings("ignore::linmod.LinmodWarning", "ignore::RuntimeWarning")

DATA = rows(120)
# There are some thousands for each kind, and LINMOD_TEST_DAMAGES=100000 tries them all.
COUNT = int(os.environ.get("LINMOD_TEST_DAMAGES", 25))
GONE = object()
FAR = DATA.assign(x=DATA["x"] + 1.7e9)


def damages(value, trail=()):
    """Each place in a document, with each wrong thing it could hold. A list's first item stands for all."""
    if isinstance(value, dict):
        wrong, inner = [{}], value.items()
    elif isinstance(value, list):
        wrong, inner = [[], value * 2, value[::-1], [0], [[]]], enumerate(value[:1])
    elif isinstance(value, bool):
        wrong, inner = [not value], ()
    elif isinstance(value, int):
        wrong, inner = [0, -1, value + 1, 2**40, 10**30], ()
    elif isinstance(value, float):
        wrong, inner = [0.0, -1.0, 1e308, "NaN", "Infinity"], ()
    elif isinstance(value, str):
        wrong, inner = ["", "x", "y ~ x", "y ~ x | unit", "~ (1 | unit)"], ()
    else:
        wrong, inner = [0, "x", [], [0], {}], ()
    if trail:
        yield from ((trail, one) for one in (*wrong, None, [{}], GONE) if one != value)
    for key, item in inner:
        yield from damages(item, (*trail, key))


def damaged(document, trail, wrong):
    """The text of the file, with the checksum that the documented rule asks for."""
    place = document = copy.deepcopy(document)
    for key in trail[:-1]:
        place = place[key]
    if wrong is GONE:
        del place[trail[-1]]
    else:
        place[trail[-1]] = wrong
    digest = hashlib.sha256(json.dumps(document, sort_keys=True, separators=(",", ":")).encode())
    return json.dumps({**document, "sha256": digest.hexdigest()})


def read(fit, name):
    """A member that only some kinds have."""
    member = getattr(fit, name, None)
    return str(member() if callable(member) else member)


def is_loaded(path, kind, *uses):
    """Whether the file loads. If so, each use of it works or is refused."""
    try:
        fit = load(path)
    except LinmodError as error:
        assert "cannot load" in str(error) and "checksum" not in str(error)
        return False
    one = next(iter(fit.values())) if isinstance(fit, GroupedFit) else fit
    for use in (
        lambda: (repr(fit), str(one.summary())),
        lambda: kind.tables(fit, DATA[::50]),
        *(partial(use, one) for use in uses),
        *(partial(read, one, name) for name in ("variances", "ranef", "absorbed", "first_stage")),
    ):
        with contextlib.suppress(LinmodError):
            use()
    return True


def document_of(fit, path):
    fit.save(path)
    return {name: value for name, value in json.loads(path.read_text()).items() if name != "sha256"}


@pytest.mark.parametrize("name", KINDS)
def test_a_damaged_field_gives_a_model_or_a_clear_error(name, tmp_path):
    path, loaded = tmp_path / "model.json", []
    for fit in forms(KINDS[name], DATA).values():
        document = document_of(fit, path)
        every = [one for one in damages(document) if one[0] != ("version",)]
        for trail, wrong in random.Random(name).sample(every, min(COUNT, len(every))):
            path.write_text(damaged(document, trail, wrong))
            loaded.append(is_loaded(path, KINDS[name]))
    assert any(loaded) and not all(loaded)


def test_so_does_one_of_a_nearby_fit(tmp_path):
    path, kind = tmp_path / "model.json", KINDS["lm"]
    document = document_of(lm("y ~ x * g", FAR).with_vcov("HC1"), path)
    loaded = []
    for trail, wrong in damages(document["fits"][0]["nearby"], ("fits", 0, "nearby")):
        path.write_text(damaged(document, trail, wrong))
        loaded.append(is_loaded(path, kind, anova, partial(anova, type=2)))
    assert any(loaded) and not all(loaded)
    path.write_text(damaged(document, ("fits", 0, "nearby", "origins"), {}))
    assert not is_loaded(path, kind)


RESPONSES, MIXED = partial(lm, "cbind(y, e) ~ x * g"), partial(lmer, "y ~ x * g + (1 | unit)")


@pytest.mark.parametrize(
    ("function", "trail", "wrong", "cause"),
    [
        (partial(lm, "y ~ x * g"), ("r_inverse", 0), 0.0, "a singular matrix"),
        (partial(lm, "y ~ x * g + z + I(2 * z)"), ("null_space", 0, 4), 0.0, "a singular matrix"),
        (MIXED, ("fixed_root", 15), 5e-324, "a singular matrix"),
        (MIXED, ("unit",), 1e308, "a number out of range in 'unit'"),
        (MIXED, ("unit",), 5e-324, "a number out of range in 'unit'"),
        (MIXED, ("totals", 24), "Infinity", "a number out of range in 'totals'"),
        (RESPONSES, ("responses", 0, "r_inverse", 9), 0.0, "a singular matrix"),
        (RESPONSES, ("responses", 1, "effects", 0), "NaN", "a number out of range in 'effects'"),
    ],
)
def test_a_nearby_fit_that_cannot_be_computed_with_is_refused(function, trail, wrong, cause, tmp_path):
    document = document_of(function(FAR), path := tmp_path / "model.json")
    path.write_text(damaged(document, ("fits", 0, "nearby", "fit", "estimates", *trail), wrong))
    with pytest.raises(LinmodError, match=f"damaged: the nearby fit has {cause}"):
        load(path)


def test_a_cr2_without_variation_gives_no_tests_of_terms(tmp_path):
    document = document_of(lm("y ~ x * g", FAR).with_vcov("CR2", "unit"), path := tmp_path / "model.json")
    trail = ("fits", 0, "nearby", "fit", "covariance", "variation")
    path.write_text(damaged(document, trail, [[0.0] * 10] * 10))
    assert anova(load(path), type=2).table["statistic"].isna().all()


def test_a_nearby_fit_may_share_the_first_fits_flaws(tmp_path):
    separated = glm("count ~ x * g", FAR.assign(count=FAR["count"] * (FAR["g"] == "a")), "poisson")
    path = tmp_path / "model.json"
    for fit in (separated, lm("y ~ x * z", FAR[:4])):
        assert "nearby" in document_of(fit, path)["fits"][0]
        assert_array_equal(load(path).predict(FAR), fit.predict(FAR))
