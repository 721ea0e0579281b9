"""The parts of the pyspark.ml stages that need no JVM: stored keys and the Params' docs."""

import json

import pytest

from sparktree.ml import C45Classifier
from sparktree.ml.feature_decoder import EncodedFeature, VectorSpec
from sparktree.ml.features import InputEncoding

# The "inputs" document of a saved model, in the released format.
STORED_INPUTS = (
    '{"vector": {"size": 2, "digest": "0123456789abcdef"}, "slots": [{"name": "city", "place": 0, "values": '
    '["a", "b", "c"], "n_hot": 2, "type": "string", "from_source": true}], "labels": ["no", "yes"]}'
)
INPUTS = InputEncoding(
    VectorSpec(2, "0123456789abcdef"), [EncodedFeature("city", 0, ["a", "b", "c"], 2, "string", True)], ["no", "yes"]
)


def test_released_inputs_are_read():
    assert InputEncoding.from_dict(json.loads(STORED_INPUTS)) == INPUTS


def test_inputs_are_written_with_released_keys():
    assert json.dumps(INPUTS.to_dict()) == STORED_INPUTS


def test_unknown_stored_key_is_rejected():
    with pytest.raises(KeyError, match="scale"):
        InputEncoding.from_dict(json.loads(STORED_INPUTS.replace('"n_hot"', '"scale": 2, "n_hot"')))


def test_every_param_doc_states_its_default():
    assert [param.name for param in C45Classifier().params if " Default: " not in param.doc] == []


def test_param_doc_names_other_params_in_camel_case():
    assert C45Classifier().ruleSet.doc.endswith("Default: false, or true if maxRules is set.")
