"""Listing and parsing input files."""
