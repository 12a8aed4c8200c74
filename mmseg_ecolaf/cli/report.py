"""``ecolaf report``: runs side by side."""

from argparse import Namespace

from ..report.write import write_report


def run(args: Namespace) -> None:
    print(write_report(args.runs, args.out, args.published))
    print(f"Wrote report.md, report.csv, report.tex and {args.out / 'report.html'}")
