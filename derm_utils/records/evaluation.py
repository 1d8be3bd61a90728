"""Build evaluations from a chapter's predictions, and compute their metrics."""

import hashlib
from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np
import pandas as pd

from derm_utils.data.dataset import Dataset
from derm_utils.data.splits import get_bootstrap_groups
from derm_utils.records.record import METRIC_COLUMNS, Evaluation, Prediction
from derm_utils.stats.bootstrap import metric_intervals
from derm_utils.stats.metrics import all_metrics


def apply_threshold(score: np.ndarray, threshold: float) -> Prediction:
    """Predict the positive class where `score` [n] is at least `threshold`."""
    return Prediction(score.astype(np.float32), (score >= threshold).astype(np.int64), float(threshold))


def get_seed_name(model: str, index: int) -> str:
    """The name in a record of `model` trained with its seed number `index`: `proposed`, `proposed_seed1`, and so on."""
    return f"{model}_seed{index}" if index else model


def build_evaluation(
    dataset: Dataset, rows: np.ndarray, protocol: str, models: dict[str, Prediction], fold: np.ndarray | None = None
) -> Evaluation:
    """Combine the predictions `models` for the `rows` [n] of `dataset` with their labels and anonymous group ids.

    `protocol` determines the bootstrap groups. `fold` [n] is each row's test fold in a cross-validation.
    """
    group = pd.factorize(get_bootstrap_groups(dataset, rows, protocol))[0]
    fold = np.zeros(len(rows), np.int64) if fold is None else fold
    image_ids = "\n".join(dataset.cases["image"].iloc[rows])
    return Evaluation(
        dataset=dataset.name,
        task=dataset.task,
        protocol=protocol,
        classes=list(dataset.classes),
        label=dataset.labels[rows],
        group=group,
        fold=fold,
        models=models,
        case_hash=hashlib.sha256(image_ids.encode("utf-8", "backslashreplace")).hexdigest()[:32],
    )


def pool_folds(
    dataset: Dataset, protocol: str, tests: Sequence[np.ndarray], scores: Sequence[Mapping[str, np.ndarray]]
) -> Evaluation:
    """Concatenate the folds of a cross-validation of `dataset` under `protocol`, with a threshold of 0.5.

    `tests[k]` holds the test rows of fold k, and `scores[k]` maps each model to its scores for those rows.
    """
    models = {name: apply_threshold(np.concatenate([fold[name] for fold in scores]), 0.5) for name in scores[0]}
    fold = np.repeat(np.arange(len(tests)), [len(rows) for rows in tests])
    return build_evaluation(dataset, np.concatenate(tests), protocol, models, fold)


def compute_fold_metrics(evaluation: Evaluation) -> pd.DataFrame:
    """A table with a row for each model and fold of `evaluation`, and a column for each metric."""
    fold_masks = {int(fold): evaluation.fold == fold for fold in np.unique(evaluation.fold)}
    return pd.DataFrame(
        {"model": model, "fold": fold}
        | all_metrics(evaluation.label[mask], prediction.score[mask], prediction.predicted[mask])
        for model, prediction in evaluation.models.items()
        for fold, mask in fold_masks.items()
    )


def _compute_intervals(evaluation: Evaluation, model: str, seed: int, metrics: Sequence[str] | None) -> pd.DataFrame:
    prediction = evaluation.models[model]
    compute_intervals = partial(
        metric_intervals, evaluation.label, predicted=prediction.predicted, group=evaluation.group, seed=seed
    )
    table = compute_intervals(prediction.score, metrics=metrics)
    ranking_score = evaluation.get_ranking_score(model)
    if "auc" in table.index and ranking_score is not prediction.score:
        table.loc["auc"] = compute_intervals(ranking_score, metrics=["auc"]).loc["auc"]
    return table


def compute_metrics(evaluations: Sequence[Evaluation], seed: int, metrics: Sequence[str] | None = None) -> pd.DataFrame:
    """The `metrics` (default: all) of every model in `evaluations`, each with its 95% bootstrap interval."""
    tables = [
        _compute_intervals(evaluation, model, seed, metrics)
        .reset_index(names="metric")
        .assign(dataset=evaluation.dataset, task=evaluation.task, protocol=evaluation.protocol, model=model)
        for evaluation in evaluations
        for model in evaluation.models
    ]
    return pd.concat(tables, ignore_index=True)[METRIC_COLUMNS] if tables else pd.DataFrame(columns=METRIC_COLUMNS)
