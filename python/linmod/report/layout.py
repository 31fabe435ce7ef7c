"""Tables of text cells, laid out as R's console does and as HTML."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from html import escape

LINE_WIDTH = 80
_NAME_PARTS = re.compile(r"[^_:./-]*[_:./-]\s*|.+", re.DOTALL)
_ESCAPES = {code: f"\\{code:03o}" for code in (*range(32), 127)} | str.maketrans(
    {"\n": r"\n", "\r": r"\r", "\t": r"\t"}
)


def display_width(text: str) -> int:
    """Terminal columns that `text` takes: two for a CJK character and none for a combining mark."""
    if text.isascii():
        return len(text)
    return sum(
        2 if unicodedata.east_asian_width(character) in "WF" else 1
        for character in text
        if unicodedata.category(character) not in ("Mn", "Me", "Cf")
    )


def pad(text: str, width: int, *, left: bool = False) -> str:
    """Fill `text` with spaces to a display width, aligned right unless `left`."""
    spaces = " " * (width - display_width(text))
    return text + spaces if left else spaces + text


def _aligned(texts: list[str], left: bool) -> tuple[list[str], int]:
    """Each text padded to the width of the widest, and that width."""
    if "".join(texts).isascii():
        width, fill = max(map(len, texts), default=0), str.ljust if left else str.rjust
        return [fill(text, width) for text in texts], width
    width = max(map(display_width, texts))
    return [pad(text, width, left=left) for text in texts], width


def align_left(texts: Iterable[str]) -> list[str]:
    """R's `format` of strings: each padded on the right to the width of the widest."""
    return _aligned(list(texts), True)[0]


def visible(texts: Iterable[str]) -> list[str]:
    """Control characters spelt out, so that a name cannot break the table's lines."""
    return [text if text.isprintable() else text.translate(_ESCAPES) for text in texts]


def wrapped(text: str, width: int) -> list[str]:
    """Lines of at most a display width. A long name breaks after `_`, `:` or the like where it can."""
    if display_width(text) <= width:
        return [text]
    lines = [""]
    for word in re.findall(r"\S+\s*", text):
        for piece in [word] if display_width(word.rstrip()) <= width else _NAME_PARTS.findall(word):
            for part in [piece] if display_width(piece.rstrip()) <= width else piece:
                if lines[-1] and display_width((lines[-1] + part).rstrip()) > width:
                    lines.append("")
                lines[-1] += part
    return [line.rstrip() for line in lines]


def _html_cells(tag: str, texts: Iterable[str], style: str = "") -> str:
    opening = f'<{tag} style="{style}">' if style else f"<{tag}>"
    return "".join(f"{opening}{escape(text.strip())}</{tag}>" for text in texts)


def _html_table(header: Iterable[str], rows: Iterable[str], style: str = "") -> str:
    # The two classes stop a notebook from typesetting the text between dollar signs.
    return (
        '<table class="dataframe tex2jax_ignore mathjax_ignore" style="text-align: right">\n'
        f"<thead><tr>{_html_cells('th', header, style)}</tr></thead>\n<tbody>\n"
        + "".join(f"<tr>{row}</tr>\n" for row in rows)
        + "</tbody></table>"
    )


def html_prose_table(header: Sequence[str], rows: Iterable[Sequence[str]], stressed: Iterable[bool]) -> str:
    """A table of sentences. Each row has a label and a status, which stands out where it is `stressed`."""
    left = "text-align: left; vertical-align: top; padding: 0.3em 0.5em"
    lines = (
        _html_cells("th", row[:1], f"{left}; white-space: nowrap")
        + _html_cells("td", row[1:2], left + "; color: #d1352b; font-weight: bold" * stress)
        + _html_cells("td", row[2:], left)
        for row, stress in zip(rows, stressed, strict=True)
    )
    return _html_table(header, lines, left)


def html_text(text: str) -> str:
    """Lines of text as escaped HTML that keeps their spacing."""
    style = "white-space: pre-wrap; background: none"
    return f'<pre class="tex2jax_ignore mathjax_ignore" style="{style}">{escape(text)}</pre>'


@dataclass(frozen=True)
class Grid:
    """A matrix of text: row `labels`, column `headers`, the cells of the `columns`, and a `legend`."""

    labels: Sequence[str]
    headers: Sequence[str]
    columns: Sequence[Sequence[str]]
    legend: str = ""
    line_width: float = LINE_WIDTH
    left: bool = False
    """Whether the cells are aligned left, as text is."""

    def _panels(self) -> Iterator[list[list[str]]]:
        """Runs of padded columns that fit the line, each led by the row labels."""
        stub = align_left(["", *visible(self.labels)])
        panel, used = [stub], len(stub[0])
        for header, cells in zip(self.headers, self.columns, strict=True):
            column, width = _aligned(visible([header, *cells]), self.left)
            if len(panel) > 1 and used + 1 + width >= self.line_width:
                yield panel
                panel, used = [stub], len(stub[0])
            panel.append(column)
            used += 1 + width
        yield panel

    def __str__(self) -> str:
        lines = [" ".join(row) for panel in self._panels() for row in zip(*panel, strict=True)]
        return "\n".join([*lines, "---", self.legend] if self.legend else lines)

    def html(self) -> str:
        """The same cells as an HTML table."""
        rows = (
            f'<th style="text-align: left">{escape(label)}</th>{_html_cells("td", cells)}'
            for label, *cells in zip(self.labels, *self.columns, strict=True)
        )
        return _html_table(["", *self.headers], rows) + (html_text(self.legend) if self.legend else "")


@dataclass(frozen=True)
class NamedVector:
    """Text `cells` under their `names`, all of one width, as R prints a named vector."""

    names: Sequence[str]
    cells: Sequence[str]
    gap: int = 1

    def __str__(self) -> str:
        names = visible(self.names)
        width = max(map(display_width, [*names, *self.cells]), default=0)
        per_line = max(1, LINE_WIDTH // (width + self.gap))
        return "\n".join(
            "".join(pad(text, width) + " " * self.gap for text in texts[start : start + per_line])
            for start in range(0, len(names), per_line)
            for texts in (names, self.cells)
        )

    def html(self) -> str:
        """The same cells as an HTML table of one row."""
        return _html_table(self.names, [_html_cells("td", self.cells)])
