"""Writing the report of some runs, in each format."""

import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from ..errors import InputError
from ..evaluation.overlap import few_frames
from ..files import atomic_path
from . import marks, published, record, severity
from .curves import curves_of
from .layout import comparison
from .page import html, worst_frames
from .tables import check_comparable, setting
from .text import latex, markdown, to_csv

FORMATS = ("md", "csv", "tex", "html")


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
    formats: Sequence[str] = FORMATS,
) -> str:
    """Write ``report.{md,csv,tex,html}`` into the folder ``out``, and return the Markdown."""
    reports = dict(zip(_names(runs), map(record.read, runs), strict=True))
    check_comparable(reports)
    first = next(iter(reports.values()))
    notes = [*remarks, f"{setting(first)}.", *few_frames(first["samples"])]
    modes = (f"{name}: {report['inference']}" for name, report in reports.items())
    notes += [f"Inference. {'; '.join(modes)}."]
    notes += [published.NOTE] if with_published else []
    tables = comparison(reports, published.published_beside(first) if with_published else None)
    signs = set("".join(sign for table in tables for sign in table.marks.values()))
    notes += [note for note in (marks.NOTE, severity.NOTE) if signs & set(note)]
    paths = dict(zip(reports, map(Path, runs), strict=True))
    worst = {name: worst_frames(reports[name], path) for name, path in paths.items()}
    charts = {name: severity.charts(report) for name, report in reports.items()}
    page = partial(html, curves=curves_of(paths), worst=worst, severities=charts)
    renderers: dict[str, Any] = dict(zip(FORMATS, (markdown, to_csv, latex, page), strict=True))
    for extension in formats:
        with atomic_path(Path(out, f"report.{extension}")) as scratch:
            scratch.write_text(renderers[extension](tables, notes), encoding="utf-8", newline="")
    return markdown(tables, notes)
