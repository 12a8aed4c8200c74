"""``ecolaf convert-nyuv2``: the small NYUv2 set, from the download."""

from argparse import Namespace

from ..datasets.nyuv2 import convert_nyuv2


def run(args: Namespace) -> None:
    convert_nyuv2(args.labeled, args.splits, args.mapping, args.out)
