"""spark-submit jobs/train.py ARGUMENTS: the arguments are those of `sparktree train`."""

import sys

from sparktree.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
