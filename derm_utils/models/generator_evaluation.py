"""Compare generated images with real ones through a pretrained network."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd
from sklearn.metrics import pairwise_distances_argmin_min

from derm_utils.data.resizing import resize_images
from derm_utils.models.class_logits import extract_class_logits
from derm_utils.models.sample_features import extract_resized_features, find_copies
from derm_utils.stats.image_quality import (
    compute_detection_auc,
    compute_fid,
    compute_inception_score,
    compute_kid,
    compute_power_spectrum,
)

HELD_OUT_SOURCE = "held_out"
_MAX_SPECTRUM_SIZE = 128  # larger images are cropped, which bounds the size of a record
_NOVEL_IMAGE_COUNT = 16
_NOVELTY_QUANTILE = 0.05  # of the held-out images' distances to their nearest training image


@dataclass(frozen=True)
class GeneratorEvaluation:
    """Image quality for each source: every generator, then `HELD_OUT_SOURCE`.

    `metrics` has the columns source, fid, kid, inception_score, nearest (the median feature distance to the nearest
    training image), copies, images and reference (the two sample sizes), and auc, low and high of the two-sample test.
    `novel_images` has each generator's first 16 images that pass the nearest-neighbor check: the duplicate search does
    not link them to a training image, and they are at least as far from one as the closest 5% of held-out images.
    """

    metrics: pd.DataFrame
    spectra: pd.DataFrame  # source, and power in decibels as nested lists
    nearest_pairs: dict[str, tuple[np.ndarray, np.ndarray]]  # the closest pair of (image, training image)
    novel_images: dict[str, np.ndarray]


def evaluate_generated_images(
    generated: Mapping[str, np.ndarray],
    *,
    training_images: np.ndarray,
    held_out_images: np.ndarray,
    held_out_groups: np.ndarray,
    extractor: str,
    extractor_size: int,
) -> GeneratorEvaluation:
    """Score each sample in `generated` (name to images), and `held_out_images`, against `training_images`.

    All images are uint8 [n, size, size, 3]. `held_out_groups` [n] gives each held-out image's group. The backbone
    `extractor` sees them at `extractor_size` pixels. The Inception score is NaN if it has no pretrained classifier.
    """
    samples = {**generated, HELD_OUT_SOURCE: held_out_images}
    all_images = np.concatenate(list(samples.values()))  # so that each network and search runs once
    boundaries = np.cumsum([len(images) for images in samples.values()])
    source_rows = dict(zip(samples, np.split(np.arange(len(all_images)), boundaries[:-1]), strict=True))
    features = extract_resized_features(extractor, extractor_size, all_images)
    reference = extract_resized_features(extractor, extractor_size, training_images)
    logits = extract_class_logits(extractor, resize_images(all_images, extractor_size))
    nearest_indices, distances = pairwise_distances_argmin_min(features, reference)
    is_copy = find_copies(all_images, training_images)
    held_out_rows = source_rows[HELD_OUT_SOURCE]
    is_novel = ~is_copy & (distances >= np.quantile(distances[held_out_rows], _NOVELTY_QUANTILE))
    metrics = []
    spectra = []
    nearest_pairs = {}
    novel_images = {}
    for source, rows in source_rows.items():
        closest = rows[distances[rows].argmin()]
        nearest_pairs[source] = (all_images[closest], training_images[nearest_indices[closest]])
        row = {
            "source": source,
            "fid": compute_fid(reference, features[rows]),
            "kid": compute_kid(reference, features[rows]),
            "inception_score": math.nan if logits is None else compute_inception_score(logits[rows]),
            "nearest": np.median(distances[rows]),
            "copies": int(is_copy[rows].sum()),
            "images": len(rows),
            "reference": len(training_images),
        }
        if source in generated:
            detection = compute_detection_auc(features[held_out_rows], held_out_groups, features[rows])
            row["auc"], row["low"], row["high"] = detection
            novel_images[source] = all_images[rows[is_novel[rows]][:_NOVEL_IMAGE_COUNT]]
        metrics.append(row)
        power = compute_power_spectrum(samples[source][:, :_MAX_SPECTRUM_SIZE, :_MAX_SPECTRUM_SIZE])
        spectra.append({"source": source, "power": power.round(1).tolist()})
    return GeneratorEvaluation(pd.DataFrame(metrics), pd.DataFrame(spectra), nearest_pairs, novel_images)
