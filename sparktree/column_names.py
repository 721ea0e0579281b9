"""Resolving a column name against a table's names. Every option, model and filter resolves names here.

As in Spark, an exact match wins, and otherwise letter case is ignored unless two columns would match.
"""

from collections import defaultdict
from collections.abc import Iterable


class ColumnResolver:
    """Resolves any number of names against `table_names`, each in constant time."""

    def __init__(self, table_names: Iterable[str]) -> None:
        self._names_by_key: dict[str, list[str]] = defaultdict(list)
        for name in dict.fromkeys(table_names):
            self._names_by_key[name.casefold()].append(name)

    def find_matches(self, name: str) -> list[str]:
        """Return the table's names that equal `name` if letter case is ignored."""
        return self._names_by_key.get(name.casefold(), [])

    def resolve_name(self, name: str) -> str | None:
        """Return the table's spelling of `name`, or None if it matches no column or is ambiguous."""
        matches = self.find_matches(name)
        return name if name in matches else matches[0] if len(matches) == 1 else None


def resolve_column_name(name: str, table_names: Iterable[str]) -> str | None:
    """Return the element of `table_names` that `name` refers to, or None if there is none or it is ambiguous."""
    return ColumnResolver(table_names).resolve_name(name)


def resolve_column_names(table_names: Iterable[str], requested_names: Iterable[str]) -> list[str]:
    """Return `table_names`, with each name that one of `requested_names` refers to spelled as it was requested.

    If a column is requested in several spellings, an exact match takes precedence, and otherwise the first.
    """
    table_names = list(table_names)
    resolver, requested_by_table_name = ColumnResolver(table_names), dict[str | None, str]()
    for requested_name in requested_names:
        table_name = resolver.resolve_name(requested_name)
        if table_name not in requested_by_table_name or table_name == requested_name:
            requested_by_table_name[table_name] = requested_name
    return [requested_by_table_name.get(name, name) for name in table_names]
