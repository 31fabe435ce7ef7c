"""Examples in the manual and docstrings print what they show, links work, and public names have help."""

import contextlib
import doctest
import importlib
import inspect
import io
import re
import warnings

import pandas as pd
import pytest
from public_api import FUNCTIONS, METHODS, docstrings
from support import ROOT

import linmod

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLE = re.compile(r"^```python\n(.*?)^```\n(?:\s*^```text\n(.*?)^```\n)?", re.DOTALL | re.MULTILINE)
DOCTESTS = {name: text for name, text in docstrings() if ">>>" in text}
# The functions that have no statistical method to cite.
UTILITIES = {"get_simd", "get_threads", "load", "model_matrix", "plot_pairs", "set_threads"}


def trimmed(text):
    return [line.rstrip() for line in text.expandtabs().strip("\n").rstrip().splitlines()]


@pytest.mark.parametrize(
    "page", [page for page in PAGES if "```python" in page.read_text("utf-8")], ids=lambda page: page.name
)
def test_examples_print_what_the_page_shows(page, tmp_path, monkeypatch):
    pytest.importorskip("matplotlib").use("Agg")
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "example"}
    for code, shown in EXAMPLE.findall(page.read_text("utf-8")):
        with contextlib.redirect_stdout(io.StringIO()) as printed, warnings.catch_warnings():
            warnings.simplefilter("ignore", linmod.LinmodWarning)
            exec(compile(code, page.name, "exec"), namespace)
        if shown:
            assert trimmed(printed.getvalue()) == trimmed(shown), code
    assert len(namespace) > 2


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    targets = re.findall(
        r"\]\((?!https?:|#)([^)#]+)", re.sub(r"```.*?```", "", page.read_text("utf-8"), flags=re.DOTALL)
    )
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.parametrize("module", ["linmod", "linmod.families", "linmod.sklearn"])
def test_every_public_name_has_a_docstring(module):
    module, named = importlib.import_module(module), {}
    for name in module.__all__:
        named[name] = value = getattr(module, name)
        if inspect.isclass(value):
            for member, own in inspect.getmembers(value):
                function = own.fget if isinstance(own, property) else own
                if not member.startswith("_") and getattr(function, "__module__", "").startswith("linmod"):
                    named[f"{name}.{member}"] = own
    assert [name for name, value in named.items() if not inspect.getdoc(value)] == []


def sections(function):
    """The text under each of a numpydoc docstring's headings, with the summary under ""."""
    parts = re.split(r"^(\w[\w ]*)\n-{3,}$", inspect.getdoc(function) or "", flags=re.MULTILINE)
    return dict(zip(["", *parts[1::2]], (text.strip("\n") for text in parts[::2]), strict=True))


def described(section):
    """The names in a section's entries, such as `x, y : type`, that have a description beneath them."""
    entries = re.findall(r"^(\S[^:\n]*).*\n +\S", section, flags=re.MULTILINE)
    return [name.strip(" *\\") for entry in entries for name in entry.split(",")]


@pytest.mark.parametrize("name", [*FUNCTIONS, *METHODS])
def test_help_describes_each_parameter_and_the_result(name):
    function = (FUNCTIONS | METHODS)[name]
    found, signature = sections(function), inspect.signature(function)
    assert found[""], "no summary"
    assert described(found.get("Parameters", "")) == [p for p in signature.parameters if p != "self"]
    if signature.return_annotation not in (None, "None"):
        assert described(found.get("Returns", "")), "no Returns, with a type and a description"


@pytest.mark.parametrize("name", FUNCTIONS)
def test_help_gives_an_example_and_cites_the_method(name):
    found = sections(FUNCTIONS[name])
    assert ">>>" in found.get("Examples", ""), "no Examples"
    if name.rpartition(".")[2] not in UTILITIES:
        assert re.search(r"\b\d{4}\b", found.get("References", "")), "no References, with a year"


@pytest.mark.parametrize("name", DOCTESTS)
def test_examples_print_what_the_docstring_shows(name, tmp_path, monkeypatch):
    """Each starts with no names, as a reader who pastes it does."""
    pytest.importorskip("matplotlib").use("Agg")
    monkeypatch.chdir(tmp_path)
    example = doctest.DocTestParser().get_doctest(DOCTESTS[name], {"__name__": "example"}, name, None, 0)
    runner = doctest.DocTestRunner(verbose=False, optionflags=doctest.NORMALIZE_WHITESPACE | doctest.ELLIPSIS)
    report = io.StringIO()
    try:
        # pandas would otherwise fit its tables to the terminal.
        with pd.option_context("display.width", 200, "display.max_columns", 30):
            outcome = runner.run(example, out=report.write)
    finally:
        linmod.set_threads(None)
        importlib.import_module("matplotlib.pyplot").close("all")
    assert outcome.attempted and not outcome.failed, report.getvalue()
