"""An ordinary MLlib script: index, assemble, cross-validate, evaluate, save and load.

It also runs with pyspark.ml.classification.DecisionTreeClassifier instead of C45Classifier.

    spark-submit examples/mllib_pipeline.py examples/synthetic-cases.csv out/pipeline
"""

import sys

from pyspark.ml import Pipeline
from pyspark.ml.evaluation import MulticlassClassificationEvaluator
from pyspark.ml.feature import IndexToString, StringIndexer, VectorAssembler
from pyspark.ml.tuning import CrossValidator, CrossValidatorModel, ParamGridBuilder
from pyspark.sql import SparkSession

from sparktree.ml import C45Classifier

data_path, output_directory = sys.argv[1:]
spark = SparkSession.builder.getOrCreate()
cases = spark.read.csv(data_path, header=True, inferSchema=True).dropna(subset=["age", "amount"])
train, test = cases.randomSplit([0.8, 0.2], seed=1)

text_columns = ["sex", "place", "prior_record"]
indexed_columns = [f"{name}_idx" for name in text_columns]
label_indexer = StringIndexer(inputCol="case_type", outputCol="label").fit(cases)
indexer = StringIndexer(inputCols=text_columns, outputCols=indexed_columns, handleInvalid="keep")
assembler = VectorAssembler(inputCols=["age", "amount", *indexed_columns], outputCol="features")
tree = C45Classifier(labelCol="label", featuresCol="features", minInstancesPerNode=5, seed=1)
label_decoder = IndexToString(inputCol="prediction", outputCol="predicted_type", labels=label_indexer.labels)
pipeline = Pipeline(stages=[label_indexer, indexer, assembler, tree, label_decoder])

evaluator = MulticlassClassificationEvaluator(metricName="accuracy")
grid = ParamGridBuilder().addGrid(tree.maxDepth, [1, 4]).addGrid(tree.maxBins, [64]).build()
cross_validator = CrossValidator(
    estimator=pipeline, estimatorParamMaps=grid, evaluator=evaluator, numFolds=2, parallelism=2, seed=1
)
cross_validator.fit(train).write().overwrite().save(output_directory)

best_pipeline = CrossValidatorModel.load(output_directory).bestModel
predictions = best_pipeline.transform(test)
predictions.select("case_type", "predicted_type", "probability").show(3)
print(best_pipeline.stages[3].toDebugString)
print("Importances:", best_pipeline.stages[3].featureImportances)
print("Accuracy:", evaluator.evaluate(predictions))
