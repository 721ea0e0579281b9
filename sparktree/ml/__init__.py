"""The pyspark.ml stages. `C45Classifier` is a drop-in replacement for MLlib's `DecisionTreeClassifier`."""

from sparktree.ml.classifier import C45Classifier
from sparktree.ml.model import C45ClassificationModel

__all__ = ["C45ClassificationModel", "C45Classifier"]
