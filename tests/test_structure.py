"""The package keeps the rules of its layout, each rule can fail, and importing the package stays light."""

import subprocess
import sys

import pytest
import structure
from support import ROOT

SOURCE = ROOT / "python" / "linmod"
# A small package that keeps every rule.
SOUND = {
    "__init__.py": "from linmod.estimators.one.fit import One",
    "model/__init__.py": "",
    "model/fit.py": "if TYPE_CHECKING:\n import linmod.inference\nclass Fit:\n def _inner(self): ...",
    "model/rows.py": "from linmod.model.fit import Fit\nFit()._inner()\n_LIMIT = 1",
    "model/layers.py": "import importlib\nimportlib.import_module('linmod.inference.tests')",
    "model/robust/__init__.py": "from linmod.model import rows",
    "model/robust/bread.py": "",
    "inference/__init__.py": "",
    "inference/tests.py": "from linmod.model.fit import Fit\nisinstance(x, Fit)\nimport_module('scipy')",
    "estimators/__init__.py": "",
    "estimators/one/__init__.py": "",
    "estimators/one/fit.py": "class One:\n _cache = 1\nisinstance(x, One)",
    "estimators/two/__init__.py": "",
    "sklearn.py": "import linmod\nclass One: ...\nisinstance(x, One)\nx._replace()",
}
# For each rule, a file of that package and text that breaks the rule there.
BREACHES = {
    structure.cycles: [
        ("model/fit.py", "def f():\n from linmod.model import rows"),
        ("model/fit.py", "if not TYPE_CHECKING:\n from . import rows"),
        ("model/fit.py", "if TYPE_CHECKING: ...\nelse:\n import linmod.model.rows"),
        ("model/fit.py", "from linmod.model.robust.bread import x"),
    ],
    structure.imports_against_the_order: [
        ("model/rows.py", "def f():\n import linmod.inference.tests"),
        ("inference/tests.py", "from ..estimators.one.fit import One"),
        ("inference/tests.py", "from linmod import One"),
        ("estimators/two/__init__.py", "from linmod.estimators import one"),
        ("utilities.py", ""),
    ],
    structure.imports_by_name: [
        ("model/rows.py", "importlib.import_module('linmod.inference')"),
        ("model/rows.py", "from importlib import import_module as get\nget(f'linmod.{name}')"),
        ("model/rows.py", "import_extra('linmod.inference', 'plot')"),
    ],
    structure.checks_for_a_kind: [
        ("sklearn.py", "isinstance(x, int | linmod.One)"),
        ("sklearn.py", "from linmod import One as Other\nissubclass(x, (int, Other))"),
        ("sklearn.py", "KINDS = (linmod.One,)\nisinstance(x, KINDS)"),
        ("sklearn.py", "type(x) is linmod.One"),
        ("sklearn.py", "match x:\n case linmod.One(): ..."),
        ("estimators/two/__init__.py", "from ..one import fit\nisinstance(x, fit.One)"),
    ],
    structure.private_names_from_elsewhere: [
        ("inference/tests.py", "fit._inner()"),
        ("inference/tests.py", "getattr(fit, '_inner')"),
        ("inference/tests.py", "from linmod.model.rows import _LIMIT"),
        ("estimators/two/__init__.py", "fit._cache"),
    ],
}


@pytest.fixture(scope="module")
def package():
    sources = {path.relative_to(SOURCE).as_posix(): path.read_text("utf-8") for path in SOURCE.rglob("*.py")}
    return structure.Package(sources | {"_native.py": ""})


@pytest.mark.parametrize("rule", BREACHES)
def test_the_package_has_no(rule, package):
    found = list(rule(package))
    assert not found, "\n".join(found)


@pytest.mark.parametrize(
    ("rule", "path", "text"), [(rule, *breach) for rule, breaches in BREACHES.items() for breach in breaches]
)
def test_each_rule_finds_a_breach(rule, path, text):
    assert not list(rule(structure.Package(SOUND)))
    assert list(rule(structure.Package(SOUND | {path: f"{SOUND.get(path, '')}\n{text}"})))


def test_importing_and_fitting_load_no_slow_or_optional_package():
    code = (
        "import sys, pandas; before = set(sys.modules); import linmod;"
        "linmod.lm('dist ~ speed', linmod.datasets.load('cars')).summary(); print(*set(sys.modules) - before)"
    )
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    slow = {"scipy.stats", "scipy.optimize", "matplotlib", "sklearn", "polars", "dask", "tqdm", "statsmodels"}
    assert loaded & slow == set()
