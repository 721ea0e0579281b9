"""Schemas, trees and rules as plain values. This package imports neither pyspark nor numba."""
