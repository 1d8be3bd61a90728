"""Measure the FID of image generators as they train, and select the best valid one, from training images alone."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np
import pandas as pd

from derm_utils.core.errors import DermError
from derm_utils.models.sample_features import extract_resized_features, find_copies
from derm_utils.stats.image_quality import compute_fid

MAX_COPY_FRACTION = 0.01  # allows for the duplicate search's false positives
_SAMPLE_FRACTION = 0.25  # of the training images; the others are the reference
_MIN_IMAGE_COUNT = 4


def compute_fid_history(
    sample_images: Callable[[str, int, int], np.ndarray],
    names: Iterable[str],
    epochs: Sequence[int],
    *,
    training_images: np.ndarray,
    extractor: str,
    extractor_size: int,
) -> pd.DataFrame:
    """The FID of each generator in `names` after each of the increasing `epochs`, of which the first is 0.

    `sample_images(name, epoch, count)` returns uint8 images like `training_images` [n, size, size, 3]. The backbone
    `extractor` sees them at `extractor_size` pixels. A random quarter of the training images sets the sample size,
    and the others are the reference. Returns the columns generator, epoch, fid, floor (the FID of that quarter) and
    copy_fraction (the fraction of the sample that duplicates a training image, at the last epoch only).
    """
    if len(training_images) < _MIN_IMAGE_COUNT:
        raise DermError(f"FID needs at least {_MIN_IMAGE_COUNT} training_images, not {len(training_images)}.")
    count = max(2, round(_SAMPLE_FRACTION * len(training_images)))
    features = extract_resized_features(extractor, extractor_size, training_images)
    real_sample, reference = np.split(np.random.default_rng(0).permutation(features), [count])
    samples = {(name, epoch): sample_images(name, epoch, count) for name in names for epoch in epochs}
    sample_features = extract_resized_features(extractor, extractor_size, np.concatenate(list(samples.values())))
    history = pd.DataFrame(list(samples), columns=["generator", "epoch"])
    history["fid"] = [compute_fid(reference, sample) for sample in np.split(sample_features, len(samples))]
    history["floor"] = compute_fid(reference, real_sample)
    final_images = np.concatenate([images for (_, epoch), images in samples.items() if epoch == epochs[-1]])
    is_copy = find_copies(final_images, training_images).reshape(-1, count)
    history.loc[history["epoch"] == epochs[-1], "copy_fraction"] = is_copy.mean(1)
    return history


def rank_generators(history: pd.DataFrame) -> pd.DataFrame:
    """The last row of each generator in `history`, from `compute_fid_history`: valid ones first, then by FID.

    The index is the generator's name. The added columns are initial_fid and is_valid, which is true if training
    closed at least half of the gap between initial_fid and floor, and at most `MAX_COPY_FRACTION` of the sample
    duplicates a training image.
    """
    ordered = history.sort_values("epoch", kind="stable")
    ranking = ordered.drop_duplicates("generator", keep="last").set_index("generator")
    ranking["initial_fid"] = ordered.groupby("generator")["fid"].first()
    has_learned = ranking["fid"] <= (ranking["initial_fid"] + ranking["floor"]) / 2
    ranking["is_valid"] = has_learned & (ranking["copy_fraction"] <= MAX_COPY_FRACTION)
    return ranking.sort_values(["is_valid", "fid"], ascending=[False, True])


def select_generator(history: pd.DataFrame) -> str:
    """The name of the first generator in `rank_generators(history)`."""
    return str(rank_generators(history).index[0])
