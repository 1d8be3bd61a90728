"""Time each stage of a feature-selection pipeline. A stage is timed again only when its code or its inputs change."""

from collections.abc import Callable, Mapping
from functools import partial
from timeit import repeat

import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.preprocessing import StandardScaler

from derm_utils.core.cache import compute_cached_arrays
from derm_utils.models.backbones import load_backbone, split_backbone
from derm_utils.models.device import DeviceConfig, get_device_config, use_seed
from derm_utils.models.features import iterate_activations
from derm_utils.selection.search import Optimizer, search_mask
from derm_utils.selection.study import Study, Trial

_TIMED_IMAGE_COUNT = 32
_PREDICTED_IMAGE_COUNT = 1000


def time_stages(
    study: Study,
    trial: Trial,
    *,
    backbone: str,
    optimizer: Optimizer,
    classifier: BaseEstimator,
    masks: Mapping[str, np.ndarray],
) -> dict[str, float]:
    """Measure the seconds to train on the training rows of `trial`, and to score 1,000 images.

    Returns:
        `features` and `features_1000` for `backbone`, extrapolated from 32 images; `search` for `optimizer`; and
        `fit_NAME` and `predict_NAME` for `classifier` with each of the named boolean `masks`.
    """
    assert study.data.pixels is not None
    indices = trial.train_indices
    images = study.data.pixels[indices[:_TIMED_IMAGE_COUNT]]
    seconds_per_image = float(compute_cached_arrays(_time_backbone, backbone, images, get_device_config())["per_image"])
    search_data = study.get_search_data(trial, indices)
    search = partial(search_mask, optimizer, study.objective, *search_data, study.evaluation_budget, study.seed)
    seconds = {
        "features": seconds_per_image * len(indices),
        "features_1000": seconds_per_image * _PREDICTED_IMAGE_COUNT,
        "search": float(compute_cached_arrays(_time_search, search)["search"]),
    }
    features = StandardScaler().fit_transform(trial.features[indices])
    for name, mask in masks.items():
        stages = compute_cached_arrays(_time_classifier, classifier, features[:, mask], study.data.labels[indices])
        seconds |= {f"{stage}_{name}": float(value) for stage, value in stages.items()}
    return seconds


def _time_backbone(backbone: str, images: np.ndarray, device_config: DeviceConfig) -> dict[str, float]:
    with use_seed(0):
        network = split_backbone(load_backbone(backbone), trainable_layers=0).trunk
    extract = partial(iterate_activations, network, [images], device_config, "timing")
    return {"per_image": _measure_seconds(lambda: list(extract()), run_count=2) / len(images)}


def _time_search(search: Callable[[], object]) -> dict[str, float]:
    return {"search": _measure_seconds(search, run_count=1)}


def _time_classifier(classifier: BaseEstimator, features: np.ndarray, labels: np.ndarray) -> dict[str, float]:
    model = clone(classifier)
    test_features = np.resize(features, (_PREDICTED_IMAGE_COUNT, features.shape[1]))
    return {
        "fit": _measure_seconds(partial(model.fit, features, labels), run_count=3),
        "predict": _measure_seconds(partial(model.predict, test_features), run_count=3),
    }


def _measure_seconds(function: Callable[[], object], run_count: int) -> float:
    return min(repeat(function, number=1, repeat=run_count))
