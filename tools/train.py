"""Run the stock train script of MMSeg, or of MMPreTrain if the config is a classifier's."""

import sys

from mmseg_ecolaf.cli import main

if __name__ == "__main__":
    main(["train", *sys.argv[1:], "--verbose"])
