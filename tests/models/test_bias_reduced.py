"""CR2 and its degrees of freedom, against estimatr and against the definition in full matrices."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import hadamard
from support import fixture

from linmod import LinmodError, LinmodWarning, anova, emmeans, glm, linear_hypothesis, lm, load

R = fixture("panels")
PANEL = pd.DataFrame(R["data"])
CASES = {
    "plain": ("y ~ x + z", "id", None),
    "weighted": ("y ~ x + z", "id", "w"),
    "dummies": ("y ~ x + factor(g)", "g", None),
    "weighted_dummies": ("y ~ x + factor(g)", "g", "w"),
    "wide": ("y ~ x + z + factor(id)", "id", None),
    "weighted_wide": ("y ~ x + z + factor(t)", "id", "w"),
    "rows": ("y ~ x + z", None, None),
}


def table(fit, **options):
    return fit.tidy(**options)[["std_error", "df", "p_value"]].to_numpy().T


@pytest.mark.parametrize("name", CASES)
def test_errors_and_degrees_of_freedom_are_estimatrs(name):
    formula, cluster, weights = CASES[name]
    found = table(lm(formula, PANEL, weights=weights), vcov="CR2", cluster=cluster)
    assert_allclose(found, list(R["cr2"][name].values()), rtol=1e-7)


def test_a_glm_is_least_squares_on_its_weighted_working_rows():
    found = table(glm("k ~ x + z", PANEL, "poisson").with_vcov("CR2", "id"))
    assert_allclose(found, list(R["cr2"]["poisson"].values()), rtol=1e-6)


def hotelling(x, y, w, cluster, functions):
    """Pustejovsky and Tipton's F and its denominator's degrees of freedom."""
    solve = np.linalg.solve(x.T * w @ x, x.T * w)
    rest, q, parts = np.eye(len(y)) - x @ solve, len(functions), []
    for own in (cluster == one for one in np.unique(cluster)):
        axes, sizes, turned = np.linalg.svd(rest[own], full_matrices=False)
        parts.append(functions @ solve[:, own] @ axes[:, sizes > 1e-6] @ turned[sizes > 1e-6])
    parts = np.array(parts)
    scores, gaps = parts @ y, functions @ solve @ y
    parts = np.linalg.inv(np.linalg.cholesky(np.einsum("gsn,gtn->st", parts, parts))) @ parts
    p = np.einsum("gsn,htn->ghst", parts, parts)
    eta = q * (q + 1) / (np.einsum("ghst,ghts->", p, p) + np.einsum("ghss,ghtt->", p, p))
    return gaps @ np.linalg.solve(scores.T @ scores, gaps) * (eta - q + 1) / eta / q, eta - q + 1


@pytest.mark.parametrize("wide", [False, True])
@pytest.mark.parametrize("weights", [None, "w"])
def test_joint_tests_follow_the_definition(wide, weights):
    fit = lm("y ~ x + z" + " + factor(id)" * wide, PANEL, weights=weights).with_vcov("CR2", "id")
    x = np.column_stack([np.ones(len(PANEL)), PANEL.x, PANEL.z, pd.get_dummies(PANEL.id).iloc[:, 1:]])
    x, w = x if wide else x[:, :3], PANEL.w.to_numpy() if weights else 1.0
    expected = hotelling(x, PANEL.y.to_numpy(), w, PANEL.id.to_numpy(), np.eye(x.shape[1])[1:3])
    test = linear_hypothesis(fit, ["x", "z"])
    assert_allclose([test.statistic, test.df[1]], expected, rtol=1e-7)
    if not wide:
        assert_allclose([fit.f_statistic, fit.summary().f_df_error], expected, rtol=1e-7)


def test_balanced_clusters_give_hotellings_exact_test():
    data = dict(zip("xz", np.tile(hadamard(4)[1:3], 7), strict=True))
    data |= {"y": PANEL.y[:28].to_numpy(), "id": np.arange(28) // 4}
    assert_allclose(linear_hypothesis(lm("y ~ x + z", data), ["x", "z"], vcov="CR2", cluster="id").df, (2, 5))


def test_a_cluster_of_leverage_near_one_keeps_the_digits():
    data = PANEL.assign(x=np.where(PANEL.index == 5, 3e5, PANEL.x))
    x = np.column_stack([np.ones(len(data)), data.x])
    expected = hotelling(x, data.y.to_numpy(), 1.0, data.id.to_numpy(), np.eye(2)[1:])[1]
    assert table(lm("y ~ x", data), vcov="CR2", cluster="id")[1, 1] == pytest.approx(expected, rel=1e-5)


def test_origin_units_order_aliases_and_unused_rows_do_not_matter():
    unused = PANEL[:4].assign(id=[99, np.nan, 1, 2], w=[0, 0, 0, 1], y=[1, 2, 3, np.nan])
    data = pd.concat([PANEL, unused], ignore_index=True).sample(frac=1, random_state=1)
    data = data.assign(x=data.x + 1e6, z=data.z * 1e-9, w=data.w * 1e7, y=data.y * 1e12)
    with pytest.warns(LinmodWarning):
        fit = lm("y ~ x + I(2 * x) + z", data, weights="w")
    expected = np.array(list(R["cr2"]["weighted"].values()))
    assert_allclose(table(fit, vcov="CR2", cluster="id")[1:, [1, 3]], expected[1:, 1:], rtol=1e-6)


def test_large_clusters_need_no_square_of_their_rows():
    y, cluster = np.random.default_rng(0).normal(size=300_000), np.arange(300_000) % 3
    found = table(lm("y ~ 1", {"y": y}), vcov="CR2", cluster=cluster)
    assert_allclose(found[:2, 0], [y.reshape(-1, 3).mean(axis=0).std(ddof=1) / 3**0.5, 2])


def test_every_report_uses_the_degrees_of_freedom(tmp_path):
    fit = lm("y ~ x + z", PANEL).with_vcov("CR2", "secret" + PANEL.id.astype(str))
    expected, origin = R["cr2"]["plain"], {"x": [0.0], "z": [0.0]}
    fit.save(path := tmp_path / "fit.json")
    assert b"secret" not in pickle.dumps(fit) + path.read_bytes()
    for one in (fit, load(path), pickle.loads(pickle.dumps(fit)), fit.update()):
        assert_allclose(one.summary().table["df"], expected["df"])
        assert_allclose(one.predict(origin, interval="confidence").iloc[0, 1:], fit.confint().iloc[0])
    assert " df " in str(fit.summary()) and "CR2" in str(fit.summary())
    for type in (2, 3):
        assert_allclose(anova(fit, type=type).table.p_value, expected["p"][1:], rtol=1e-7)
    assert anova(fit).table.p_value["z"] == pytest.approx(expected["p"][2])
    assert "df" not in fit.with_vcov("CR2", "id", df=5).tidy()
    means = emmeans(lm("y ~ x + factor(g)", PANEL), "g", at={"x": 0}, vcov="CR2", cluster="g")
    assert means.table["df"].iloc[0] == pytest.approx(R["cr2"]["dummies"]["df"][0])


@pytest.mark.parametrize("name", ["plain", "rows"])
def test_each_group_has_its_own(name, tmp_path):
    fits = lm("y ~ x + z", pd.concat([PANEL.assign(b=1), PANEL[:90].assign(b=2)], ignore_index=True), by="b")
    cluster, expected = CASES[name][1], list(R["cr2"][name].values())
    fits.with_vcov("CR2", cluster).save(tmp_path / "fits.json")
    for found in (table(fits, vcov="CR2", cluster=cluster), table(load(tmp_path / "fits.json"))):
        assert_allclose(found[:, :3], expected, rtol=1e-7)


def test_what_cannot_be_done_is_refused(tmp_path):
    with pytest.raises(LinmodError, match="one clustering"):
        lm("y ~ x", PANEL).with_vcov("CR2", ["id", "t"])
    with pytest.raises(LinmodError, match="up to 20 coefficients"):
        lm("y ~ x + factor(id)", PANEL).with_vcov("CR2", "id").save(tmp_path / "fit.json")
    with pytest.warns(LinmodWarning, match="are 0 under"):
        assert lm("y ~ factor(g)", PANEL).tidy(vcov="CR2", cluster="g").p_value.isna().all()
