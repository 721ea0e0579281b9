"""Deriving a rule set from a tree."""
