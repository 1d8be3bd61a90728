"""Generic binary classifiers for use as baselines: heads on frozen features, and gradient-boosted trees."""

import functools
from typing import Literal

import numpy as np
import torch
from torch import Tensor, nn
lazy from xgboost import XGBClassifier

from derm_utils.core.cache import compute_cached_arrays
from derm_utils.data.resizing import resize_images
from derm_utils.data.splits import Split
from derm_utils.models.augmented_folds import AugmentedFold
from derm_utils.models.backbones import load_backbone, split_backbone
from derm_utils.models.classifier_training import TrainingConfig
from derm_utils.models.features import compute_cached_activations, extract_features

_HIDDEN_DIM = 128
_MIN_INPUT_SIZES = {"alexnet": 64}  # its strides leave no cell of a smaller image


class BinaryHead(nn.Sequential):
    """Dropout with probability `dropout`, then a linear layer: features [n, feature_count] to logits [n, 1]."""

    def __init__(self, feature_count: int, dropout: float) -> None:
        super().__init__(nn.Dropout(dropout), nn.Linear(feature_count, 1))

    def forward(self, features: Tensor) -> Tensor:
        with torch.autocast(features.device.type, enabled=False):  # half-precision logits would tie many scores
            return super().forward(features.float())


def build_mlp_head(feature_count: int, hidden_dim: int, dropout: float) -> nn.Sequential:
    """Features [n, feature_count] to logits [n, 1], by batch normalization, `hidden_dim` ReLUs and a `BinaryHead`."""
    hidden_layer = nn.Linear(feature_count, hidden_dim)
    return nn.Sequential(nn.BatchNorm1d(feature_count), hidden_layer, nn.ReLU(), BinaryHead(hidden_dim, dropout))


class BiLstmHead(nn.Module):
    """Feature maps [n, channel_count, h, w] to logits [n, 1], by a bidirectional LSTM over their positions."""

    def __init__(self, channel_count: int, hidden_dim: int, dropout: float) -> None:
        super().__init__()
        self.lstm = nn.LSTM(channel_count, hidden_dim, batch_first=True, bidirectional=True)
        self.head = BinaryHead(2 * hidden_dim, dropout)

    def forward(self, maps: Tensor) -> Tensor:
        with torch.autocast(maps.device.type, enabled=False):
            _, (final_states, _) = self.lstm(maps.float().flatten(2).mT)
            return self.head(torch.cat(final_states.unbind(), 1))


def _fit_and_predict(features: np.ndarray, labels: np.ndarray, split: Split, seed: int) -> dict[str, np.ndarray]:
    model = XGBClassifier(
        n_estimators=300,
        max_depth=4,
        learning_rate=0.1,
        colsample_bytree=0.2,
        max_bin=32,
        early_stopping_rounds=20,
        random_state=seed,
    )
    validation_set = (features[split.validation], labels[split.validation])
    model.fit(features[split.train], labels[split.train], eval_set=[validation_set], verbose=False)
    return {"score": model.predict_proba(features[split.test])[:, 1]}


def score_boosted_trees(features: np.ndarray, labels: np.ndarray, split: Split, seed: int) -> np.ndarray:
    """Fit XGBoost to `features` [n, features] and binary `labels` [n], and return its probabilities for `split.test`.

    It trains on `split.train` and stops early on `split.validation`. The result is cached.
    """
    return compute_cached_arrays(_fit_and_predict, features, labels, split, seed)["score"]


def _extract_inputs(backbone: str, is_pooled: bool, images: np.ndarray) -> np.ndarray:
    if images.shape[1] < (min_size := _MIN_INPUT_SIZES.get(backbone, 0)):
        images = resize_images(images, min_size)
    if is_pooled:
        return extract_features(backbone, images)
    return compute_cached_activations(split_backbone(load_backbone(backbone), 0).trunk, [images], backbone)[0]


def score_frozen_backbone(
    fold: AugmentedFold,
    backbone: str,
    head: Literal["mlp", "bilstm", "xgboost"],
    config: TrainingConfig,
    *,
    dropout: float,
) -> np.ndarray:
    """The probabilities for the test images of `fold`, from a `head` on the frozen, pretrained `backbone`.

    An MLP and XGBoost read its pooled features, and a bidirectional LSTM reads its last map. The two neural heads
    are trained under `config`, with probability `dropout` before their last layer.
    """
    inputs = fold.map_images(functools.partial(_extract_inputs, backbone, head != "bilstm"))
    if head == "xgboost":
        return score_boosted_trees(inputs, fold.labels, fold.split, fold.seed)
    build_head = BiLstmHead if head == "bilstm" else build_mlp_head
    build = functools.partial(build_head, inputs.shape[-1], _HIDDEN_DIM, dropout)
    return fold.fit_classifier(build, inputs, config).scores
