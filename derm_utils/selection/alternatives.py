"""Evaluations of second choices where a paper is silent. Each has the model `proposed_NAME`, under `paper`."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
from sklearn.base import BaseEstimator

from derm_utils.records.conditions import Deviation
from derm_utils.records.record import Evaluation, Prediction
from derm_utils.selection.search import Optimizer
from derm_utils.selection.study import Study, Trial


def evaluate_alternative(
    name: str,
    study: Study,
    optimizer: Optimizer,
    classifier: BaseEstimator,
    *,
    trials: Sequence[Trial] | None = None,
    sees_test_rows: bool = False,
) -> Evaluation:
    """Cross-validate `classifier` after `optimizer` as `proposed_NAME`, and on all features as `control_NAME`.

    `trials` are `paper` trials of `study` whose features are reused; by default they are made. `sees_test_rows` is as
    for `Study.run_searches`.
    """
    trials = trials or study.make_trials("paper")
    trials = study.run_searches(trials, {"proposed": optimizer}, sees_test_rows=sees_test_rows)
    models = {f"proposed_{name}": ("proposed", classifier), f"control_{name}": ("all_features", classifier)}
    return study.evaluate_models(trials, models)


def select_best_model(name: str, evaluation: Evaluation, models: Iterable[str]) -> Evaluation:
    """The one of `models` with the highest test accuracy in `evaluation`, as `proposed_NAME`. It is optimistic."""
    predictions = [evaluation.models[model] for model in models]
    best = max(predictions, key=lambda prediction: np.mean(prediction.predicted == evaluation.label))
    return replace(evaluation, models={f"proposed_{name}": best})


def select_best_fold(name: str, evaluation: Evaluation, model: str) -> Evaluation:
    """The test fold of `evaluation` on which `model` is most accurate, as `proposed_NAME`. It is optimistic."""
    prediction = evaluation.models[model]
    is_correct = prediction.predicted == evaluation.label
    best_fold = max(np.unique(evaluation.fold), key=lambda fold: is_correct[evaluation.fold == fold].mean())
    rows = evaluation.fold == best_fold
    return replace(
        evaluation,
        label=evaluation.label[rows],
        group=np.unique(evaluation.group[rows], return_inverse=True)[1],
        fold=np.zeros(rows.sum(), np.int64),
        models={f"proposed_{name}": Prediction(prediction.score[rows], prediction.predicted[rows])},
    )


def convert_to_binary(name: str, evaluation: Evaluation, model: str, classes: Sequence[str]) -> Evaluation:
    """Score `model` of a multiclass `evaluation` as `proposed_NAME`, for `classes[1]` against the rest."""
    positive = evaluation.classes.index(classes[1])
    prediction = evaluation.models[model]
    binary_prediction = Prediction(prediction.score[:, positive], (prediction.predicted == positive).astype(np.int64))
    return replace(
        evaluation,
        task="binary",
        classes=list(classes),
        label=(evaluation.label == positive).astype(np.int64),
        models={f"proposed_{name}": binary_prediction},
    )


def drop_missing_alternatives(deviations: Iterable[Deviation], evaluations: Iterable[Evaluation]) -> list[Deviation]:
    """`deviations`, without any `alternative` whose model is in none of `evaluations`."""
    models = {model for evaluation in evaluations for model in evaluation.models}
    return [
        item if f"proposed_{item.alternative}" in models else replace(item, alternative=None) for item in deviations
    ]
