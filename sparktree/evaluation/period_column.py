"""Finding the column of a table by which metrics are followed over time. Runs on the driver."""

from collections.abc import Sequence
from typing import NamedTuple

from sparktree.column_names import resolve_column_name, resolve_column_names
from sparktree.dataset.column_plan import TableField
from sparktree.errors import DataError, OptionError, suggest_name
from sparktree.model.column_transform import ColumnTransform
from sparktree.model.schema import Column
from sparktree.model.types import DATE_TYPES


class PeriodRequest(NamedTuple):
    """The names of the columns that may hold the rows' dates, in order of preference."""

    names: tuple[str, ...] = ()
    is_required: bool = False  # if so, `names` has only the value of the option `period`

    def find_column(self, fields: Sequence[TableField], model_columns: Sequence[Column]) -> Column | None:
        """Return the column that reads the first of `names` that holds dates or text in a table of `fields`.

        If it is also the source of one of `model_columns`, it is spelled as there.
        """
        source_names = (column.transform.source for column in model_columns)
        table_names = resolve_column_names([field.name for field in fields], source_names)
        fields_by_name: dict[str | None, TableField] = {
            name: field._replace(name=name) for name, field in zip(table_names, fields, strict=True)
        }
        for name in self.names:
            field = fields_by_name.get(resolve_column_name(name, table_names))
            if field and field.type in (*DATE_TYPES, "string"):
                return to_time_column(field)
            if self.is_required and field:
                raise DataError(
                    f"Option 'period' needs dates, but {name!r} holds {field.type or 'nested'} values. "
                    "Choose another column."
                )
            if self.is_required:
                raise OptionError(
                    f"Option 'period' names {name!r}, which is not a column. {suggest_name(name, table_names)}"
                )
        return None


NO_PERIOD = PeriodRequest()


def to_time_column(field: TableField) -> Column:
    """Return the column that reads `field` as a time. Strings are parsed as local timestamps."""
    if field.type != "string":
        return Column(field.name, field.type or "")
    return Column(field.name, "timestamp_ntz", stored_transform=ColumnTransform(field.name, "string", "timestamp_ntz"))
