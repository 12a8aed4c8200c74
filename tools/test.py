"""Run the stock test script of MMSeg, or of MMPreTrain if the config is a classifier's."""

import sys

from mmseg_ecolaf.cli import main

if __name__ == "__main__":
    main(["test", *sys.argv[1:], "--verbose"])
