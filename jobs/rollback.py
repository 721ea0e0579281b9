"""spark-submit jobs/rollback.py ARGUMENTS: the arguments are those of `sparktree rollback`."""

import sys

from sparktree.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["rollback", *sys.argv[1:]]))
