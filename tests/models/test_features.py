import numpy as np
import pytest
import torch
from sklearn.metrics.pairwise import paired_cosine_distances
from torch import nn

from derm_utils.core.errors import DermError
from derm_utils.core.paths import get_cache_directory
from derm_utils.models.device import DeviceConfig
from derm_utils.models.features import (
    compute_cached_activations,
    extract_features,
    iterate_activations,
    set_frozen_batch_size,
)
from tests.models.reference import MOBILENET, compute_timm_features, make_pixels

CPU = DeviceConfig("cpu", "float32")
PIXELS = make_pixels(10, 112)

pytestmark = pytest.mark.usefixtures("reset_cache")


@pytest.mark.slow
def test_extract_features_matches_timm_in_float32(monkeypatch):
    monkeypatch.setenv("DERM_PRECISION", "float32")
    np.testing.assert_allclose(extract_features(MOBILENET, PIXELS), compute_timm_features(MOBILENET, PIXELS), atol=5e-3)


@pytest.mark.slow
def test_extract_features_approximates_timm_in_bfloat16(monkeypatch):
    monkeypatch.setenv("DERM_DEVICE", "cpu")
    monkeypatch.setenv("DERM_PRECISION", "bfloat16")
    distances = paired_cosine_distances(extract_features(MOBILENET, PIXELS), compute_timm_features(MOBILENET, PIXELS))
    assert distances.mean() < 0.02


@pytest.mark.slow
def test_extract_features_recomputes_only_for_changed_pixels(install_random_weights):
    install_random_weights("test_resnet")
    expected = extract_features("test_resnet", PIXELS)
    np.testing.assert_array_equal(extract_features("test_resnet", PIXELS.copy()), expected)
    assert len(list(get_cache_directory().glob("features/*/*.npy"))) == 1
    changed = PIXELS.copy()
    changed[3, :20] = 0
    assert np.flatnonzero((extract_features("test_resnet", changed) != expected).any(axis=1)).tolist() == [3]


def test_extract_features_preserves_global_random_state(install_random_weights):
    install_random_weights("test_resnet")
    expected = torch.get_rng_state()
    extract_features("test_resnet", PIXELS[:1])
    assert torch.equal(torch.get_rng_state(), expected)


def test_compute_cached_activations_recomputes_for_other_weights():
    inputs = [np.ones((3, 2), np.float32)]
    outputs = [compute_cached_activations(nn.Linear(2, 2), inputs)[0] for _ in range(2)]
    assert not np.array_equal(*outputs)


def test_iterate_activations_rejects_float16_overflow():
    with pytest.raises(DermError, match=r"'large' reach 7e\+04"):
        list(iterate_activations(nn.Identity(), [np.float32([[70_000]])], CPU, "large"))


@pytest.mark.parametrize("thread_count", [1, 4])
def test_iterate_activations_yields_ordered_batches_and_restores_threads(thread_count, monkeypatch, request):
    original_count = torch.get_num_threads()
    request.addfinalizer(lambda: torch.set_num_threads(original_count))
    torch.set_num_threads(thread_count)
    monkeypatch.setenv("DERM_FROZEN_BATCH_SIZE", "")
    set_frozen_batch_size(3)
    rows = np.arange(200, dtype=np.float32)[:, None]
    batches = [batch[0] for batch in iterate_activations(nn.Identity(), [rows], CPU, "")]
    assert [len(batch) for batch in batches] == [3] * 66 + [2]
    np.testing.assert_array_equal(np.concatenate(batches), rows)
    assert torch.get_num_threads() == thread_count


@pytest.mark.parametrize(("image_size", "expected"), [(32, 32), (96, 21), (224, 8)])
def test_iterate_activations_scales_cpu_batch_size_by_pixel_count(image_size, expected, monkeypatch):
    monkeypatch.delenv("DERM_FROZEN_BATCH_SIZE", raising=False)
    pixels = np.zeros((40, image_size, image_size, 3), np.uint8)
    first_batch, *_ = iterate_activations(nn.Identity(), [pixels], CPU, "")
    assert len(first_batch[0]) == expected


def test_extract_features_loads_backbone_once(install_random_weights, monkeypatch):
    install_random_weights("test_resnet")
    extract_features("test_resnet", PIXELS[:1])
    monkeypatch.setattr("derm_utils.models.features.load_backbone", pytest.fail)
    assert len(extract_features("test_resnet", PIXELS[:2])) == 2
