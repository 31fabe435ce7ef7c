"""The fields of an older format as those of the current one."""

from __future__ import annotations

import math
from typing import Any

from linmod.design.record import each, typed
from linmod.saving import values


def current(saved: dict[str, Any]) -> dict[str, Any]:
    """`saved`, which it may change, in the current version."""
    return _from_version_1(saved) if saved["version"] == 1 else saved


def _from_version_1(saved: dict[str, Any]) -> dict[str, Any]:
    """Version 1 had only `lm` and `glm`, kept no covariance, and did not name the weights or the subset."""
    glm, weighted = saved.pop("glm"), False
    for record in each(saved["fits"], dict):
        record["covariance"], record["hidden"] = None, []
        if (estimates := record["estimates"]) is not None:
            record["hidden"] = typed(estimates, dict).pop("hidden")
            estimates.setdefault("divergent", [])
            weighted = weighted or _was_weighted(estimates, record["nobs"], glm)
    design = typed(saved["design"], dict) | {"weights": None, "weights_array": weighted, "subset": None}
    return saved | {"kind": "lm" if glm is None else "glm", "settings": glm or {}, "design": design}


def _was_weighted(estimates: dict[str, Any], nobs: int, glm: dict[str, Any] | None) -> bool:
    """Whether a normal model had weights, which its likelihood shows, and its prediction intervals need."""
    if glm is None:
        return estimates["log_weights"] != 0 or bool(
            estimates["residuals"] and estimates["residuals"]["weighted"]
        )
    loglik, deviance = (values.read_number(estimates[name]) for name in ("loglik", "deviance"))
    if glm["family"] != "gaussian" or not deviance > 0:
        return False
    return abs(2 * loglik / nobs + math.log(2 * math.pi * deviance / nobs) + 1) > 1e-9
