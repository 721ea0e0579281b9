"""Fitting and applying column transforms, and detecting the columns that training excludes."""
