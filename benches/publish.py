"""Writes measured tables and the chart into the docs."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path

DOCS = Path(__file__).resolve().parent.parent / "docs"


def markdown(headers: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    return "\n".join("| " + " | ".join(row) + " |" for row in [headers, ["---"] * len(headers), *rows])


def write_section(name: str, text: str) -> None:
    """Replace what stands between the markers `<!-- name -->` and `<!-- /name -->` in the benchmarks page."""
    page = DOCS / "benchmarks.md"
    section = re.compile(f"(<!-- {name} -->\n).*?(<!-- /{name} -->)", re.DOTALL)
    page.write_text(
        section.sub(lambda found: f"{found[1]}{text}\n{found[2]}", page.read_text("utf-8")), "utf-8"
    )


def write_chart(names: Sequence[str], ratios: Sequence[float], peers: Sequence[str]) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7.5, 0.3 * len(names) + 1), layout="constrained")
    axes = figure.subplots()
    bars = axes.barh(names, [ratio - 1 for ratio in ratios], left=1, color="#2b6ca3")
    axes.bar_label(
        bars, [f"{ratio:.1f}x {peer}" for ratio, peer in zip(ratios, peers, strict=True)], padding=4
    )
    axes.set(xscale="log", xlim=(1, 4 * max(ratios)), xlabel="times faster than the fastest peer (log scale)")
    axes.xaxis.set_major_formatter("{x:g}")
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(DOCS / "img" / "speed.png", dpi=110)
