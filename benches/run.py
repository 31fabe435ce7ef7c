"""Time every workload beside its peers, and check that the answers agree.

python benches/run.py [NAME ...] [--write] [--rscript PATH]
"""

from __future__ import annotations

import argparse
import shutil
import warnings

import numpy as np
import publish
from contenders import time_in_r
from timing import median_seconds, show
from workloads import WORKLOADS, Workload

# The peers stop iterating early by default, and some estimate the dispersion in their own way.
AGREEMENT = 0.01


def measure(workload: Workload, rscript: str | None) -> tuple[float, dict[str, float], float]:
    """Our time, each peer's, and the largest relative difference of a peer's answer from ours."""
    problem = workload.make()
    ours, answer = median_seconds(workload.ours(problem))
    expected, found = answer(), {}
    for name, contender in workload.peers.items():
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            seconds, answer = median_seconds(contender(problem))
        found[name] = seconds, answer()
    for name, task in workload.r_tasks.items() if rscript else ():
        found[name] = time_in_r(problem, task, rscript)
    size = np.abs(expected) + np.median(np.abs(expected))
    differences = [np.max(np.abs(answer - expected) / size) for _, answer in found.values()]
    return (
        ours,
        {name: seconds for name, (seconds, _) in found.items()},
        float(np.max(differences, initial=0)),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="workloads to run; all by default")
    parser.add_argument("--write", action="store_true", help="put the table and chart in the docs")
    parser.add_argument(
        "--rscript", default=shutil.which("Rscript"), help="without R, its peers are left out"
    )
    options = parser.parse_args()

    rows, chart, disagreeing = [], [], []
    for workload in WORKLOADS:
        if options.names and workload.name not in options.names:
            continue
        ours, peers, difference = measure(workload, options.rscript)
        if not difference <= AGREEMENT:
            disagreeing.append(workload.name)
        if not peers:
            print(f"{workload.name}: {show(ours)}; its only peer is R")
            continue
        fastest, *others = sorted(peers, key=peers.__getitem__)
        ratio = peers[fastest] / ours
        times = [
            show(ours),
            f"{fastest} {show(peers[fastest])}",
            f"**{ratio:.1f}x**",
            f"{workload.target:g}x",
        ]
        rest = ", ".join(f"{name} {show(peers[name])}" for name in others)
        rows.append([workload.name, workload.shape, *times, rest, f"{difference:.0e}"])
        chart.append((workload.name, ratio, fastest))
        print(" | ".join(rows[-1]), "" if ratio >= workload.target else "BELOW TARGET", flush=True)
    if options.write:
        headers = [
            "Workload",
            "Shape",
            "linmod",
            "Fastest peer",
            "Ratio",
            "Target",
            "Other peers",
            "Agreement",
        ]
        publish.write_section("workloads", publish.markdown(headers, rows))
        publish.write_chart(*zip(*chart, strict=True))
    if disagreeing:
        raise SystemExit(f"the answers disagree in {', '.join(disagreeing)}")


if __name__ == "__main__":
    main()
