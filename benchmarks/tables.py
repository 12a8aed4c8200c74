"""Markdown tables, printed a row at a time so that a long run shows its progress."""

from statistics import fmean, stdev


def print_row(*cells):
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def print_header(first, *others):
    print()
    print_row(first, *others)
    print(f"|---|{'---:|' * len(others)}")


def over_seeds(score, reports, digits):
    """The mean of ``score(report)``, with its deviation if there are several; or a dash."""
    try:
        values = [score(report) for report in reports]
    except KeyError:
        return "-"
    if not values or None in values:
        return "-"
    spread = f" ± {stdev(values):.{digits}f}" if len(values) > 1 else ""
    return f"{fmean(values):.{digits}f}{spread}"


def print_table(corner, rows, columns, digits):
    """``rows`` maps names to functions of a report, and ``columns`` to each seed's report."""
    if columns:
        print_header(corner, *columns)
        for name, score in rows.items():
            print_row(name, *(over_seeds(score, reports, digits) for reports in columns.values()))
