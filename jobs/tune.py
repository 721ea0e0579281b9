"""spark-submit jobs/tune.py ARGUMENTS: the arguments are those of `sparktree tune`."""

import sys

from sparktree.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["tune", *sys.argv[1:]]))
