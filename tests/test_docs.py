"""The manual's examples print what it shows, its links lead somewhere, and public names are described."""

import contextlib
import importlib
import inspect
import io
import re
import warnings

import pytest
from support import ROOT

import linmod

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLE = re.compile(r"^```python\n(.*?)^```\n(?:\s*^```text\n(.*?)^```\n)?", re.DOTALL | re.MULTILINE)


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
