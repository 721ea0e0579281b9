"""spark-submit jobs/sync.py ARGUMENTS: the arguments are those of `sparktree sync`."""

import sys

from sparktree.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["sync", *sys.argv[1:]]))
