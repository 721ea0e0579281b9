"""Splitting datasets into training and validation rows, and evaluating models on them."""
