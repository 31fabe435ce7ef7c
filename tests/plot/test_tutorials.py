"""The two tutorial scripts print R's numbers to the last digit, and save their figures."""

import io
import re
import runpy
import sys
from contextlib import redirect_stdout
from unittest import mock

import pytest
from support import ROOT, SHARED, fixture

pytestmark = pytest.mark.filterwarnings("ignore:the data is unbalanced")  # as ez warns in the tutorial
FIGURES = {"simple_regression": 4, "linear_models_and_anova": 7}
TUTORIALS = {
    "simple_regression": "simple-regression.ru",
    "linear_models_and_anova": "linear-models-and-anova.zh",
}
# From R's ez package, which the fixtures' R does not have.
EZ_ANOVA = """
1 (Intercept) 1 6 0.01868866 3.894959 0.028789 0.8708434 0.004775255
2 Condition 2 6 1.37625772 3.894959 1.060030 0.4034373 0.261089210
1 2 6 0.5404698 1.843185 0.8796782 0.4623562
1 (Intercept) 1 28 13144.33371 337.4764 1090.56904 5.735238e-24 *
2 vs 1 28 382.47771 337.4764 31.73370 4.931462e-06 *
3 am 1 28 283.72152 337.4764 23.54002 4.158925e-05 *
4 vs:am 1 28 16.00952 337.4764 1.32829 2.588547e-01
1 0.97496802
2 0.53125288
3 0.45673287
4 0.04529041
1 3 28 14.68171 155.5505 0.8809314 0.4628611
"""


@pytest.fixture(scope="module", params=FIGURES)
def script(request, tmp_path_factory):
    folder, path = tmp_path_factory.mktemp("figures"), str(ROOT / "examples" / f"{request.param}.py")
    with mock.patch.object(sys, "argv", [path, str(folder)]), redirect_stdout(io.StringIO()) as output:
        runpy.run_path(path, run_name="__main__")
    return request.param, output.getvalue(), folder


def words(lines):
    return {tuple(line.split()) for line in lines}


def test_script_prints_each_line_that_r_does(script):
    name, output, _ = script
    expected = fixture("tutorials")[name] + (EZ_ANOVA.splitlines() if "anova" in name else [])
    assert not words(expected) - words(output.splitlines())


def test_script_saves_its_figures(script):
    name, _, folder = script
    assert sum(path.read_bytes().startswith(b"\x89PNG") for path in folder.iterdir()) == FIGURES[name]


@pytest.mark.skipif(not SHARED.exists(), reason="the tutorials are not part of the project")
def test_script_prints_every_statistic_of_the_original_tutorial(script):
    name, output, _ = script
    text = (SHARED / "tutorials" / f"{TUTORIALS[name]}.txt").read_text(encoding="utf-8")
    # Package versions and the listing of the data's first rows are not statistics.
    results = [
        line for line in text.splitlines() if line.startswith("## ") and not re.search("[✓─$]|Warning", line)
    ]
    number = re.compile(r"-?\d+\.\d+(?:e-\d+)?")
    expected = set(number.findall("\n".join(results)))
    assert len(expected) > 20
    assert not expected - set(number.findall(output))
