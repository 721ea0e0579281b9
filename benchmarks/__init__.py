"""Benchmarks of speed and accuracy. docs/performance.md and docs/quality.md have their commands and results."""
