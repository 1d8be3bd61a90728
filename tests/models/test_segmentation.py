import numpy as np
import pytest

from derm_utils.models.segmentation import compute_mean_dice, predict_masks, train_segmenter


def test_mean_dice_on_worked_masks():
    predicted = np.array([[[0.9, 0.9], [0.9, 0.1]], [[0, 0], [0, 0]]])
    expected_masks = np.zeros((2, 4, 4))
    expected_masks[0, :2, :2] = 1
    assert compute_mean_dice(predicted, expected_masks) == (0.5 + 1) / 2


@pytest.mark.slow
def test_segmenter_finds_squares_in_new_images():
    rng = np.random.default_rng(0)
    masks = np.zeros((96, 16, 16), np.float32)
    for mask, (top, left) in zip(masks, 2 * rng.integers(6, size=(96, 2)), strict=True):
        mask[top : top + 6, left : left + 6] = 1
    images = (rng.integers(150, 200, (96, 16, 16, 3)) - 100 * masks[..., None]).astype(np.uint8)
    segmenter = train_segmenter(images[:64], masks[:64], lambda *pair: pair, step_count=40, seed=0)
    assert compute_mean_dice(predict_masks(segmenter, images[64:]), masks[64:]) > 0.9
