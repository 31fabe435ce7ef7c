import numpy as np
import pytest
from design_cases import DATA, OATS, R, check_means, check_shares, close

from linmod import LinmodError, LinmodWarning, effect_sizes, emmeans, ez_anova, lm, tukey_hsd

pytestmark = pytest.mark.filterwarnings("ignore:the data is unbalanced")
OBK = DATA["obk"]
MIXED = {"dv": "value", "wid": "id", "between": "treatment", "within": "phase * hour"}


def run(case, data=OBK):
    keys = ["id", *case["between"], *case["within"]]
    cells = data.groupby(keys, as_index=False).agg({"value": "mean", "age": "first"})
    options = {name: case[name] for name in ("between", "within", "covariates", "type")}
    return ez_anova(cells, "value", "id", detailed=True, **options)


@pytest.mark.parametrize("case", R["ez"])
def test_tests_means_and_effect_sizes_are_afexs(case):
    result = run(case)
    table = result.table.loc[case["effects"]]
    assert len(result.table) == len(table) + ("(Intercept)" in result.table.index)
    close(table.assign(MSE=table.SSd / table.DFd)[["DFn", "DFd", "MSE", "F", "ges", "p"]], case["table"])
    if case["within"]:
        close(result.sphericity["p[GG]"].combine_first(table.p)[table.index], case["corrected"])
    for means in case["means"]:
        check_means(result, means)
    sizes = effect_sizes(result)
    sizes.table = sizes.table.loc[case["effects"]]
    check_shares(sizes, case["shares"])


def test_a_covariates_origin_and_units_change_nothing():
    case, moved = R["ez"][1], OBK.assign(age=OBK.age * 86400 + 1.7e9, value=OBK.value + 1e9)
    close(run(case, moved).table.F[1:], run(case).table.F[1:])
    close(*(emmeans(run(case, data), "phase").pairs().table for data in (moved, OBK)), rtol=1e-8)


def test_tukeys_test_takes_each_effect():
    case = R["ez"][0]
    result = tukey_hsd(run(case))
    close(result["phase"].table.p_value, np.array(case["means"][0]["pairs"])[:, 3], rtol=1e-5)
    assert len(list(result)) == 15


def test_means_of_an_empty_cell_are_not_estimable():
    data = OBK.groupby(["id", "treatment", "gender"], as_index=False).agg({"value": "mean", "age": "first"})
    data = data[(data.treatment != "A") | (data.gender != "F")]
    result = ez_anova(data, "value", between="treatment * gender", covariates="age")
    with pytest.warns(LinmodWarning, match="not defined"):
        fit = lm("value ~ age + treatment * gender", data)
    for options in ({"term": "treatment"}, {"term": "treatment:gender", "at": {"age": 2}}):
        close(emmeans(result, **options).table, emmeans(fit, **options).table)


def test_incomplete_subjects_can_be_left_out():
    data = OBK.assign(value=OBK.value.mask(OBK.index == 5)).drop(9)
    with pytest.raises(LinmodError, match="drop_incomplete=True"):
        ez_anova(data, **MIXED)
    result = ez_anova(data, **MIXED, drop_incomplete=True)
    assert set(result.dropped) == set(OBK.id[[5, 9]]) and "2 incomplete subjects were left out" in str(result)
    assert result.table.equals(ez_anova(OBK[~OBK.id.isin(result.dropped)], **MIXED).table)
    with pytest.raises(LinmodError, match="no subject"):
        ez_anova(OBK[(OBK.phase != "pre") | (OBK.hour != "1")], **MIXED, drop_incomplete=True)


@pytest.mark.filterwarnings("error")
def test_only_unequal_groups_bring_a_warning():
    ez_anova(OATS, "Y", between="N * V")
    with pytest.warns(LinmodWarning, match=r"unbalanced \(unequal N per group: from 4 to 7\)"):
        ez_anova(OBK, **MIXED)


@pytest.mark.parametrize(
    ("name", "message"),
    [("x", "varies within subject"), ("gender", "covariate 'gender'"), ("one", "is constant")],
)
def test_unusable_covariates_are_refused(name, message):
    with pytest.raises(LinmodError, match=message):
        ez_anova(OBK.assign(one=0.1), **MIXED, covariates=name)


def test_a_notebook_gets_a_titled_table_for_each_part():
    html = ez_anova(
        OATS.rename(columns={"N": "<b>$N$", "Y": "<i>"}), "<i>", "B", within=["<b>$N$", "V"]
    )._repr_html_()
    assert html.count("<table") == 3 and "$ANOVA" not in html and "<i>" not in html
    assert "&lt;b&gt;$N$</th><td>3</td><td>15</td><td>55.981</td><td>&lt;0.001</td><td>*</td>" in html
