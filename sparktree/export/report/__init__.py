"""Renders report.html, a single page that makes no network requests."""
