import numpy as np
import pytest
import torch

from derm_utils.core.errors import DermError
from derm_utils.data.splits import Split
from derm_utils.models import architectures, binary_classifiers
from derm_utils.models.augmented_folds import build_folds
from derm_utils.models.binary_classifiers import score_frozen_backbone
from derm_utils.models.classifier_training import TrainingConfig

IMAGES = np.random.default_rng(0).integers(0, 256, (8, 32, 32, 3), np.uint8)
SPLIT = Split(np.arange(4), np.arange(4, 6), np.arange(6, 8), np.arange(0))
FOLDS = build_folds(IMAGES, np.arange(8) % 2, [SPLIT, SPLIT], seed=7)
CONFIG = TrainingConfig(epochs=1, learning_rate=1e-3, batch_size=4)


def test_build_folds_gives_each_fold_another_seed():
    assert [(fold.index, fold.seed) for fold in FOLDS] == [(0, 7), (1, 8)]


def test_add_synthetic_appends_positive_training_rows():
    fold = FOLDS[0].add_synthetic(IMAGES[:2] // 2)
    assert fold.positive_train_indices.tolist() == [1, 3, 8, 9]
    np.testing.assert_array_equal(fold.map_images()[8:], IMAGES[:2] // 2)


def test_oversample_positives_repeats_training_rows_only():
    assert FOLDS[0].oversample_positives(1.5).split.train.tolist() == [0, 1, 2, 3, 1, 3, 1]


@pytest.mark.slow
def test_alexnet_baseline_accepts_images_below_its_minimum_size(monkeypatch):
    def extract_random_features(name, images):  # needs no download
        network = architectures.create_network(name).requires_grad_(False)
        return network.forward_features(torch.from_numpy(images).permute(0, 3, 1, 2).float()).mean((2, 3)).numpy()

    monkeypatch.setattr(binary_classifiers, "extract_features", extract_random_features)
    assert score_frozen_backbone(FOLDS[0], "alexnet", "mlp", CONFIG, dropout=0).shape == (2,)


def test_alexnet_baseline_fails_without_its_pretrained_weights(monkeypatch):
    def refuse_download(url):
        raise OSError("offline")

    monkeypatch.setattr(architectures, "fetch_url_weights", refuse_download)
    with pytest.raises(DermError, match="'alexnet' could not be downloaded"):
        score_frozen_backbone(FOLDS[0], "alexnet", "mlp", CONFIG, dropout=0)
