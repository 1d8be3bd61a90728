"""The real sample images that the pages show. The repository holds only their ids."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from derm_utils.core.hashing import compute_hash
from derm_utils.core.paths import get_data_directory
from derm_utils.data.catalog import SAMPLE_DATASET, SAMPLE_IDS, SAMPLES
lazy from derm_utils.data.images import find_files
lazy from derm_utils.data.manifest import FileIndex
lazy from derm_utils.data.pixels import decode_images
lazy from derm_utils.data.published import read_published_dataset

SAMPLE_CREDIT = f"Photographs and diagnoses: ISIC Archive, {SAMPLES.licence}; {SAMPLES.citation}."


@dataclass(frozen=True, eq=False)
class SampleImages:
    """Row i of `cases` (image, diagnosis, split), `pixels` [n, size, size, 3] and `thumbnails` is the same image."""

    cases: pd.DataFrame
    pixels: np.ndarray
    thumbnails: np.ndarray


def _list_sample_files(directory: Path) -> list[Path]:
    """The sample images and the label files below `directory`."""
    stems = {Path(file.name).stem for file in SAMPLES.files}
    return [path for path in find_files(directory) if path.stem in stems and path.is_file()]


def _find_sample_directory() -> Path | None:
    """The first directory in DERM_DATA that has every sample image and label file."""
    for name in (SAMPLES.name, SAMPLE_DATASET):
        directory = get_data_directory() / name
        if directory.is_dir() and len({path.stem for path in _list_sample_files(directory)}) == len(SAMPLES.files):
            return directory
    return None


def hash_sample_files() -> str:
    """A hash of the paths, sizes and modification times of the files that `load_sample_images` would read."""
    directory = _find_sample_directory()
    statuses = {path: path.stat() for path in (_list_sample_files(directory) if directory else [])}
    return compute_hash([f"{path} {status.st_size} {status.st_mtime_ns}" for path, status in statuses.items()])


def load_sample_images(size: int) -> SampleImages | None:
    """The readable sample images at `size` pixels, in the order of their ids, or None if DERM_DATA lacks them."""
    directory = _find_sample_directory()
    if directory is None:
        return None
    cases = read_published_dataset(SAMPLE_DATASET, FileIndex(directory)).cases
    cases = cases[cases["image"].isin(SAMPLE_IDS)].reset_index(drop=True)
    decoded = decode_images(cases["path"].tolist(), size)
    if decoded.pixels is None or not decoded.hashes:
        return None
    cases = cases.drop(index=list(decoded.failures)).reset_index(drop=True)
    return SampleImages(cases[["image", "diagnosis", "split"]], np.array(decoded.pixels), decoded.thumbnails)
