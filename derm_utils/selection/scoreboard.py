"""A feature-selection pipeline as a scoreboard method."""

from collections.abc import Callable, Mapping
from functools import partial

import numpy as np
from sklearn.base import BaseEstimator

from derm_utils.data.dataset import Dataset
from derm_utils.data.splits import Split
from derm_utils.models.features import extract_features
from derm_utils.models.probe import fit_linear_probe
from derm_utils.records.scoreboard import NamedScores, ScoreboardMethod
from derm_utils.selection.fine_tuning import FineTuner
from derm_utils.selection.search import Optimizer
from derm_utils.selection.study import Study


def build_scoreboard_method(
    title: str,
    *,
    backbone: str,
    image_size: int,
    fine_tuner: FineTuner | None = None,
    build_study: Callable[[Dataset, np.ndarray | FineTuner, np.ndarray], Study],
    optimizer: Optimizer,
    classifier: BaseEstimator,
    changes: Mapping[str, object] | None = None,
) -> ScoreboardMethod:
    """Build a method that scores with the selected features, with all features, and with a linear probe.

    Args:
        title: The method's name on the scoreboard.
        backbone: The timm name of the feature extractor.
        image_size: The side of its input, in pixels.
        fine_tuner: Trains the feature extractor in each fold. Without it, and for the probe, `backbone` is frozen.
        build_study: Maps (data, features, train_indices) to a study whose sample is within `train_indices`.
        optimizer: Searches for a mask on the study's whole sample.
        classifier: An unfitted classifier that gives probabilities.
        changes: The settings that differ from those of the method's chapter.
    """

    def fit_method(features: np.ndarray | None, data: Dataset, split: Split) -> NamedScores:
        assert data.pixels is not None
        source = fine_tuner or features
        assert source is not None
        study = build_study(data, source, split.train)
        trial = study.make_trial("strict", repeat=0, train_indices=study.sample_indices, test_indices=split.test)
        (trial,) = study.run_searches([trial], {"proposed": optimizer})
        yield "proposed", study.predict_test_rows(trial, "proposed", classifier)["score"]
        yield "control", study.predict_test_rows(trial, "all_features", classifier)["score"]
        frozen_features = extract_features(backbone, data.pixels) if features is None else features
        yield "probe", fit_linear_probe([frozen_features], data.labels, split)[split.test]

    return ScoreboardMethod(
        title=title,
        network=backbone.partition(".")[0],
        image_size=image_size,
        prepare=(lambda pixels: None) if fine_tuner else partial(extract_features, backbone),
        fit=fit_method,
        control="all features",
        changes=changes or {},
    )
