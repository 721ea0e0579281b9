"""Metrics, tuning results, drift and the publication gate, as plain values."""
