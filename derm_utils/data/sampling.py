"""Reproducible samples of a dataset: the images to train on, and a holdout that shares no group with them."""

import hashlib
from dataclasses import replace

import numpy as np

from derm_utils.core.errors import DermError
from derm_utils.data.dataset import Dataset
from derm_utils.data.pixels import decode_images


def _count_per_class(dataset: Dataset, labels: np.ndarray, size: int, positive_fraction: float | None) -> np.ndarray:
    if positive_fraction is None:
        fractions = np.bincount(labels, minlength=len(dataset.classes)) / len(labels)
    elif len(dataset.classes) == 2:
        fractions = np.array([1 - positive_fraction, positive_fraction])
    else:
        raise DermError(f"positive_fraction needs two classes, but {dataset.name} has {len(dataset.classes)}.")
    return np.diff(np.round(size * fractions.cumsum()).astype(int), prepend=0)


def sample_one_per_group(
    dataset: Dataset, rows: np.ndarray, size: int, positive_fraction: float | None, seed: int
) -> np.ndarray:
    """Return `size` of the indices `rows` into `dataset`, each from another group.

    The sample is stratified: `positive_fraction` of it is positive, or each class keeps its fraction of the groups if
    that is None. The order is a hash of `seed` and the image ids, so it does not depend on the order of the files.
    """

    def hash_id(kind: str, image: str) -> str:
        return hashlib.sha256(f"{seed}:{kind}:{image}".encode(errors="surrogatepass")).hexdigest()

    cases = dataset.cases[["image", "group", "label"]].iloc[rows].assign(row=rows)
    if (group_count := cases["group"].nunique()) < size:
        raise DermError(f"Cannot sample {size} images, one a group, from {group_count} groups of {dataset.name}.")
    cases["group_key"] = [hash_id("group", image) for image in cases.groupby("group")["image"].transform("min")]
    cases["image_key"] = [hash_id("image", image) for image in cases["image"]]
    cases = cases.sort_values(["group_key", "image_key"]).drop_duplicates("group")
    labels = cases["label"].to_numpy()
    samples = []
    for label, count in enumerate(_count_per_class(dataset, labels, size, positive_fraction)):
        candidates = cases["row"].to_numpy()[labels == label]
        if len(candidates) < count:
            raise DermError(
                f"A sample of {size} images with positive_fraction={positive_fraction} needs {count} groups of class "
                f"{dataset.classes[label]!r}, but only {len(candidates)} are available."
            )
        samples.append(candidates[:count])
    return np.sort(np.concatenate(samples))


def select_training_and_holdout(
    dataset: Dataset,
    *,
    sample_size: int,
    holdout_size: int,
    positive_fraction: float | None,
    holds_out_test_split: bool,
    seed: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Return training and holdout indices into `dataset` that share no group.

    With `holds_out_test_split`, the holdout is the dataset's official test split, if it has one. A nonzero
    `holdout_size` samples the holdout, from that split or else from all groups. A nonzero `sample_size` samples the
    training images, which are otherwise all that remain. `positive_fraction` and `seed` go to `sample_one_per_group`.
    """

    def exclude_groups(rows: np.ndarray, excluded: np.ndarray) -> np.ndarray:
        return rows[~np.isin(dataset.groups[rows], dataset.groups[excluded])]

    all_rows = np.arange(len(dataset))
    holdout = all_rows[(dataset.cases["split"] == "test").to_numpy() & holds_out_test_split]
    training = exclude_groups(all_rows, holdout)
    if sample_size:
        training = sample_one_per_group(dataset, training, sample_size, positive_fraction, seed)
    if holdout_size:
        unsampled = exclude_groups(all_rows, training) if sample_size else all_rows
        candidates = holdout if len(holdout) else unsampled
        holdout = sample_one_per_group(dataset, candidates, holdout_size, positive_fraction, seed)
        training = exclude_groups(training, holdout)
    if not len(training):
        raise DermError(f"No image of {dataset.name} is left for training: every group is in the holdout.")
    return training, holdout


def decode_subset(dataset: Dataset, rows: np.ndarray, size: int) -> Dataset:
    """Return the non-empty `rows` of `dataset` as a dataset, with pixels [len(rows), size, size, 3]."""
    cases = dataset.cases.iloc[rows].reset_index(drop=True)
    decoded = decode_images(cases["path"].tolist(), size)
    for index, reason in decoded.failures.items():
        raise DermError(f"Cannot read the image {cases['path'][index]} at size={size}: {reason}.")
    return replace(dataset, cases=cases, pixels=decoded.pixels, thumbnails=decoded.thumbnails)
