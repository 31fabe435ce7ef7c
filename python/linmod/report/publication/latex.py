"""A table for a paper as LaTeX that needs no package, in parts that each fit a page."""

from __future__ import annotations

import math
import re
import unicodedata
from collections.abc import Iterator, Sequence

from linmod.report.layout import display_width, visible
from linmod.report.publication.sheet import Cell, Row, Sheet, runs

# In characters of half an em. A table may reach into both margins of an article's page.
_PAGE_WIDTH, _LABEL_WIDTH, _CELL_WIDTH, _GAP = 100, 32, 12, 3
_PAGE_LINES = 44
_RULE = r"\hline\noalign{\smallskip}"
_GREEK = (
    "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi - pi rho varsigma sigma tau "
    "upsilon phi chi psi omega"
)
_MATH = {
    **{chr(0x3B1 + i): name for i, name in enumerate(_GREEK.split()) if name != "-"},
    **dict(zip("ΓΔΘΛΞΠΣΦΨΩ", "Gamma Delta Theta Lambda Xi Pi Sigma Phi Psi Omega".split(), strict=True)),  # noqa: SIM905
    **{"≤": "leq", "≥": "geq", "≠": "neq", "≈": "approx", "∞": "infty", "\u00d7": "times", "±": "pm"},
}
_LITERAL = {
    **{mark: "\\" + mark for mark in "&%$#_{}"},
    # After the end of a row, a bracket or a star would be read as its argument; and babel makes marks active.
    **{mark: "{" + mark + "}" for mark in "[]*"},
    **{mark: rf"\ensuremath{{\{name}}}" for mark, name in _MATH.items()},
    # The default font encoding lacks these.
    **{
        mark: rf"{{\fontencoding{{T1}}\selectfont {mark}}}"
        for mark in "ĄąĘęĮįŲųǪǫÐðÞþĐđŊŋ«»„\u2039\u203a\u201a˛"
    },
    **{f"{chr(0x2080 + digit)}": rf"\textsubscript{{{digit}}}" for digit in range(10)},
    **{"²": r"\textsuperscript{2}", "³": r"\textsuperscript{3}", "\u2212": "$-$"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
    "'": r"\textquotesingle{}",
    "`": r"\textasciigrave{}",
}
_ESCAPES = str.maketrans(_LITERAL)
_LIGATURE = re.compile(r"([-,])(?=\1)")
_PIECE = re.compile(r"[^_:./]{0,7}[_:./]|.{1,8}")
_EXPONENT = re.compile(r"e\+?(-?)0*(\d+)")


def literal(text: str) -> str:
    """Text that LaTeX prints as it is."""
    return _LIGATURE.sub(r"\1{}", visible([unicodedata.normalize("NFC", text)])[0].translate(_ESCAPES))


def _size(text: str) -> float:
    """About how wide text is, erring on the wide side."""
    return display_width(text) + 0.6 * sum(map(str.isupper, text))


def _breakable(text: str, width: float) -> str:
    """Literal text whose long words may be broken across lines."""
    words = unicodedata.normalize("NFC", visible([text])[0]).split(" ")
    return " ".join(
        r"\allowbreak{}".join(map(literal, _PIECE.findall(word)))
        if _size(word) > width - 2
        else literal(word)
        for word in words
    )


def _boxed(text: str, width: float, alignment: str, at_foot: bool = False) -> str:
    """Text on one line if that fits the width, and otherwise as a paragraph."""
    if _size(text) <= width:
        return literal(text)
    line = "b" if at_foot else "t"
    return rf"\parbox[{line}]{{{width / 2:g}em}}{{\{alignment}\strut {_breakable(text, width)}\strut}}"


def _lines(text: str, width: float) -> int:
    return 1 if _size(text) <= width else math.ceil(_size(text) / (0.8 * width))


def _numbers(text: str) -> str:
    text = _EXPONENT.sub(r"\\times10^{\1\2}", text).replace("Inf", r"\infty").replace("NA", r"\mathrm{NA}")
    return "$" + re.sub(r",(?=\d)", "{,}", text).replace(" ", r"\ ").replace("<", "{<}") + "$"


def _cell(cell: Cell, width: float) -> str:
    if not cell.number:
        return _boxed(cell.text, width, "centering")
    stars = cell.stars and rf"\textsuperscript{{{literal(cell.stars)}}}"
    if cell.beside:
        return f"{_numbers(cell.text)}{stars} {_numbers(cell.beside)}"
    return _numbers(cell.text) + (stars and rf"\makebox[0pt][l]{{{stars}}}")


def _stand_ins(text: str) -> Iterator[str]:
    """pdfLaTeX stops at a character that no loaded package has set up, so it prints "?" instead."""
    if foreign := sorted({mark for mark in text if ord(mark) > 127 and mark not in _LITERAL}):
        yield r"\ifdefined\CJKfamily\else % for the characters that your document has not set up"
        for mark in foreign:
            name = rf"\csname u8:\detokenize{{{mark}}}\endcsname"
            yield rf"\expandafter\providecommand{name}{{?}}"
        yield r"\fi"


def _pages(rows: Sequence[Row], heights: Sequence[int], room: int) -> Iterator[Sequence[Row]]:
    """The rows of each page. An estimate stays with its error, and a heading with its first row."""
    starts = [i for i, row in enumerate(rows) if not i or (row.label and rows[i - 1].cells)] + [len(rows)]
    for run in runs([sum(heights[a:b]) for a, b in zip(starts, starts[1:], strict=False)], room):  # noqa: RUF007
        yield rows[starts[run.start] : starts[run.stop]]


def as_latex(sheet: Sheet, label: str | None, booktabs: bool) -> str:
    """A `table` environment for each part. The first has the title and `label`, and the last the notes."""
    top, middle, bottom = (r"\toprule", r"\midrule", r"\bottomrule") if booktabs else (_RULE,) * 3
    stub = min(_LABEL_WIDTH, max((_size(row.label) for row in sheet.rows), default=0)) + 2
    columns = [sheet.column(j) for j in range(len(sheet.headers))]
    # A power of ten is wider in type than as "e-11".
    sizes = [[len(c.plain) + 2 * c.plain.count("e") if c.number else 0 for c in own] for own in columns]
    limits = [max([_CELL_WIDTH, *own]) for own in sizes]
    widths = [
        min(limit, max([_size(header), *numbers, *(_size(c.text) for c in own)])) + _GAP
        for header, own, numbers, limit in zip(sheet.headers, columns, sizes, limits, strict=True)
    ]
    heights = [
        max([_lines(row.label, stub - 2), *map(_lines, (cell.text for cell in row.cells), limits)])
        for row in sheet.rows
    ]
    around = max(map(_lines, sheet.headers, limits)) + sum(_lines(text, 70) for text in sheet.notes)
    room = max(10, _PAGE_LINES - around - 2 * _lines(sheet.title, 70))
    parts = [
        (panel, rows)
        for panel in runs(widths, _PAGE_WIDTH - stub)
        for rows in _pages(sheet.rows, heights, room)
    ]
    starred = any(cell.stars and not cell.beside for own in columns for cell in own)
    kind = r"c@{\hspace{2em}}" if starred else "c"  # stars hang in the gap, so that numbers stay in line
    found = []
    for number, (panel, rows) in enumerate(parts):
        body = []
        if number:
            body.append(r"\textit{Continued}\par\smallskip")
        elif sheet.title or label:
            body.append(rf"\caption{{{literal(sheet.title)}}}" + rf"\label{{{label}}}" * bool(label))
            body.append(r"\smallskip")
        body.append(r"\small\renewcommand{\arraystretch}{1.1}")
        body += [rf"\makebox[\linewidth]{{\begin{{tabular}}{{l{kind * len(panel)}}}", top]
        body.append(
            " & ".join(["", *(_boxed(sheet.headers[j], limits[j], "centering", True) for j in panel)])
            + r" \\"
        )
        for i, row in enumerate(rows):
            body += [middle] * (row.ruled or not i)
            cells = (_cell(row.cells[j], limits[j]) if row.cells else "" for j in panel)
            name = r"\quad " * row.indented + _boxed(row.label, stub - 2, "raggedright", row.continued)
            body.append(" & ".join([name, *cells]) + r" \\")
        body += [bottom, r"\end{tabular}}"]
        if number == len(parts) - 1 and sheet.notes:
            body += [
                r"\par\smallskip\footnotesize",
                *(_breakable(note, 60) + r"\par" for note in sheet.notes),
            ]
        found += [r"\begin{table}[htbp]", *_stand_ins("".join(body)), r"\centering", *body, r"\end{table}"]
    return "\n".join(found) + "\n"
