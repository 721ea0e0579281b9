"""Converts dataclasses to and from the dictionaries that are stored. Driver only, because it imports pydantic."""

from collections.abc import Callable, Mapping
from functools import cache
from typing import Any, Self, cast

from pydantic import TypeAdapter

_get_adapter: Callable[[type], TypeAdapter[Any]] = cache(TypeAdapter)


class StoredFields:
    """Base of a dataclass whose every field declares its stored key, as in `Annotated[int, Field(alias="n_rows")]`.

    Renaming a field therefore changes no file. Reordering fields does, because keys are written in their order.
    """

    def to_dict(self) -> dict[str, Any]:
        """Return each field's value under its stored key."""
        return dict(_get_adapter(type(self)).dump_python(self, by_alias=True))

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Self:
        """Return the instance that `stored` describes, or raise ValueError. Unknown keys are ignored."""
        return cast(Self, _get_adapter(cls).validate_python(stored))
