"""Model directories, version stores and rule lakes, on a disk or an object store. Runs on the driver."""
