"""The in-process backend of `Dataset`, for tables that fit in memory. It moves data and contains no learning logic."""
