"""A table for a paper as text, HTML, Markdown and CSV. In each, the user's text is never read as markup."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Iterable, Sequence
from html import escape
from itertools import zip_longest

from linmod.report.layout import display_width, pad, visible, wrapped
from linmod.report.publication.sheet import Cell, Sheet, runs

_TEXT_WIDTH, _LABEL_WIDTH, _CELL_WIDTH = 120, 44, 18
_WHOLE_PART = re.compile(r"[(\[<]?-?[\d,]*\d")
# Besides single marks: what starts a list, a bare link or an emoji's name.
_MARKDOWN = re.compile(r"[\\`*_\[\]{}|#~$^@]|^[-+=]|(?<=\d)[.)](?= )|:(?=//|[\w+-]+:)|(?<=www)\.")
_FORMULA = re.compile(r"\s*[-=+@\uff0d\uff1d\uff0b\uff20]")


def _wrapped(text: str, width: int) -> list[str]:
    return wrapped(visible([text])[0], width)


def _text_column(header: str, cells: Sequence[Cell]) -> list[list[str]]:
    """The lines of the header and of each cell, at one width. Numbers are aligned on the decimal point."""
    wholes = [found.end() if c.number and (found := _WHOLE_PART.match(c.text)) else 0 for c in cells]
    most = max(wholes, default=0)
    numbers = {i: " " * (most - whole) + cells[i].plain for i, whole in enumerate(wholes) if whole}
    across = max(map(len, numbers.values()), default=0)
    room = max(across, _CELL_WIDTH)
    texts = [_wrapped(header, room)]
    texts += (
        [numbers[i].ljust(across)] if i in numbers else _wrapped(cell.plain, room)
        for i, cell in enumerate(cells)
    )
    width = max(display_width(line) for lines in texts for line in lines)
    return [
        [pad(" " * ((width - display_width(line)) // 2) + line, width, left=True) for line in lines]
        for lines in texts
    ]


def as_text(sheet: Sheet) -> str:
    """Columns that do not fit the line follow in another panel."""
    labels = [[""]]
    labels += (["  " * r.indented + line for line in _wrapped(r.label, _LABEL_WIDTH)] for r in sheet.rows)
    stub = max(display_width(line) for lines in labels for line in lines)
    labels = [[pad(line, stub, left=True) for line in lines] for lines in labels]
    columns = [_text_column(header, sheet.column(j)) for j, header in enumerate(sheet.headers)]
    widths = [display_width(column[0][0]) for column in columns]
    ruled, found = [True, True, *(row.ruled for row in sheet.rows[1:])], []
    low = [True, *(row.continued for row in sheet.rows)]
    for panel in runs([width + 2 for width in widths], _TEXT_WIDTH - stub):
        own = [stub, *(widths[j] for j in panel)]
        rule = "-" * (sum(own) + 2 * len(panel))
        for above, at_foot, *cells in zip(ruled, low, labels, *(columns[j] for j in panel), strict=False):
            found += [rule] * above
            height = max(map(len, cells))
            for line in zip_longest(*([""] * (height - len(lines)) * at_foot + lines for lines in cells)):
                found.append("  ".join([text or " " * w for text, w in zip(line, own, strict=True)]).rstrip())
        found += [rule, ""]
    room = max(len(found[0]), 60)
    title = _wrapped(sheet.title, room) if sheet.title else []
    return "\n".join([*title, *found[:-1], *(line for note in sheet.notes for line in _wrapped(note, room))])


def _html_cell(cell: Cell) -> str:
    if not cell.number:
        return escape(cell.text)
    # Stars at the end take no room, so that the numbers stay in line.
    hanging = "" if cell.beside else ' style="display: inline-block; width: 0; line-height: 0"'
    stars = f"<sup{hanging}>{escape(cell.stars)}</sup>" if cell.stars else ""
    return f"{escape(cell.text)}{stars} {escape(cell.beside)}".rstrip()


def as_html(sheet: Sheet) -> str:
    """It has its styles inline, and so needs no style sheet."""
    rule, left = "border-top: 1px solid; ", "text-align: left; overflow-wrap: anywhere; font-weight: normal"
    centre = "text-align: center; vertical-align: inherit; padding: 0.1em 1.3em"
    # The two classes stop a notebook from typesetting the text between dollar signs.
    found = ['<table class="tex2jax_ignore mathjax_ignore" style="border-collapse: collapse">']
    if sheet.title:
        found.append(f'<caption style="caption-side: top; text-align: left">{escape(sheet.title)}</caption>')
    headers = "".join(
        f'<th scope="col" style="{centre}{"; white-space: nowrap" * (len(name) <= 12)}">{escape(name)}</th>'
        for name in sheet.headers
    )
    found.append(
        f'<thead><tr style="border-top: 2px solid; vertical-align: bottom"><td></td>{headers}</tr></thead>'
    )
    found.append('<tbody style="border-bottom: 2px solid">')
    stub = min(20, max((len(row.label) for row in sheet.rows), default=0)) * 0.6
    for i, row in enumerate(sheet.rows):
        inset = f"padding: 0.1em 0.4em 0.1em {1.6 if row.indented else 0.4}em; vertical-align: inherit"
        cells = "".join(
            f'<td style="{centre}{"; white-space: nowrap" * cell.number}">{_html_cell(cell)}</td>'
            for cell in row.cells or [Cell()] * len(sheet.headers)
        )
        height = f"vertical-align: {'bottom' if row.continued else 'top'}"
        found.append(
            f'<tr style="{rule * (row.ruled or not i)}{height}; background: none">'
            f'<th scope="row" style="{left}; {inset}; min-width: {stub:.0f}em">'
            f"{escape(row.label)}</th>{cells}</tr>"
        )
    found.append("</tbody>")
    if sheet.notes:
        notes = "<br>".join(map(escape, sheet.notes))
        found.append(  # with no width of its own, a long note does not stretch the columns
            f'<tfoot><tr><td colspan="{len(sheet.headers) + 1}" style="{left}; max-width: 0; '
            f'font-size: smaller">{notes}</td></tr></tfoot>'
        )
    return "\n".join([*found, "</table>"])


def _markdown(text: str) -> str:
    return escape(_MARKDOWN.sub(r"\\\g<0>", visible([text])[0].strip()), quote=False)


def _markdown_cell(cell: Cell) -> str:
    if not cell.number:
        return _markdown(cell.text)
    return f"{cell.text}{_markdown(cell.stars)} {cell.beside}".rstrip().replace("<", "&lt;")


def as_markdown(sheet: Sheet) -> str:
    """A pipe table, as GitHub and Pandoc read it."""
    columns = [["", *("&emsp;" * row.indented + _markdown(row.label) for row in sheet.rows)]]
    columns += ([_markdown(h), *map(_markdown_cell, sheet.column(j))] for j, h in enumerate(sheet.headers))
    for j, column in enumerate(columns):
        width = max(3, *map(display_width, column))
        column[:] = [pad(text, width, left=True) for text in column]
        column.insert(1, ":" + "-" * (width - 2) + (":" if j else "-"))
    table = "\n".join(f"| {' | '.join(row)} |" for row in zip(*columns, strict=True))
    title = [f"**{_markdown(sheet.title)}**"] * bool(sheet.title.strip())
    return "\n\n".join([*title, table, *map(_markdown, sheet.notes)]) + "\n"


def as_csv(rows: Iterable[Sequence[Cell]]) -> str:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    out = io.StringIO()
    writer = csv.writer(out, lineterminator="\n")
    for row in rows:
        texts = zip(row, visible(cell.text for cell in row), strict=True)
        writer.writerow("'" * bool(not c.number and _FORMULA.match(text)) + text for c, text in texts)
    return out.getvalue()
