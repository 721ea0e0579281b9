"""The pyspark.ml example, and the code in docs/mllib.md."""

import re
import runpy
import shutil
import subprocess
import sys

import pandas as pd
import pytest

import sparktree
from tests.support.docs import get_code_blocks
from tests.support.environment import ROOT

EXAMPLE, PAGE = ROOT / "examples" / "mllib_pipeline.py", ROOT / "docs" / "mllib.md"


@pytest.mark.slow
def test_example_runs_with_either_estimator_and_loads_in_new_process(spark, tmp_path, monkeypatch, capsys):
    sparktree_script = EXAMPLE.read_text()
    mllib_script = sparktree_script.replace(
        "from sparktree.ml import C45", "from pyspark.ml.classification import DecisionTree"
    )
    mllib_script = mllib_script.replace("tree = C45Classifier(", "tree = DecisionTreeClassifier(")
    assert sum(a != b for a, b in zip(sparktree_script.splitlines(), mllib_script.splitlines(), strict=True)) == 2
    data, output_directory, outputs = str(ROOT / "examples" / "synthetic-cases.csv"), str(tmp_path / "search"), []
    for text in (mllib_script, sparktree_script):
        (script := tmp_path / "script.py").write_text(text)
        monkeypatch.setattr(sys, "argv", [str(script), data, output_directory])
        variables = runpy.run_path(str(script))
        outputs.append(capsys.readouterr().out)
    assert ("If (feature " in outputs[0], "place = " in outputs[1], "_idx" in outputs[1]) == (True, True, False)
    accuracies = [float(re.search(r"Accuracy: (.*)", stdout)[1]) for stdout in outputs]

    columns = ["sex", "age", "amount", "place", "prior_record", "case_type"]
    train, test = (variables[name].select(columns).toPandas() for name in ("train", "test"))
    expected = sparktree.train(train, "case_type", min_cases=5, max_depth=4)
    assert accuracies[1] == pytest.approx(expected.evaluate(test).accuracy)
    assert accuracies[0] > test["case_type"].value_counts(normalize=True).max()

    code = f"""
from pyspark.ml.tuning import CrossValidatorModel
from sparktree.spark.session import get_session
cases = get_session({{"spark.master": "local[1]"}}).read.csv({data!r}, header=True, inferSchema=True)
search = CrossValidatorModel.load({output_directory!r})
print(search.bestModel.stages[3].tree.fingerprint, search.getEstimator().getStages()[3].getMinInstancesPerNode())
print(search.transform(cases.dropna(subset=["age", "amount"])).where("predicted_type = case_type").count())
"""
    process = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True, cwd=ROOT)
    correct_count = round(expected.evaluate(pd.concat([train, test])).accuracy * (len(train) + len(test)))
    assert process.stdout.split() == [expected.fingerprint, "5", str(correct_count)]


@pytest.mark.slow
def test_docs_examples_print_documented_output(spark, tmp_path, capsys):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    variables = {"spark": spark}
    for block in get_code_blocks(PAGE, "python"):  # Spark's working directory is fixed when it starts
        exec(re.sub(r'"(examples|out)/', rf'"{tmp_path}/\1/', block), variables)
    assert get_code_blocks(PAGE, "text")[0] in capsys.readouterr().out
    assert (variables["best"].getMaxLeaves(), len(pd.read_parquet(tmp_path / "out" / "scores"))) == (8, 2000)
