"""spark-submit jobs/export.py ARGUMENTS: the arguments are those of `sparktree export`."""

import sys

from sparktree.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["export", *sys.argv[1:]]))
