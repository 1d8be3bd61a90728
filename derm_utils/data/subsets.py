"""Select images from a dataset, and load the lesion masks of those that have one."""

from dataclasses import replace

import numpy as np

from derm_utils.core.errors import DermError
from derm_utils.data.dataset import Dataset
from derm_utils.data.pixels import decode_images


def select_images(dataset: Dataset, indices: np.ndarray) -> Dataset:
    """Return a dataset of the images `indices` [n] of `dataset`, with their groups. The pixels are copied to memory."""
    return replace(
        dataset,
        cases=dataset.cases.iloc[indices].reset_index(drop=True),
        pixels=None if dataset.pixels is None else np.asarray(dataset.pixels[indices]),
        thumbnails=np.asarray(dataset.thumbnails[indices]),
    )


def load_thumbnail_masks(dataset: Dataset) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices [m] of the images of `dataset` that have a lesion mask, and those masks [m, 64, 64].

    The masks are aligned with the thumbnails, and are float32 from 0 (skin) to 1 (lesion). Raises DermError if there is
    no mask, or if one is unreadable.
    """
    indices = np.flatnonzero(dataset.cases["mask"] != "")
    if not len(indices):
        raise DermError(
            f"The selected images of dataset={dataset.name!r} have no lesion masks. Name the mask of IMAGE.jpg "
            "IMAGE_segmentation.png, or use a dataset with masks, such as ham10000."
        )
    paths = dataset.cases["mask"].iloc[indices].tolist()
    decoded = decode_images(paths, size=None)
    for index, reason in decoded.failures.items():
        raise DermError(f"The lesion mask {paths[index]} is unreadable: {reason}.")
    masks = decoded.thumbnails.max(3).astype(np.float32)
    return indices, masks / masks.max((1, 2), keepdims=True).clip(min=1)  # a mask may store the lesion as 1 or as 255
