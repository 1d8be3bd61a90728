"""Cross-validations in which some models are tested on the first folds only."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np

from derm_utils.data.dataset import Dataset
from derm_utils.records.evaluation import compute_metrics, pool_folds
from derm_utils.records.record import Evaluation, Record


def pool_partial_folds(
    dataset: Dataset, protocol: str, tests: Sequence[np.ndarray], scores: Sequence[Mapping[str, np.ndarray]]
) -> list[Evaluation]:
    """Like `pool_folds(dataset, protocol, tests, scores)`, but the last folds of `scores` may lack some models.

    Returns an evaluation for each number of folds that a model has, starting with the largest.
    """
    fold_counts = Counter(name for fold in scores for name in fold)
    evaluations = []
    for fold_count in sorted(set(fold_counts.values()), reverse=True):
        names = [name for name, count in fold_counts.items() if count == fold_count]
        fold_scores = [{name: fold[name] for name in names} for fold in scores[:fold_count]]
        evaluations.append(pool_folds(dataset, protocol, tests[:fold_count], fold_scores))
    return evaluations


def select_shared_folds(record: Record, protocol: str, models: Collection[str], metrics: Sequence[str]) -> Record:
    """A record in which `models` share one evaluation under `protocol`: the folds of `record` that tested them all.

    The models must come from one call of `pool_partial_folds`. The result has at least their `metrics`.
    """
    evaluations = {model: record.evaluation(protocol, model=model) for model in models}
    shared = min(evaluations.values(), key=lambda evaluation: len(evaluation.label))
    if shared.models.keys() >= set(models):
        return record
    rows = slice(len(shared.label))
    predictions = {model: evaluation.models[model] for model, evaluation in evaluations.items()}
    predictions = {
        model: replace(prediction, score=prediction.score[rows], predicted=prediction.predicted[rows])
        for model, prediction in predictions.items()
    }
    shared = replace(shared, models=predictions)
    return replace(record, evaluations=[shared], metrics=compute_metrics([shared], seed=0, metrics=metrics))
