"""Predicting with a trained tree or rule set."""
