"""Adapt a bundle's probabilities and threshold to labelled images from another clinic."""

import json
import zipfile
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from derm_utils.bundle.combiner import serialize_estimators
from derm_utils.bundle.model import Bundle
from derm_utils.core.errors import DermError
from derm_utils.core.files import write_atomically
from derm_utils.data.dataset import Dataset
from derm_utils.data.splits import assign_folds
from derm_utils.stats.bootstrap import metric_intervals
from derm_utils.stats.calibration import MIN_GROUPS_PER_CLASS
from derm_utils.stats.cases import count_groups_per_class
from derm_utils.stats.recalibration import RECALIBRATION_METRICS, count_required_positives, fit_recalibration

_CHUNK_SIZE = 512  # images in memory at a time
_FOLD_COUNT = 10


@dataclass(frozen=True)
class RecalibrationResult:
    """The recalibrated `bundle`, and its `metrics` on the local images, with the columns stage and metric.

    The stages are "before" and "after", and each metric has a value, ci_low and ci_high. The values after
    recalibration are cross-validated, so no image is judged by a fit that saw its group.
    """

    bundle: Bundle
    metrics: pd.DataFrame


def _validate_dataset(bundle: Bundle, dataset: Dataset) -> None:
    if not bundle.is_binary:
        raise DermError(f"Recalibration needs a bundle with two classes, and this one has {len(bundle.classes)}.")
    if dataset.name == bundle.metadata.get("dataset"):
        raise DermError(
            f"The bundle was trained on a dataset named {dataset.name!r}, whose images would miscalibrate it. "
            "Use other images. If these are other images, rename their directory."
        )
    negative_class, positive_class = (name.casefold() for name in bundle.classes)
    if dataset.classes[1].casefold() == negative_class or dataset.classes[0].casefold() == positive_class:
        raise DermError(
            f"The dataset's classes {list(dataset.classes)} are the reverse of the bundle's {bundle.classes}. "
            "Name the positive class with --positive."
        )


def _validate_group_counts(counts: np.ndarray, dataset: Dataset, sensitivity: float, confidence: float | None) -> None:
    # On average, the lowest of m positive scores reaches a sensitivity of m / (m + 1).
    required_counts = [MIN_GROUPS_PER_CLASS, max(MIN_GROUPS_PER_CLASS, round(sensitivity / (1 - sensitivity)))]
    if confidence is not None:
        required_counts[1] = max(required_counts[1], count_required_positives(sensitivity, confidence))
    for name, count, required_count in zip(dataset.classes, counts, required_counts, strict=True):
        if count < required_count:
            raise DermError(
                f"Recalibration with sensitivity={sensitivity} and confidence={confidence} needs {required_count} "
                f"independent groups (patients, lesions or duplicates) of class {name!r} outside any test split. "
                f"{dataset.name} has {count}."
            )


def _cross_validate(
    scores: np.ndarray, dataset: Dataset, indices: np.ndarray, sensitivity: float, confidence: float | None
) -> tuple[np.ndarray, np.ndarray]:
    """Return the out-of-fold probabilities and predicted classes of the images `indices`."""
    labels = dataset.labels[indices]
    groups = dataset.groups[indices]
    folds = assign_folds(dataset, indices, "strict", _FOLD_COUNT, seed=0)
    probabilities = np.empty(len(indices))
    predicted = np.empty(len(indices), np.int64)
    for fold in range(_FOLD_COUNT):
        is_fitted = folds != fold
        fold_confidence = confidence
        if confidence is not None:
            # A fold can have too few positives for `confidence`. It then uses its lowest one.
            positive_count = count_groups_per_class(labels[is_fitted], groups[is_fitted])[1]
            fold_confidence = min(confidence, 1 - sensitivity ** (positive_count - 0.5))
        fit = fit_recalibration(scores[is_fitted], labels[is_fitted], groups[is_fitted], sensitivity, fold_confidence)
        probabilities[~is_fitted] = fit.predict_probabilities(scores[~is_fitted])
        predicted[~is_fitted] = probabilities[~is_fitted] >= fit.threshold
    return probabilities, predicted


def recalibrate_bundle(
    bundle: Bundle, dataset: Dataset, sensitivity: float = 0.95, confidence: float | None = None
) -> RecalibrationResult:
    """Refit the calibration and threshold of `bundle` on the binary `dataset`, whose pixels have its `image_size`.

    `sensitivity` and `confidence` are as for `fit_recalibration`. The networks, and so the ranking, do not change. No
    group of a test split is used. Raises DermError if `dataset` is too small, or if `bundle` ranks it no better than
    chance.
    """
    assert dataset.pixels is not None
    if not 0 < sensitivity < 1:
        raise DermError(f"sensitivity={sensitivity} must be above 0 and below 1.")
    _validate_dataset(bundle, dataset)
    indices = np.flatnonzero(~np.isin(dataset.groups, dataset.groups[dataset.cases["split"] == "test"]))
    labels = dataset.labels[indices]
    groups = dataset.groups[indices]
    group_counts = count_groups_per_class(labels, groups)
    _validate_group_counts(group_counts, dataset, sensitivity, confidence)

    chunks = np.split(indices, range(_CHUNK_SIZE, len(indices), _CHUNK_SIZE))
    scores = np.concatenate([bundle.probabilities(dataset.pixels[chunk]) for chunk in chunks])
    before = metric_intervals(
        labels, scores, scores >= bundle.threshold, groups, metrics=["auc", *RECALIBRATION_METRICS]
    )
    if (auc := before["value"]["auc"]) <= 0.5:
        raise DermError(
            f"The bundle's AUC for class {dataset.classes[1]!r} of {dataset.name} is {auc:.3f}, no better than chance, "
            "and recalibration cannot change a ranking. Check the positive class, or train another model."
        )
    probabilities, predicted = _cross_validate(scores, dataset, indices, sensitivity, confidence)
    after = metric_intervals(labels, probabilities, predicted, groups, metrics=RECALIBRATION_METRICS)

    recalibration = fit_recalibration(scores, labels, groups, sensitivity, confidence)
    description = {
        "dataset": dataset.name,
        "images": len(indices),
        "negative_groups": int(group_counts[0]),
        "positive_groups": int(group_counts[1]),
        "sensitivity": sensitivity,
        "confidence": confidence,
    }
    recalibrated = replace(
        bundle,
        steps=[*bundle.steps, *serialize_estimators(recalibration.calibrator)],
        threshold=recalibration.threshold,
        metadata=bundle.metadata | {"recalibration": description},
    )
    metrics = pd.concat({"before": before, "after": pd.concat([before.loc[["auc"]], after])}, names=["stage"])
    return RecalibrationResult(recalibrated, metrics.reset_index())


def save_recalibrated_bundle(bundle: Bundle, original_path: Path, path: Path) -> None:
    """Copy the bundle file `original_path` to `path`, with the steps, threshold and metadata of `bundle`.

    The weights are copied as they are stored. `save_bundle` would fetch a frozen trunk's pretrained weights again.
    """
    changes = {"steps": bundle.steps, "threshold": bundle.threshold, "about": bundle.metadata}
    with (
        zipfile.ZipFile(original_path) as original,
        write_atomically(path) as temporary,
        zipfile.ZipFile(temporary, "w") as archive,
    ):
        for entry in original.infolist():
            content = original.read(entry)
            is_manifest = entry.filename == "manifest.json"
            archive.writestr(entry, json.dumps(json.loads(content) | changes) if is_manifest else content)
