"""Builds the manual and the API reference into site/, with Sphinx. Any warning fails the build.

The sources are laid out as in the repository, so a relative link leads to the same thing in both.
"""

import importlib
import inspect
import pkgutil
import re
import shutil
import sys
import tempfile
from pathlib import Path

from docutils import nodes
from sphinx.application import Sphinx

import linmod
from linmod.model.results import Results
from linmod.report.base import Report

ROOT = Path(__file__).resolve().parent.parent
MODULES = ["linmod", "linmod.families", "linmod.datasets", "linmod.sklearn", "linmod.protocol"]
SETTINGS = {
    "project": "linmod",
    "release": linmod.__version__,
    "extensions": ["myst_parser", "sphinx.ext.autodoc", "numpydoc"],
    "html_theme": "furo",
    "html_title": "linmod",
    "html_show_copyright": False,
    "myst_heading_anchors": 4,
    "smartquotes": False,
    "default_role": "code",
    "nitpicky": True,
    "maximum_signature_line_length": 90,
    "toc_object_entries_show_parents": "hide",
    "add_module_names": False,
    "autodoc_member_order": "groupwise",
    "numpydoc_show_class_members": False,
}


def reports():
    """Every public class of report, the drop-in's aside."""
    for found in pkgutil.walk_packages(linmod.__path__, "linmod."):
        if not found.name.startswith("linmod.statsmodels"):
            for name, cls in inspect.getmembers(importlib.import_module(found.name), inspect.isclass):
                if issubclass(cls, Report) and cls.__module__ == found.name and not name.startswith("_"):
                    yield f"{found.name}.{name}", cls


def entry(name, value):
    """The directive that documents a function or class, with the members that linmod gave it."""
    if not inspect.isclass(value):
        return f".. auto{'function' if inspect.isroutine(value) else 'data'}:: {name}"
    foreign = [base.__name__ for base in value.__mro__ if not base.__module__.startswith("linmod")]
    # scikit-learn adds methods such as set_fit_request to each class itself.
    added = [member for member in dir(value) if re.fullmatch(r"set_\w+_request", member)]
    options = {"members": [], "inherited-members": foreign, "exclude-members": added}
    lines = [f"   :{option}: {', '.join(names)}" for option, names in options.items()]
    # Users receive fits and reports, and never call their constructors.
    signature = "()" if issubclass(value, (Results, Report)) else ""
    return "\n".join([f".. autoclass:: {name}{signature}", *lines])


def reference():
    """The title, introduction and entries of each page. A new name in an `__all__` needs no change here."""
    fits, seen = {}, set()
    for module in map(importlib.import_module, MODULES):
        own = {}
        for name in sorted(module.__all__, key=lambda name: (name[0].isupper(), name)):
            value = getattr(module, name)
            # What two modules export is described under the first.
            if not (name.startswith("_") or inspect.ismodule(value) or id(value) in seen):
                seen.add(id(value))
                is_fit = module is linmod and inspect.isclass(value) and issubclass(value, Results)
                (fits if is_fit else own)[f"{module.__name__}.{name}"] = value
        yield module.__name__, f".. automodule:: {module.__name__}", own
    yield "Fits", "What the fitting functions return.", fits
    by_name = sorted(reports(), key=lambda report: report[1].__name__)
    yield "Reports", "Results that print as R's do, and hold their numbers.", dict(by_name)


def contents(caption, pages):
    return "\n".join(["```{toctree}", ":hidden:", f":caption: {caption}", *pages, "```"])


def pages():
    """The text of each page that is not a file in docs/."""
    api = {
        f"api/{title.lower()}.rst": "\n\n".join(
            [f"{title}\n{'=' * len(title)}", introduction, *(entry(*member) for member in members.items())]
        )
        for title, introduction, members in reference()
    }
    readme = (ROOT / "README.md").read_text("utf-8")
    # The manual is in the order of the README's table. Sphinx refuses a page that is missing from it.
    manual = re.findall(r"^\| \[.+?\]\((docs/.+?\.md)\)", readme, re.MULTILINE)
    scripts = [
        f"## {path.name}\n\n```{{literalinclude}} examples/{path.name}\n```"
        for path in sorted((ROOT / "examples").glob("*.py"))
    ]
    menus = [
        contents("Manual", [*manual, "examples"]),
        contents("API reference", api),
        contents("Project", ["CHANGELOG", "LICENSE"]),
    ]
    return {
        "index.md": "\n\n".join([readme, *menus]),
        "examples.md": "\n\n".join(["# Examples", *scripts]),
        "CHANGELOG.md": (ROOT / "CHANGELOG.md").read_text("utf-8"),
        "LICENSE.md": "# Licence\n\n" + (ROOT / "LICENSE").read_text("utf-8"),
        **api,
    }


def type_as_text(app, environment, reference, text):
    """Leave a signature's type unlinked if it has no page. A reference that an author wrote must resolve."""
    return text if reference["refdomain"] == "py" and not isinstance(text, nodes.literal) else None


def build(site):
    shutil.rmtree(site, ignore_errors=True)
    with tempfile.TemporaryDirectory() as scratch:
        sources = Path(scratch, "sources")
        for folder in ("docs", "examples"):
            shutil.copytree(ROOT / folder, sources / folder, ignore=shutil.ignore_patterns("output"))
        (sources / "api").mkdir()
        for path, text in pages().items():
            (sources / path).write_text(text + "\n", "utf-8")
        cache = Path(scratch, "cache")
        app = Sphinx(sources, None, site, cache, "html", SETTINGS, status=None, warningiserror=True)
        app.connect("missing-reference", type_as_text, priority=900)
        app.build()
        return app.statuscode


if __name__ == "__main__":
    sys.exit(build(ROOT / "site"))
