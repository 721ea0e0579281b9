"""Selecting W and other options on validation rows. test_tune_auto.py has what is specific to the algorithm auto."""

import csv
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import sparktree
from benchmarks.generate import generate_table
from tests.support.environment import ROOT

TABLE, VALIDATION_TABLE = generate_table(2500, seed=5), generate_table(1500, seed=5, part=1)


def test_candidate_errors_match_separate_training():
    grid = {"w": [-0.5, -1], "confidence": [0.25, 0.01]}
    model = sparktree.tune(TABLE, "label", algorithm="c45", validation=VALIDATION_TABLE, grid=grid)
    *candidates, id3 = model.tuning.candidates
    assert [(candidate.w, candidate.grid_options["confidence"]) for candidate in candidates] == [
        (w, confidence) for w in (0, -0.5, -1) for confidence in (0.25, 0.01)
    ]
    error_masks = []
    for candidate in (*candidates, id3):
        options = {"algorithm": "id3"} if candidate is id3 else {"w": candidate.w}
        separate_model = sparktree.train(TABLE, "label", **options, **candidate.grid_options)
        error_masks.append(
            np.array(separate_model.predict(VALIDATION_TABLE)["prediction"]) != np.array(VALIDATION_TABLE["label"])
        )
        assert (candidate.error_rate, candidate.mean_leaf_count) == (
            pytest.approx(error_masks[-1].mean()),
            separate_model.n_leaves,
        )
    for candidate, error_mask in zip(candidates, error_masks, strict=False):
        assert candidate.standard_error == pytest.approx(
            np.std(error_mask * 1.0 - error_masks[model.tuning.best_c45_index]) / 1500**0.5, abs=1e-9
        )


def test_default_grid_selects_w_zero_on_noise_and_refits_on_all_rows():
    table = TABLE.set_column(30, "label", pa.array(np.random.default_rng(0).integers(2, size=2500)))  # pure noise
    model = sparktree.tune(table, "label", algorithm="c45")
    tuning = model.tuning
    assert [candidate.w for candidate in tuning.candidates] == [*(-step / 10 for step in range(11)), None]
    assert tuning.candidates[tuning.best_c45w_index].error_rate < tuning.candidates[tuning.best_c45_index].error_rate
    assert tuning.is_w_significant is False
    assert "within noise" in tuning.verdict
    assert model.options["algorithm"] == "c45"
    assert model.to_dict() == sparktree.train(table, "label", algorithm="c45").to_dict()


@pytest.fixture
def offenders():
    """A table in which age makes fewer errors than sex, but has the lower gain ratio unless W favors its gain."""
    rates = {"male": [0.95, 0.95, 0.55, 0.35], "female": [0.65, 0.45, 0.05, 0.05]}
    cells = [
        (sex, f"a{age}", i % 2, i < 600 * rate)
        for sex, rates_by_age in rates.items()
        for age, rate in enumerate(rates_by_age)
        for i in range(600)
    ]
    return pd.DataFrame(cells, columns=["sex", "age", "place", "y"]).astype({"place": str})


def test_significantly_better_w_is_selected(offenders):
    model = sparktree.tune(offenders, "y", algorithm="c45", max_depth=1)
    assert model.tuning.is_w_significant
    assert (model.to_dict()["attribute"], model.options["algorithm"]) == ("age", "c45w")
    assert sparktree.train(offenders, "y", algorithm="c45", max_depth=1).to_dict()["attribute"] == "sex"


def test_search_stops_at_first_w_under_error_limit(offenders):
    options = {"algorithm": "c45", "max_depth": 1}
    errors = [candidate.error_rate for candidate in sparktree.tune(offenders, "y", **options).tuning.candidates[:11]]
    model = sparktree.tune(offenders, "y", **options, error_limit=(errors[0] + errors[-1]) / 2)
    first_index = errors.index(errors[-1])
    assert (len(model.tuning.candidates), model.options["w"]) == (first_index + 2, -first_index / 10)


def test_grid_combines_attribute_w_with_max_leaves(offenders):
    model = sparktree.tune(
        offenders, "y", algorithm="c45", max_depth=1, grid={"w.age": [0, -1], "max_leaves": [None, 2]}
    )
    assert [candidate.w for candidate in model.tuning.candidates] == [0, 0, {"age": -1}, {"age": -1}, None]
    assert model.options["w"] in (None, {"age": -1})
    assert min(candidate.error_rate for candidate in model.tuning.candidates[:4]) == pytest.approx(
        1 - model.metrics.accuracy
    )


def test_spark_reads_table_once_and_matches_in_process_result(spark):
    rows_read = spark.sparkContext.accumulator(0)

    def count_rows(batches):
        for batch in batches:
            rows_read.add(len(batch))
            yield batch

    options = {"holdout": 0.3, "grid": {"w": [-0.4, -0.8], "confidence": [0.25, 0.05]}}
    frame = spark.createDataFrame(TABLE).repartition(3)
    model = sparktree.tune(frame.mapInArrow(count_rows, frame.schema), "label", **options)
    expected = sparktree.tune(TABLE, "label", **options)
    assert (model.fingerprint, model.tuning.rows(), rows_read.value) == (
        expected.fingerprint,
        expected.tuning.rows(),
        2500,
    )


def test_tune_command_writes_csv_and_plot(run_cli, tmp_path):
    exit_code, stdout, _ = run_cli(
        "tune", "--config", ROOT / "conf" / "paper.toml", "--out", "model", "--grid", "min_cases=2,10"
    )
    rows = list(csv.DictReader((tmp_path / "model" / "tuning.csv").read_text().splitlines()))
    (chosen,) = [row for row in rows if row["chosen"] == "True"]
    assert (exit_code, len(rows), "best C4.5-W" in stdout) == (0, 23, True)
    assert sparktree.load(tmp_path / "model").options["min_cases"] == int(chosen["min_cases"])
    assert len(ElementTree.parse(tmp_path / "model" / "tuning.svg").findall("{*}circle")) == 11


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"grid": {"confidense": [0.1]}}, "Did you mean 'confidence'?"),
        ({"grid": {"w": [1]}}, "between -1 and 0"),
        ({"grid": {"min_cases": []}}, "lists no values"),
        ({"grid": {"min_cases": [0]}}, "'min_cases' cannot be 0"),
        ({"grid": {"w.agee": [-1]}}, "not a column"),
        ({"prune": "reduced_error"}, "Remove 'algorithm' and 'prune'"),
        ({"algorithm": "id3"}, "Remove 'algorithm' and 'prune'"),
        ({"algorithm": "c54"}, "Did you mean 'c45'?"),
        ({"grids": {}}, "Did you mean 'grid'?"),
    ],
)
def test_invalid_tuning_options_are_rejected(options, expected_message):
    with pytest.raises(sparktree.OptionError) as raised:
        sparktree.tune(pa.table({"age": [1, 2], "y": [0, 1]}), "y", **options)
    assert expected_message in str(raised.value)
