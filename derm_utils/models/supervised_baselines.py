"""Two binary classifiers without pretraining: an SVM on histograms, and a small CNN."""

from itertools import pairwise

import cv2
import numpy as np
from scipy.special import expit
from sklearn.svm import SVC
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits

from derm_utils.core.cache import compute_cached_arrays
from derm_utils.models.classifier_training import TrainingConfig, predict_probabilities, train_classifier
from derm_utils.models.networks import PooledFeatures
from derm_utils.models.semi_supervised import SemiSupervisedData


def _compute_histograms(image: np.ndarray) -> np.ndarray:
    """Square roots of the HSV and edge-strength histograms of `image` [h, w, 3] and of its central crop."""
    edges = cv2.convertScaleAbs(cv2.Laplacian(image[..., 1], cv2.CV_16S, ksize=3))
    channels = np.dstack([cv2.cvtColor(image, cv2.COLOR_RGB2HSV_FULL), edges])
    margin = len(image) // 4
    regions = [channels, np.ascontiguousarray(channels[margin:-margin, margin:-margin])]
    histograms = [cv2.calcHist([region], [channel], None, [24], [0, 256]) for region in regions for channel in range(4)]
    return np.sqrt(np.concatenate([counts.ravel() / counts.sum() for counts in histograms]))


def _compute_histogram_features(pixels: np.ndarray) -> dict[str, np.ndarray]:
    return {"features": np.array([_compute_histograms(image) for image in pixels])}


def score_with_histogram_svm(pixels: np.ndarray, train_indices: np.ndarray, train_labels: np.ndarray) -> np.ndarray:
    """Scores [n] for `pixels` [n, h, w, 3] from a class-weighted SVM fitted to `train_indices` and `train_labels`."""
    features = compute_cached_arrays(_compute_histogram_features, pixels)["features"]
    classifier = SVC(class_weight="balanced").fit(features[train_indices], train_labels)
    return expit(classifier.decision_function(features))


class _SmallCnn(nn.Sequential):
    def __init__(self) -> None:
        blocks = [
            nn.Sequential(nn.Conv2d(inputs, outputs, 3, stride=2, padding=1), nn.BatchNorm2d(outputs), nn.ReLU())
            for inputs, outputs in pairwise([3, 16, 32, 64, 128])
        ]
        super().__init__(PooledFeatures(nn.Sequential(*blocks)), nn.Linear(128, 1))

    def forward(self, images: Tensor) -> Tensor:
        return super().forward(images / 255 - 0.5)


def score_with_small_cnn(
    pixels: np.ndarray,
    train_indices: np.ndarray,
    train_labels: np.ndarray,
    validation_indices: np.ndarray,
    validation_labels: np.ndarray,
    seed: int,
) -> np.ndarray:
    """Probabilities [n] for `pixels` [n, h, w, 3] from a four-layer CNN trained from scratch with `seed`.

    It trains on `train_indices` and `train_labels` with a class-weighted loss, and stops early on the AUC of
    `validation_indices` and `validation_labels`.
    """
    labels = np.full(len(pixels), -1)
    labels[train_indices] = train_labels
    labels[validation_indices] = validation_labels
    positive_weight = float((1 - train_labels.mean()) / train_labels.mean())

    def compute_loss(logits: Tensor, targets: Tensor) -> Tensor:
        pos_weight = logits.new_full((), positive_weight)
        return binary_cross_entropy_with_logits(logits, targets.float(), pos_weight=pos_weight)

    config = TrainingConfig(epochs=20, learning_rate=1e-3, patience=5)
    result = train_classifier(
        _SmallCnn, [pixels], labels, train_indices, validation_indices, compute_loss, config, seed
    )
    return predict_probabilities(result.model, [pixels], np.arange(len(pixels)))


def score_supervised_baselines(
    pixels: np.ndarray, ssl_data: SemiSupervisedData, test: np.ndarray, seed: int
) -> dict[str, np.ndarray]:
    """Scores [n] for the indices `test` [n] of `pixels`, learnt from the labelled images of `ssl_data`.

    `classical` is the histogram SVM's, and `deep` that of the small CNN with `seed`.
    """
    training = (pixels, ssl_data.labeled, ssl_data.labels)
    return {
        "classical": score_with_histogram_svm(*training)[test],
        "deep": score_with_small_cnn(*training, ssl_data.validation, ssl_data.validation_labels, seed)[test],
    }
