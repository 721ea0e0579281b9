"""The released public names, parameters, options and commands. Add to these lists; never rename or remove an entry."""

import inspect
import re

import pandas as pd
import pytest

import sparktree
from sparktree.cli.main import main

# Each signature lists the leading parameters in order. "**" stands for keyword options under any parameter name.
FUNCTION_SIGNATURES = {
    "train": "data label **",
    "tune": "data label **",
    "profile": "data label **",
    "refit": "rules data **",
    "load": "path",
    "retrain": "data label store **",
    "history": "store",
    "rollback": "store to **",
    "sync": "store **",
    "clean": "store keep_versions",
    "diff": "before after data **",
}
MODEL_SIGNATURES = {
    "predict": "data explain **",
    "evaluate": "data by period **",
    "explain": "data node **",
    "unseen": "data **",
    "prepare": "data **",
    "export": "format **",
    "text": "max_lines",
    "save": "path overwrite",
    "importance": "",
    "recipe_text": "",
    "rules": "",
    "rules_text": "",
    "to_dict": "",
}
ERROR_NAMES = ["SparktreeError", "OptionError", "DataError", "StoreError", "SparkError"]

# Keyed by the expression that gives the object, because the classes of results are not public.
RESULT_ATTRIBUTES = {
    "model": """
        label classes options is_rule_set n_leaves n_nodes depth version fingerprint left_out removed_rows metrics
        positive tuning _repr_html_""",
    "model.metrics": """
        n_rows weight classes confusion accuracy accuracy_interval baseline kappa log_loss cost roc_auc pr_auc
        ks gini positive per_class rules curves periods by by_column measured_on to_dict positive_rate flag_rate
        precision recall capture cutoffs""",
    "model.evaluate()": "rule_table report save",
    "model.metrics.curves[class]": "flagged recall false_alarms",
    "model.metrics.periods": "column unit starts actual predicted first_date last_date partial expected moved rules",
    "model.tuning": "rows verdict",
    "model.explain()": "rows",
    "retrain()": "status version current run_id rerun reasons fingerprint figures to_dict",
    "diff()": "to_dict metrics importance drift flipped",
}
ML_MODEL_ATTRIBUTES = """
    rules toDebugString featureImportances featureNames depth numNodes numClasses numFeatures labels transform save
    load write read"""
ML_CLASSIFIER_ATTRIBUTES = "fit fitMultiple setParams save load write read"
ML_PARAMS = """
    featuresCol labelCol weightCol predictionCol probabilityCol rawPredictionCol ruleIdCol thresholds
    minInstancesPerNode minInfoGain impurity maxBins pruneTree cacheNodeIds checkpointInterval maxMemoryInMB
    minWeightFractionPerNode leafCol"""

TRAINING_OPTIONS = """
    label algorithm w weight classes categories drop keep fill prepare min_cases max_depth max_leaves rule_set
    max_rules group_values min_gain objective class_weight costs prune confidence raising_rows threshold_by
    threshold_at compat holdout folds split_by split_at validation period row_key seed subtree_rows positive
    weight_type"""
PREPARE_OPTIONS = """
    min max allowed source part zone fill fill_value edges bands by labels codes map hierarchy level rare other"""
READ_OPTIONS = """
    format read_options query where scratch encoding separator quote escape header_row data_row footer_rows decimal
    date_order first_year missing types"""
RETRAINING_OPTIONS = """
    run_id date_column as_of window test_window min_rows min_test_rows floor max_drop max_row_drop max_where_row_drop
    max_missing_rise max_mode_rise max_scale_factor max_shift max_skill_drop max_label_information allow_new_columns
    max_future_days error_limit"""
COMMON_OPTIONS = "config json quiet verbose help"
COMMAND_OPTIONS = {
    "train": f"{TRAINING_OPTIONS} {READ_OPTIONS} master spark out overwrite",
    "tune": f"{TRAINING_OPTIONS} {READ_OPTIONS} master spark out overwrite grid error_limit",
    "profile": f"{TRAINING_OPTIONS} {READ_OPTIONS} master spark write_config",
    "retrain": f"{TRAINING_OPTIONS} {READ_OPTIONS} {RETRAINING_OPTIONS} master spark store result lake lake_table",
    "refit": f"{READ_OPTIONS} master spark out overwrite positive weight weight_type holdout folds split_by split_at",
    "predict": f"{READ_OPTIONS} master spark out overwrite explain",
    "evaluate": f"{READ_OPTIONS} master spark out overwrite by period",
    "explain": f"{READ_OPTIONS} master spark node",
    "diff": f"{READ_OPTIONS} master spark data all",
    "show": "all rules recipe importance",
    "export": "format dialect table language out overwrite",
    "history": "",
    "rollback": "master spark lake lake_table",
    "sync": "master spark lake lake_table",
    "clean": "keep_versions",
    "pack": "out overwrite",
}
# The job file keys of positional arguments.
COMMAND_ARGUMENTS = {
    "train": "data",
    "refit": "rules data",
    "predict": "model data",
    "diff": "before after",
    "history": "store",
    "rollback": "store to",
}


def find_missing_attributes(instance, names):
    return [name for name in names.split() if not hasattr(instance, name)]


def assert_signature(function, signature):
    parameters = inspect.signature(function).parameters.values()
    names = ["**" if parameter.kind is parameter.VAR_KEYWORD else parameter.name for parameter in parameters]
    expected = signature.removesuffix("**").split()
    assert names[: len(expected)] == expected
    assert "**" in names or "**" not in signature


@pytest.fixture(scope="module", name="results")
def create_results(tmp_path_factory):
    """Return one object for each key of RESULT_ATTRIBUTES."""
    rows = pd.DataFrame({"day": pd.date_range("2024-01-01", periods=120), "amount": [1.5, 7.5] * 60})
    rows["label"] = rows["amount"] > 5
    store = tmp_path_factory.mktemp("public") / "store"
    model = sparktree.tune(rows, "label", grid={"w": [0]}, split_by="day", split_at="2024-04-01")
    return {
        "model": model,
        "model.metrics": model.metrics,
        "model.metrics.curves[class]": next(iter(model.metrics.curves.values())),
        "model.metrics.periods": model.metrics.periods,
        "model.evaluate()": model.evaluate(rows),
        "model.tuning": model.tuning,
        "model.explain()": model.explain(rows),
        "retrain()": sparktree.retrain(rows, "label", store, date_column="day", as_of="2024-04-30"),
        "diff()": sparktree.diff(store, store),
    }


def test_package_exports_public_names():
    assert {*FUNCTION_SIGNATURES, *ERROR_NAMES, "Model"} <= set(sparktree.__all__)
    assert all(issubclass(getattr(sparktree, name), sparktree.SparktreeError) for name in ERROR_NAMES)
    assert sparktree.__version__


@pytest.mark.parametrize("name", FUNCTION_SIGNATURES)
def test_function_keeps_parameter_names(name):
    assert_signature(getattr(sparktree, name), FUNCTION_SIGNATURES[name])


@pytest.mark.parametrize("name", MODEL_SIGNATURES)
def test_model_method_keeps_parameter_names(name):
    assert_signature(getattr(sparktree.Model, name), f"self {MODEL_SIGNATURES[name]}")


@pytest.mark.parametrize("expression", RESULT_ATTRIBUTES)
def test_result_keeps_attributes(results, expression):
    assert find_missing_attributes(results[expression], RESULT_ATTRIBUTES[expression]) == []


def test_ml_stages_keep_attributes_and_params():
    from sparktree.ml import C45ClassificationModel, C45Classifier

    assert find_missing_attributes(C45ClassificationModel, ML_MODEL_ATTRIBUTES) == []
    assert find_missing_attributes(C45Classifier, ML_CLASSIFIER_ATTRIBUTES) == []
    options = [name for name in TRAINING_OPTIONS.split() if name not in ("label", "weight")]
    params = [re.sub(r"_(.)", lambda match: match[1].upper(), name) for name in options] + ML_PARAMS.split()
    classifier = C45Classifier()
    for name in params:
        suffix = name[0].upper() + name[1:]
        assert find_missing_attributes(classifier, f"{name} get{suffix} set{suffix}") == []


@pytest.mark.parametrize("command", COMMAND_OPTIONS)
def test_command_keeps_flags(command, capsys):
    assert main([command, "--help"]) == 0
    flags = set(re.findall(r"--([a-z][a-z-]*)", capsys.readouterr().out))
    expected = f"{COMMAND_OPTIONS[command]} {COMMON_OPTIONS}".replace("_", "-").split()
    assert [flag for flag in expected if flag not in flags] == []


@pytest.mark.parametrize("command", COMMAND_ARGUMENTS)
def test_job_file_keeps_argument_keys(command, tmp_path, capsys):
    def get_error(key):
        """Return the error for a job file that gives `key` an invalid value, with the key itself masked."""
        (tmp_path / "job.toml").write_text(f"{key} = {{ invalid = 1 }}")
        assert main([command, "--config", str(tmp_path / "job.toml")]) != 0
        return capsys.readouterr().err.replace(f"'{key}'", "KEY")

    unknown_key_prefix = get_error("zzzz").partition("KEY")[0] + "KEY"
    assert get_error("qqqq").startswith(unknown_key_prefix)
    for key in COMMAND_ARGUMENTS[command].split():
        assert not get_error(key).startswith(unknown_key_prefix), key


def test_prepare_keeps_option_names():
    def get_error(key):
        """Return the error for an invalid value of the step `key`, with the key itself masked."""
        with pytest.raises(sparktree.OptionError) as error:
            sparktree.train(pd.DataFrame({"x": [1], "y": [1]}), "y", prepare={"x": {key: object()}})
        return re.sub(rf"\b{key}'", "KEY'", str(error.value))

    unknown_key_prefix = get_error("zzzz").partition("KEY")[0] + "KEY"
    assert get_error("qqqq").startswith(unknown_key_prefix)
    assert [key for key in PREPARE_OPTIONS.split() if get_error(key).startswith(unknown_key_prefix)] == []
