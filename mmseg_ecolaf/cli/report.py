"""``ecolaf report``: runs side by side."""

import os
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path

from ..errors import InputError
from ..files import atomic_path
from ..report import marks, published, record
from ..report.page import html
from ..report.tables import check_comparable, comparison, setting
from ..report.text import latex, markdown, to_csv

_FORMATS = {"md": markdown, "csv": to_csv, "tex": latex, "html": html}


def _names(runs: Sequence[str | Path]) -> list[str]:
    """Each run's folder name, or as much of its path as tells the runs apart."""
    paths = [Path(run).resolve() for run in runs]
    paths = [path.parent if path.name == record.FILE_NAME else path for path in paths]
    if len(set(paths)) < len(paths):
        raise InputError("A run is listed twice. List each once.")
    if len({path.name for path in paths}) == len(paths):
        return [path.name for path in paths]
    return [os.path.relpath(path, os.path.commonpath(paths)) for path in paths]


def write_report(
    runs: Sequence[str | Path],
    out: str | Path,
    with_published: bool = False,
    remarks: Sequence[str] = (),
) -> str:
    """Write ``report.{md,csv,tex,html}`` into the folder ``out``, and return the Markdown."""
    reports = dict(zip(_names(runs), map(record.read, runs), strict=True))
    check_comparable(reports)
    first = next(iter(reports.values()))
    notes = [*remarks, f"{setting(first)}."]
    modes = (f"{name}: {report['inference']}" for name, report in reports.items())
    notes += [f"Inference. {'; '.join(modes)}."]
    notes += [published.NOTE] if with_published else []
    tables = comparison(reports, published.published_beside(first) if with_published else None)
    notes += [marks.NOTE] if any(table.marks for table in tables) else []
    for extension, render in _FORMATS.items():
        with atomic_path(Path(out, f"report.{extension}")) as scratch:
            scratch.write_text(render(tables, notes), encoding="utf-8", newline="")
    return markdown(tables, notes)


def run(args: Namespace) -> None:
    print(write_report(args.runs, args.out, args.published))
    print(f"Wrote report.md, report.csv, report.tex and {args.out / 'report.html'}")
