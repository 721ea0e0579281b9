"""The entry point of `python -m sparktree`."""

from sparktree.cli.main import main

raise SystemExit(main())
