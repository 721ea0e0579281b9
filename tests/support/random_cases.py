"""Seeded random tables and options, rich in ties, missing values and weights."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from tests.support.reference import Reference


@dataclass
class Case:
    table: pa.Table
    options: dict


def list_rows(table, column_names):
    return list(zip(*(table[name].to_pylist() for name in column_names), strict=True))


def fit_reference(case):
    options = dict(case.options)
    label, weight, categories = options.pop("label"), options.pop("weight", None), options.pop("categories")
    options.pop("objective", None)
    names = [name for name in case.table.column_names if name not in (label, weight)]
    table = list_rows(case.table, names)
    weights = case.table[weight].to_pylist() if weight else [1.0] * len(table)
    reference = Reference(names, [categories.get(name) for name in names], **options)
    return reference.fit(table, case.table[label].to_pylist(), weights)


def generate_random_case(seed, row_count=None):
    """Return the table and training options that `seed` determines. `row_count` is random by default."""
    rng = np.random.default_rng(seed)

    def choose_one(*choices):
        return choices[rng.integers(len(choices))]

    row_count = row_count or int(rng.integers(8, 160))
    columns, categories, signal = {}, {}, np.zeros(row_count)
    for i in range(rng.integers(1, 6)):
        kind = choose_one("real", "real", "few", "tight", "nominal", "nominal", "copy" if i else "few")
        if kind == "nominal":
            declared = list(rng.permutation([f"v{k}" for k in range(choose_one(2, 3, 5, 12))]).astype(object))
            codes = rng.integers(max(2, len(declared) - rng.integers(2)), size=row_count)
            column, effect = np.array(declared)[codes], rng.normal(size=len(declared))[codes]
            categories[f"a{i}"] = declared
        elif kind == "copy":
            column = signal.round(1) if i % 2 else -signal.round(1)
            columns[f"b{i}"], effect = pa.array(-column), 0
        else:
            effect = rng.normal(size=row_count)
            column = {"real": effect.round(choose_one(1, 2, 9)), "few": effect.round(), "tight": 1 + effect * 1e-4}[
                kind
            ]
            effect = np.sin(effect * choose_one(1, 3))
        signal = signal + effect
        columns[f"a{i}"] = pa.array(column, mask=rng.random(row_count) < choose_one(0, 0, 0.1, 0.4))

    classes = [f"c{k}" for k in range(choose_one(2, 2, 3, 4))]
    noisy = signal + rng.normal(size=row_count) * choose_one(0, 0.3, 1)
    labels = np.searchsorted(np.quantile(noisy, np.sort(rng.uniform(0.15, 0.85, len(classes) - 1))), noisy)
    unlabelled = (rng.random(row_count) < choose_one(0, 0, 0.2)) & (np.arange(row_count) > 0)
    columns["y"] = pa.array(np.array(classes)[labels], mask=unlabelled)
    options = {
        "label": "y",
        "objective": "accuracy",
        "classes": classes[:: choose_one(1, -1)] + choose_one([], ["absent"]),
        "categories": categories,
    }
    if rng.random() < 0.4:
        weights = choose_one(rng.integers(4, size=row_count) * 1.0, rng.exponential(choose_one(0.5, 3, 40), row_count))
        weights[0] = 1.0
        columns["weight"], options["weight"] = pa.array(weights), "weight"

    algorithm = choose_one("c45", "c45", "c45w", "c45w", "id3")
    options.update(
        algorithm=algorithm,
        min_cases=choose_one(1, 2, 2, 5, 30),
        max_depth=choose_one(None, None, None, 1, 3),
        prune=choose_one("pessimistic", "pessimistic", "none"),
        confidence=choose_one(0.25, 0.25, 0.0625, 0.5, 0.75),
        raising_rows=choose_one(10**9, 10**9, row_count // 2, 0),
        threshold_by=choose_one("gain", "gain", "ratio"),
        threshold_at=choose_one("value", "midpoint"),
        compat=choose_one(None, None, None, "j48"),
    )
    if algorithm == "c45w":
        options["w"] = choose_one(-0.3, -0.7, -1.0, {"a0": -1.0})
    return Case(pa.table(columns), options)
