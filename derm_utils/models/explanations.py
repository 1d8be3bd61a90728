"""Measure a classifier's Grad-CAM maps against lesion masks, and compute its maps for the real sample images."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import cv2
import numpy as np
import pandas as pd

from derm_utils.data.dataset import Dataset
from derm_utils.data.groups import find_cached_duplicates, get_non_overlapping_indices
from derm_utils.data.images import decode_image
from derm_utils.data.load import load_external_datasets
from derm_utils.data.samples import load_sample_images
from derm_utils.models.grad_cam import compute_heat_fraction

MASK_SIZE = 112
MAX_STORED_MAP_SIZE = 16
MASKED_DATASETS = ("ph2", "ham10000")  # the published datasets with lesion masks, smallest first
SAMPLE_COLUMNS = ["image", "score", "is_positive", "heat"]
LESION_COLUMNS = ["dataset", "inside", "area", "shuffled"]


class Explainable(Protocol):
    """A binary classifier with Grad-CAM maps, such as a Bundle or an ExplainedNetwork."""

    @property
    def image_size(self) -> int: ...

    @property
    def threshold(self) -> float: ...

    def probabilities(self, pixels: np.ndarray) -> np.ndarray: ...

    def compute_grad_cam(self, image: np.ndarray, is_positive: bool) -> np.ndarray: ...


@dataclass(frozen=True, eq=False)
class Explanations:
    """For uint8 `pixels` [n, size, size, 3]: `scores` [n], `is_positive` [n], and each prediction's map [h, w]."""

    pixels: np.ndarray
    scores: np.ndarray
    is_positive: np.ndarray
    heatmaps: list[np.ndarray]


def explain_images(model: Explainable, pixels: np.ndarray) -> Explanations:
    """Return the predictions of `model` for uint8 `pixels` [n, size, size, 3], with their Grad-CAM maps."""
    scores = model.probabilities(pixels)
    is_positive = scores >= model.threshold
    heatmaps = [model.compute_grad_cam(image, bool(flag)) for image, flag in zip(pixels, is_positive, strict=True)]
    return Explanations(pixels, scores, is_positive, heatmaps)


def select_independent_cases(data: Dataset, indices: np.ndarray, case_count: int) -> np.ndarray:
    """Return at most `case_count` of `indices` into `data`, from different groups, alternating between the classes."""
    cases = data.cases.iloc[indices].assign(index=indices).sample(frac=1, random_state=0).drop_duplicates("group")
    order = np.argsort(cases.groupby("label").cumcount().to_numpy(), kind="stable")
    return cases["index"].to_numpy()[order[:case_count]]


def find_masked_cases(data: Dataset, test_indices: np.ndarray, seen: np.ndarray) -> tuple[Dataset, np.ndarray]:
    """Return a dataset and the indices of its held-out images that have a lesion mask.

    These are among `test_indices` into `data` if any has a mask. Otherwise they are from the first of MASKED_DATASETS
    in DERM_DATA, less the groups that overlap the thumbnails `seen` [n, 64, 64, 3]. If there are none, the result is
    `data` and `test_indices`.
    """

    def select_masked(dataset: Dataset, indices: np.ndarray) -> np.ndarray:
        return indices[dataset.cases["mask"].to_numpy()[indices] != ""]

    if len(indices := select_masked(data, test_indices)):
        return data, indices
    for name in MASKED_DATASETS:
        for external in load_external_datasets(data, ["at_hand"], [name]):
            if len(indices := select_masked(external, get_non_overlapping_indices(external, seen))):
                return external, indices
    return data, test_indices


def measure_lesion_heat(heatmaps: Sequence[np.ndarray], masks: Sequence[np.ndarray]) -> pd.DataFrame:
    """Return a row for each of `heatmaps` and its boolean mask in `masks`.

    `inside` is the fraction of the heat in the mask, and `area` the mask's fraction of the image. `shuffled` is the
    mean fraction of the other images' heat in this mask, which is what a map gets by favouring the centre.
    """
    fractions = pd.DataFrame([[compute_heat_fraction(heatmap, mask) for heatmap in heatmaps] for mask in masks])
    return pd.DataFrame(
        {
            "inside": np.diag(fractions),
            "area": [mask.mean() for mask in masks],
            "shuffled": fractions.mask(np.eye(len(masks), dtype=bool)).mean(axis=1),
        }
    )


def build_lesion_heat_table(data: Dataset, indices: np.ndarray, heatmaps: Sequence[np.ndarray]) -> pd.DataFrame:
    """Return `measure_lesion_heat` of `heatmaps` for `indices` into `data`. It is empty if a mask is missing."""
    mask_paths = data.cases["mask"].iloc[indices]
    if (mask_paths == "").any():
        return pd.DataFrame(columns=LESION_COLUMNS)
    images = [decode_image(path, MASK_SIZE).max(2) for path in mask_paths]
    masks = [image > image.max() / 2 for image in images]  # the foreground may be 1 or 255
    return measure_lesion_heat(heatmaps, masks).round(4).assign(dataset=data.name)[LESION_COLUMNS]


def _compress_heatmap(heatmap: np.ndarray) -> list[list[float]]:
    size = min(len(heatmap), MAX_STORED_MAP_SIZE)
    reduced = cv2.resize(heatmap.astype(float), (size, size), interpolation=cv2.INTER_AREA)
    return (reduced / (reduced.max() or 1)).round(2).tolist()


def build_sample_heatmap_table(model: Explainable, seen_ids: Sequence[str], seen: np.ndarray) -> pd.DataFrame:
    """Return the predictions and maps of `model` for the sample images, with SAMPLE_COLUMNS and no label.

    An image is left out if its id is in `seen_ids`, or if it duplicates one of the thumbnails `seen` [n, 64, 64, 3].
    """
    samples = load_sample_images(model.image_size)
    if samples is None:
        return pd.DataFrame(columns=SAMPLE_COLUMNS)
    is_unseen = ~samples.cases["image"].isin([image.removesuffix("_downsampled") for image in seen_ids]).to_numpy()
    is_unseen[find_cached_duplicates(samples.thumbnails, seen)[:, 0]] = False
    if not is_unseen.any():
        return pd.DataFrame(columns=SAMPLE_COLUMNS)
    explanations = explain_images(model, samples.pixels[is_unseen])
    return pd.DataFrame(
        {
            "image": samples.cases["image"][is_unseen].tolist(),
            "score": explanations.scores.astype(float).round(4),
            "is_positive": explanations.is_positive,
            "heat": list(map(_compress_heatmap, explanations.heatmaps)),
        }
    )
