"""Evaluations of a model that predicts both a dataset's binary label and its diagnosis."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from derm_utils.data.dataset import Dataset
from derm_utils.records.evaluation import build_evaluation
from derm_utils.records.record import Evaluation, Prediction


def convert_to_multiclass(evaluation: Evaluation, dataset: Dataset, indices: np.ndarray) -> Evaluation:
    """A copy of `evaluation`, of the images `indices` [n] of `dataset`, whose classes are the sorted diagnoses."""
    labels, classes = pd.factorize(dataset.cases["diagnosis"], sort=True)
    return replace(evaluation, task="multiclass", classes=list(classes), label=labels[indices])


def pool_task_predictions(
    dataset: Dataset, model: str, test_sets: Sequence[np.ndarray], results: Sequence[Mapping[str, Prediction | None]]
) -> list[Evaluation]:
    """The strict cross-validated evaluations of `model` on `dataset`: one for each task that every fold predicts.

    `results[k]` maps "binary" and "multiclass" to fold k's prediction for the images `test_sets[k]`, or to None. Each
    fold keeps the classes that it predicted with its own threshold.
    """
    indices = np.concatenate(test_sets)
    folds = np.repeat(np.arange(len(test_sets)), [len(test_set) for test_set in test_sets])
    evaluations = []
    for task in ("binary", "multiclass"):
        parts = [prediction for result in results if (prediction := result[task])]
        if len(parts) == len(results):
            scores = np.concatenate([part.score for part in parts])
            pooled = Prediction(scores, np.concatenate([part.predicted for part in parts]))
            evaluation = build_evaluation(dataset, indices, "strict", {model: pooled}, folds)
            evaluations.append(evaluation if task == "binary" else convert_to_multiclass(evaluation, dataset, indices))
    return evaluations
