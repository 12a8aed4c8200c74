"""``ecolaf convert-nyuv2``: the small NYUv2 set, from the download."""

from argparse import Namespace
from pathlib import Path

from ..datasets.nyuv2 import convert_nyuv2


def run(args: Namespace) -> None:
    out = args.out or Path("data/nyuv2_40" if args.full else "data/nyuv2")
    convert_nyuv2(args.labeled, args.splits, args.mapping, out, args.full)
