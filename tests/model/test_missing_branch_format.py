"""Missing branches, default branches and fitted probabilities in model.json, which stores them from version 4."""

import json

import pyarrow as pa
import pytest

import sparktree
from tests.support.environment import ROOT
from tests.support.missing_branches import ALL_COMBINATIONS, build_rule_set_model, build_tree_model


@pytest.mark.parametrize("build_model", [build_tree_model, build_rule_set_model])
def test_saved_model_scores_missing_and_new_values_as_before(build_model, tmp_path):
    model = build_model()
    model.save(tmp_path)
    assert sparktree.load(tmp_path).predict(ALL_COMBINATIONS).drop_columns("x") == model.predict(
        ALL_COMBINATIONS
    ).drop_columns("x")


@pytest.mark.parametrize(
    ("key", "node_index", "branch", "message"),
    [
        ("missing_branch", 1, 2, "do not form a tree"),
        ("missing_branch", 1, -2, "do not form a tree"),
        ("missing_branch", 3, 1, "do not form a tree"),  # the code of a category that has no child
        ("missing_branch", 5, 0, "do not form a tree"),  # a leaf
        ("missing_branch", 1, 1, "does not match its fingerprint"),
        ("default_branch", 3, 1, "do not form a tree"),
        ("default_branch", 4, 2, "do not form a tree"),
        ("default_branch", 4, 0, "does not match its fingerprint"),
    ],
)
def test_corrupt_branch_is_rejected(key, node_index, branch, message, tmp_path):
    build_tree_model().save(tmp_path)
    document = json.loads((tmp_path / "model.json").read_bytes())
    document["nodes"][key][node_index] = branch
    (tmp_path / "model.json").write_text(json.dumps(document))
    with pytest.raises(sparktree.SparktreeError, match=message):
        sparktree.load(tmp_path)


@pytest.mark.parametrize("resaved", [False, True], ids=["as stored", "saved again"])
def test_model_of_format_4_opens_and_scores(resaved, tmp_path):
    """The tree: income is missing? If not, dti <= 0.4? If not, city = Rome? Missing values take the second branches."""
    model = sparktree.load(ROOT / "tests" / "stored" / "format-4.json")
    if resaved:
        model.save(tmp_path)
        model = sparktree.load(tmp_path)
    rows = pa.table({"income": [30, 30, 30, None], "dti": [0.4, None, 0.5, 0.4], "city": ["Rome", "new", None, "Oslo"]})
    scores = model.predict(rows).to_pydict()
    assert scores["prediction"] == ["good", "good", "bad", "bad"]
    assert scores["rule_id"] == ["ec7c328e039b9faa", "f4da719f1e2e6088", "3e15bdc7dad68211", "5d7e904bd89e4b99"]
    assert [probabilities[0] for probabilities in scores["probability"]] == [
        0.050074601230966395,
        0.20056275508193686,
        0.6993236454973594,
        0.8996649801803913,
    ]
