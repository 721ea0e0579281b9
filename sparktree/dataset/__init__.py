"""Encoded blocks of rows, and the `Dataset` protocol that runs passes over them."""
