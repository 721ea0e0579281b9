"""Reading a source as training does."""

from sparktree.options import ReadOptions
from sparktree.readers.source import DataSource, SchemaHints
from sparktree.spark.compat import to_arrow
from sparktree.workflows.load_dataset import open_in_process, open_on_spark


def read_rows(data, **read_options):
    """Return the columns of `data` by name, as lists of the values that training would read."""
    source, hints = DataSource(data, ReadOptions(**read_options)), SchemaHints({}, [], [])
    if table := open_in_process(source, hints):
        columns = table.select_columns(range(len(table.column_names)))
        return {name: column.to_pylist() for name, column in zip(table.column_names, columns, strict=True)}
    return to_arrow(open_on_spark(source, hints).frame).to_pydict()
