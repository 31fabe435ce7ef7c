import inspect

import pytest
from support import D

import linmod

FIT = linmod.lm("y ~ x + a", D)
RESULTS = [
    FIT,
    linmod.glm("y ~ x", D, "poisson"),
    linmod.lm("y ~ x", D, by="b"),
    linmod.lmer("y ~ x + (1 | a)", D),
    linmod.emmeans(FIT, "a"),
    linmod.tukey_hsd(FIT),
    linmod.box_cox(FIT),
]
CALLS = [
    member
    for owner in (linmod, *RESULTS)
    for name, member in inspect.getmembers(owner, lambda m: inspect.isfunction(m) or inspect.ismethod(m))
    if not name.startswith("_")
    and member.__module__.startswith("linmod.")
    and "settings" not in member.__module__
    if not any(p.kind == p.VAR_KEYWORD for p in inspect.signature(member).parameters.values())
]


@pytest.mark.parametrize("call", CALLS, ids=lambda call: call.__qualname__)
def test_an_unknown_keyword_lists_the_valid_ones(call):
    with pytest.raises(linmod.LinmodError, match="no keyword 'colour'") as caught:
        call(colour=1)
    assert isinstance(caught.value, TypeError)
    named = [p.name for p in inspect.signature(call).parameters.values() if p.kind != p.VAR_POSITIONAL]
    assert str(caught.value).endswith(", ".join(named) or "none")


def test_other_type_errors_are_left_alone():
    with pytest.raises(TypeError, match="missing 1 required"):
        linmod.lm(formula="y ~ x")
