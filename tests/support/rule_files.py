"""Writing rule files, and comparing their models with DuckDB."""

import json

import duckdb

import sparktree


def write_rule_file(directory, *conditions, header='label = "y"\ndefault = "good"\n', then="bad"):
    """Write a file with a rule for each of `conditions`, and return its path. `then` is a class, or one per rule."""
    classes = then if isinstance(then, list) else [then] * len(conditions)
    rules = (
        f"\n[[rules]]\nwhen = {json.dumps(when, ensure_ascii=False)}\nthen = {json.dumps(value)}\n"
        for when, value in zip(conditions, classes, strict=True)
    )
    path = directory / "policy.toml"
    path.write_text(header + "".join(rules), "utf-8")
    return path


def evaluate_in_duckdb(expression, rows):
    """Return the value of the SQL `expression` for each of `rows`, in order."""
    with duckdb.connect(config={"autoinstall_known_extensions": False, "threads": 1}) as connection:
        connection.execute("SET TimeZone = 'UTC'")
        connection.register("cases", rows)
        return [value for (value,) in connection.sql(f"SELECT {expression} FROM cases").fetchall()]


def select_in_duckdb(when, rows):
    return evaluate_in_duckdb(f"CASE WHEN {when}\nTHEN TRUE ELSE FALSE END", rows)


def get_predictions(model, rows, name="prediction"):
    column = model.predict(rows)[name]
    return column.to_pylist() if hasattr(column, "to_pylist") else list(column)


def get_flags(model, rows):
    return [prediction == "bad" for prediction in get_predictions(model, rows)]


def refit_text(text, rows, directory, **options):
    """Return the model of the rule file whose content is `text`, counted on `rows`."""
    (path := directory / "exported.toml").write_text(text, "utf-8")
    return sparktree.refit(path, rows, **options)
