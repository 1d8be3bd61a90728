"""Training, validation and test indices under the two protocols."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from sklearn.model_selection import StratifiedGroupKFold, StratifiedKFold

from derm_utils.core.errors import DermError
from derm_utils.data.dataset import Dataset
from derm_utils.stats.cases import count_groups_per_class

Protocol = Literal["paper", "strict"]
PROTOCOLS: tuple[Protocol, ...] = ("paper", "strict")
_HOLDOUT_FOLDS = 5  # the held-out indices are one of this many folds


@dataclass(frozen=True)
class Split:
    """Disjoint arrays of indices into a dataset."""

    train: np.ndarray
    validation: np.ndarray
    test: np.ndarray
    dropped: np.ndarray  # excluded because their group also has held-out images


def assign_folds(dataset: Dataset, rows: np.ndarray, protocol: Protocol, folds: int, seed: int) -> np.ndarray:
    """Return a fold index in [0, `folds`) for each of the indices `rows` into `dataset`, stratified by class.

    If `protocol` is "strict", each group is in one fold. `seed` determines the shuffle.
    """
    labels = dataset.labels[rows]
    units = dataset.groups[rows] if protocol == "strict" else rows
    for label, name in enumerate(dataset.classes):
        unit_count = len(np.unique(units[labels == label]))
        if unit_count < folds:
            examples = ", ".join(dataset.cases["image"].to_numpy()[rows[labels == label]][:5]) or "no image"
            unit_name = "independent groups (patients, lesions or duplicates)" if protocol == "strict" else "images"
            raise DermError(
                f"Too few groups for {folds} folds: class {name!r} has {unit_count} {unit_name} among the images "
                f"to be split ({examples}). Add images of that class, or use fewer folds."
            )
    if protocol == "strict":
        partitions = StratifiedGroupKFold(folds, shuffle=True, random_state=seed).split(rows, labels, units)
    else:
        partitions = StratifiedKFold(folds, shuffle=True, random_state=seed).split(rows, labels)
    fold_indices = np.empty(len(rows), dtype=np.int64)
    for fold_index, (_, held_out) in enumerate(partitions):
        fold_indices[held_out] = fold_index
    return fold_indices


def split_dataset(dataset: Dataset, protocol: Protocol, seed: int) -> Split:
    """Split `dataset` by its official test and validation splits. A missing one is a stratified fifth, by `seed`.

    If `protocol` is "strict", an image whose group is in a held-out split is dropped, so the official test split is
    unchanged. A class with under five groups makes the held-out fraction larger, so that it has one of them.
    """
    official_splits = dataset.cases["split"].to_numpy()
    remaining = np.arange(len(official_splits))
    units = dataset.groups if protocol == "strict" else np.arange(len(official_splits))
    held_out = {}
    for split_name, min_fold_count in {"test": 3, "validation": 2}.items():  # a fold for each remaining split
        indices = remaining[official_splits[remaining] == split_name]
        if len(indices) == 0:
            candidates = remaining[official_splits[remaining] != "validation"]
            unit_counts = count_groups_per_class(dataset.labels[candidates], units[candidates], len(dataset.classes))
            fold_count = int(np.clip(unit_counts.min(), min_fold_count, _HOLDOUT_FOLDS))
            indices = candidates[assign_folds(dataset, candidates, protocol, folds=fold_count, seed=seed) == 0]
        held_out[split_name] = indices
        remaining = remaining[~np.isin(units[remaining], units[indices])]

    indices_by_split = {"train": remaining, **held_out}
    for split_name, indices in indices_by_split.items():
        missing_classes = [name for label, name in enumerate(dataset.classes) if label not in dataset.labels[indices]]
        if missing_classes:
            raise DermError(f"The {split_name} split of {dataset.name} has no image of class {missing_classes[0]!r}.")
    return Split(
        **indices_by_split,
        dropped=np.setdiff1d(np.arange(len(official_splits)), np.concatenate(list(indices_by_split.values()))),
    )


def compute_stratified_quantiles(dataset: Dataset, rows: np.ndarray, protocol: Protocol, seed: int) -> np.ndarray:
    """Return a quantile in [0, 1) for each of the indices `rows` into `dataset`, in a random order set by `seed`.

    The images below a quantile q are a stratified sample of fraction q, which includes every smaller sample. If
    `protocol` is "strict", all images of a group have the same quantile.
    """
    units = np.unique(get_bootstrap_groups(dataset, rows, protocol), return_inverse=True)[1]
    strata = np.zeros(units.max() + 1, np.int64)
    np.maximum.at(strata, units, dataset.labels[rows])
    unit_sizes = np.bincount(units)
    quantiles = np.empty(len(strata))
    order = np.random.default_rng(seed).permutation(len(strata))
    for label in np.unique(strata):
        members = order[strata[order] == label]
        quantiles[members] = (unit_sizes[members].cumsum() - unit_sizes[members]) / unit_sizes[members].sum()
    return quantiles[units]


def hold_out(
    dataset: Dataset, rows: np.ndarray, fraction: float, protocol: Protocol, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Split the indices `rows` into the remainder and a stratified fraction `fraction`. Both have every class.

    `dataset`, `protocol` and `seed` are as for `compute_stratified_quantiles`.
    """
    is_held_out = compute_stratified_quantiles(dataset, rows, protocol, seed) < fraction
    for indices in (rows[is_held_out], rows[~is_held_out]):
        for label, name in enumerate(dataset.classes):
            if label not in dataset.labels[indices]:
                raise DermError(
                    f"{dataset.name} has too few independent images of class {name!r} to hold out a fraction of "
                    f"{fraction:g}. Add images of that class."
                )
    return rows[~is_held_out], rows[is_held_out]


def split_train_validation(
    dataset: Dataset, test: np.ndarray, validation_fraction: float, protocol: Protocol, seed: int
) -> Split:
    """Split the images of `dataset` outside the indices `test` into training and validation indices.

    `validation_fraction` is the validation fraction. `protocol` and `seed` are as for `hold_out`.
    """
    remaining = np.setdiff1d(np.arange(len(dataset)), test)
    train, validation = hold_out(dataset, remaining, validation_fraction, protocol, seed)
    return Split(train=train, validation=validation, test=test, dropped=test[:0])


def get_bootstrap_groups(dataset: Dataset, rows: np.ndarray, protocol: str) -> np.ndarray:
    """Return the bootstrap unit of each of the indices `rows`: the image under a paper `protocol`, else its group."""
    return rows if protocol in ("paper", "paper_folds") else dataset.groups[rows]
