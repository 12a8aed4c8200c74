"""Tables as Markdown, CSV and LaTeX. Names come from users, so each format escapes them."""

import csv
import io
import re
from collections.abc import Sequence

from ..evaluation.overlap import few_frames
from ..files import inert
from .layout import single
from .record import Report
from .tables import Table

_LATEX = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "*": "{*}",
    "Ω": r"$\Omega$",
    "†": r"\dag{}",
    "‡": r"\ddag{}",
    "§": r"\S{}",
    "¶": r"\P{}",
    "\n": " ",
    **{character: f"\\{character}" for character in "&%$#_{}"},
}


def _escape_markdown(text: str) -> str:
    # An underscore within a word is no markup, and names are full of them.
    return re.sub(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", " ".join(text.split()))


def markdown_table(table: Table) -> str:
    """Padded, so that it also reads well in a terminal."""
    cells = [[_escape_markdown(cell) for cell in row] for row in table.cells()]
    first, *widths = (max(3, *map(len, column)) for column in zip(*cells, strict=True))
    cells.insert(1, ["-" * first, *("-" * (width - 1) + ":" for width in widths)])
    lines = ([name.ljust(first), *map(str.rjust, values, widths)] for name, *values in cells)
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def markdown(tables: Sequence[Table], notes: Sequence[str]) -> str:
    blocks = [f"## {_escape_markdown(t.title)}\n\n{markdown_table(t)}" for t in tables]
    return "\n\n".join([*map(_escape_markdown, notes), *blocks]) + "\n"


def log_tables(report: Report) -> str:
    """One run's tables, with a column for each failure."""
    tables = (f"{table.title}\n{markdown_table(table)}" for table in single(report))
    return "\n\n".join([*tables, *few_frames(report["samples"])])


def to_csv(tables: Sequence[Table], notes: Sequence[str]) -> str:
    """One score a line, at full precision. The BOM tells spreadsheets that it is UTF-8."""
    buffer = io.StringIO()
    writer = csv.writer(buffer)
    writer.writerow(["table", "row", "column", "value"])
    for table in tables:
        for name, values in (*table.rows, *table.summary):
            for column, value in zip(table.columns, values, strict=True):
                if value is not None:
                    writer.writerow([*map(inert, (table.title, name, column)), value])
        for (name, column), mark in table.marks.items():
            writer.writerow([*map(inert, (f"{table.title}, marks", name, column)), mark])
    return "\ufeff" + buffer.getvalue()


def latex(tables: Sequence[Table], notes: Sequence[str]) -> str:
    """``table`` environments, for a document that loads ``booktabs``."""
    escapes = str.maketrans(_LATEX)
    lines = [f"% {note.translate(escapes)}" for note in notes]
    for table in tables:
        header, *body = (
            " & ".join(cell.translate(escapes) for cell in row) + r" \\" for row in table.cells()
        )
        if table.summary:
            body.insert(len(table.rows), r"\midrule")
        lines += [
            "",
            r"\begin{table}\centering",
            rf"\caption{{{table.title.translate(escapes)}}}",
            rf"\begin{{tabular}}{{l{'r' * len(table.columns)}}}",
            *(r"\toprule", header, r"\midrule", *body, r"\bottomrule"),
            r"\end{tabular}",
            r"\end{table}",
        ]
    return "\n".join(lines) + "\n"
