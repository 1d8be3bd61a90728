from dataclasses import replace

import numpy as np
import pytest

from derm_utils.data.augmentation import Augmentation
from derm_utils.models.classifier_training import TrainingConfig
from derm_utils.models.features import extract_features
from derm_utils.selection.fine_tuning import FineTuner
from tests.selection.helpers import make_dataset

pytestmark = pytest.mark.slow

BACKBONE = "resnet18.a1_in1k"
PIXELS = np.random.default_rng(0).integers(0, 256, (24, 32, 32, 3), np.uint8)
INDICES = {"sample_indices": np.arange(2, 20), "train_indices": np.arange(2, 14), "test_indices": np.arange(14, 23)}
TUNER = FineTuner(
    backbone=BACKBONE,
    trainable_layers=2,
    copy_count=1,
    config=TrainingConfig(epochs=1, learning_rate=1e-3, augmentation=Augmentation(flips=True)),
    validation_fraction=0.3,
)


def fit_features(tuner=TUNER, pixels=PIXELS, class_count=2):
    data = make_dataset(np.arange(24) % class_count, pixels=pixels)
    return tuner.fit(data, **INDICES, protocol="strict", seed=0).features


def test_fit_extracts_sample_and_test_rows_only():
    assert np.flatnonzero(np.isfinite(fit_features()).all(axis=1)).tolist() == list(range(2, 23))


def test_fit_changes_pretrained_features():
    assert not np.allclose(fit_features()[2:23], extract_features(BACKBONE, PIXELS)[2:23], atol=0.05)


@pytest.mark.parametrize(("trainable_layers", "class_count"), [(2, 2), (None, 3)])
def test_test_image_has_same_features_inside_and_outside_sample(trainable_layers, class_count):
    pixels = PIXELS.copy()
    pixels[22] = pixels[15]
    tuner = replace(TUNER, trainable_layers=trainable_layers, preprocess=np.invert)
    features = fit_features(tuner, pixels, class_count)
    assert np.linalg.norm(features[22] - features[15]) < 0.05 * np.linalg.norm(features[22] - features[16])
