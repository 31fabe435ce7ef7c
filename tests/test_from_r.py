"""The page for R users: every call in its tables runs, and between them they cover the package."""

import re

import pytest
from support import ROOT

import linmod

PAGE = (ROOT / "docs" / "from-r.md").read_text(encoding="utf-8").partition("## Where linmod differs")[0]
ROWS = [line.split(" | ")[-1] for line in PAGE.splitlines() if line.startswith("| ")]
CALLS = [call.replace(r"\|", "|") for row in ROWS for call in re.findall(r"`(.+?)`", row)]


def test_every_call_in_the_tables_runs(tmp_path, monkeypatch):
    pyplot = pytest.importorskip("matplotlib.pyplot")
    monkeypatch.chdir(tmp_path)
    names = {}
    exec(re.findall(r"```python\n(.*?)```", PAGE, re.S)[-1], names)
    for call in CALLS:
        assert eval(call, names) is not None or ".save(" in call
        pyplot.close("all")


def test_the_tables_name_every_statistical_function():
    functions = {name for name in linmod.__all__ if name.islower() and not re.match("_|[gs]et_", name)}
    assert {name for name in functions if not re.search(rf"\b{name}[(.]", PAGE)} == {"glm_fit"}
