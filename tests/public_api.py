"""The functions and result classes that users meet, and the docstrings of the installed package."""

import ast
import inspect
import re
from pathlib import Path

import linmod
from linmod.report.base import Report

FUNCTIONS = {
    f"{module.__name__}.{name}": value
    for module in (linmod, linmod.datasets)
    for name in module.__all__
    if inspect.isroutine(value := getattr(module, name))
}


def _descendants(cls):
    return {cls}.union(*map(_descendants, cls.__subclasses__()))


def result_classes():
    """The fits and the reports. Reports that load on first use were loaded with `FUNCTIONS`."""
    import linmod.diagnostics.check

    exported = [getattr(linmod, name) for name in linmod.__all__]
    fits = {cls for cls in exported if inspect.isclass(cls) and not issubclass(cls, Exception)}
    found = [
        cls for cls in fits | _descendants(Report) if re.match(r"linmod\.(?!statsmodels)", cls.__module__)
    ]
    return sorted((cls for cls in found if not cls.__name__.startswith("_")), key=lambda cls: cls.__name__)


METHODS = {
    method.__qualname__: method
    for cls in result_classes()
    for name, method in inspect.getmembers(cls, lambda one: inspect.isfunction(one) or inspect.ismethod(one))
    if not name.startswith("_") and getattr(method, "__module__", "").startswith("linmod.")
}


def docstrings():
    """Each docstring under its dotted name. Reading the source finds those of properties too."""

    def within(node, name):
        if text := ast.get_docstring(node):
            yield name, text
        for child in node.body:
            if isinstance(child, ast.ClassDef | ast.FunctionDef):
                yield from within(child, f"{name}.{child.name}")

    package = Path(linmod.__file__).parent
    for path in sorted(package.rglob("*.py")):
        parts = path.relative_to(package.parent).with_suffix("").parts
        yield from within(ast.parse(path.read_text("utf-8")), ".".join(parts).removesuffix(".__init__"))
