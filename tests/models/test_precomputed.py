import numpy as np
import pytest

from derm_utils.data.augmentation import Augmentation
from derm_utils.models.features import extract_features
from derm_utils.models.precomputed import augment_cached_pixels, precompute_features, transform_cached_pixels


def test_transform_cached_pixels_covers_every_block():
    pixels = np.random.default_rng(0).integers(0, 256, (1030, 4, 4, 3), dtype=np.uint8)
    np.testing.assert_array_equal(transform_cached_pixels(lambda block: 255 - block, pixels), 255 - pixels)


def test_augment_cached_pixels_reuses_cache_entry():
    pixels = np.random.default_rng(0).integers(0, 256, (3, 4, 4, 3), dtype=np.uint8)
    first, second = (augment_cached_pixels(pixels, Augmentation(noise=0.1), seed=1) for _ in range(2))
    assert second.filename == first.filename


def test_augment_cached_pixels_depends_on_seed():
    pixels = np.random.default_rng(0).integers(0, 256, (3, 4, 4, 3), dtype=np.uint8)
    first, second = (augment_cached_pixels(pixels, Augmentation(noise=0.1), seed) for seed in (1, 3))
    assert (first != second).any()


@pytest.mark.slow
@pytest.mark.parametrize("trainable_layers", [1, 40])
def test_precompute_features_matches_frozen_backbone(trainable_layers, monkeypatch):
    monkeypatch.setenv("DERM_PRECISION", "float32")
    pixels = np.random.default_rng(0).integers(0, 256, (2, 32, 32, 3), dtype=np.uint8)
    expected = extract_features("resnet18.a1_in1k", pixels)
    actual = precompute_features("resnet18.a1_in1k", trainable_layers, [pixels, pixels[::-1]]).features
    np.testing.assert_allclose(actual, [expected, expected[::-1]], atol=0.02)
