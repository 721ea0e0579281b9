"""spark-submit jobs/retrain.py ARGUMENTS: the arguments are those of `sparktree retrain`."""

import sys

from sparktree.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["retrain", *sys.argv[1:]]))
