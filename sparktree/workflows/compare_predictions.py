"""Reads a user's table for two models, and compares their predictions on it. Runs on the driver."""

import logging

from sparktree.column_names import ColumnResolver
from sparktree.errors import DataError
from sparktree.evaluation.comparison import ModelInput
from sparktree.evaluation.prediction_changes import PredictionChanges, SwapSetSpec, compare_predictions
from sparktree.inference.predictor import Predictor
from sparktree.model.classifier import Classifier, get_positive_index
from sparktree.model.schema import Column
from sparktree.model.types import Value
from sparktree.readers.source import DataSource, build_prediction_hints
from sparktree.workflows.load_dataset import encode_model_columns, open_source_table
from sparktree.workflows.model_artifact import ModelArtifact

log = logging.getLogger(__name__)


def compare_on_source(before: ModelArtifact, after: ModelArtifact, source: DataSource) -> PredictionChanges:
    """Return how the predictions of `before` and `after` differ on `source`, which may lack the label and weight."""
    models = before.classifier, after.classifier
    if positive_class := _select_positive_class(*models):
        weight_name = after.options.get("weight") or before.options.get("weight")
        weight = Column(weight_name, "float64") if weight_name else None
        try:
            return _compare_table(models, source, *positive_class, weight)
        except DataError as error:
            # This raises again unless the label or the weight was the cause.
            changes = _compare_table(models, source, positive_class[0])
            log.warning("The swap set has row counts only. %s", error)
            return changes
    return _compare_table(models, source, None)


def _compare_table(
    models: tuple[Classifier, Classifier],
    source: DataSource,
    positive: Value | None,
    label: Column | None = None,
    weight: Column | None = None,
) -> PredictionChanges:
    """Compare `models` on `source` in one pass, reading those of `label` and `weight` that it has."""
    old_predictor, new_predictor = map(Predictor, models)
    # A pass needs a column to count rows by, even if neither model tests any.
    fallback_column = (*models[1].schema.attributes, models[1].schema.label)[0]
    columns = [*old_predictor.input_columns, *new_predictor.input_columns] or [fallback_column]
    hints = build_prediction_hints(
        [*filter(None, (label, weight)), *columns], old_predictor.parse_hints | new_predictor.parse_hints
    )
    with open_source_table(source, hints, should_cache=False) as table:
        spec, resolver = SwapSetSpec(positive), ColumnResolver(field.name for field in table.fields)
        if label and resolver.find_matches(label.transform.source):
            spec = spec._replace(label=(len(columns), label))
            columns.append(label)
        if weight and resolver.find_matches(weight.name):
            spec = spec._replace(weight_index=len(columns))
            columns.append(weight)
        old_input, new_input = (
            ModelInput(predictor, {column.name: index for index, column in enumerate(predictor.input_columns, start)})
            for predictor, start in ((old_predictor, 0), (new_predictor, len(old_predictor.input_columns)))
        )
        return compare_predictions(encode_model_columns(table, columns, {}), old_input, new_input, spec)


def _select_positive_class(before: Classifier, after: Classifier) -> tuple[Value, Column] | None:
    """Return the one class that counts as a flag for both models, and its label, or None if neither has one.

    A class that the option `positive` names precedes the rarer of two classes, and then `after` precedes `before`.
    """
    candidates = [
        (model.schema.classes[index], model.schema.label)
        for model in sorted((after, before), key=lambda model: model.decision_policy.positive_index is None)
        if (index := get_positive_index(model)) is not None
    ]
    if not candidates:
        return None
    positive = candidates[0][0]
    if not all(positive in model.schema.classes for model in (before, after)):
        log.warning("Only one of the models has the class %r, so the other flags no row.", positive)
    elif positive != candidates[-1][0]:
        log.warning("The models' positive classes differ. The swap set uses %r, not %r.", positive, candidates[-1][0])
    return candidates[0]
