"""The `sparktree` command line. Runs on the driver."""
