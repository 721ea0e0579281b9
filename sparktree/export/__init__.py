"""Exports models as text, tables, SQL, Python, Graphviz and HTML."""
