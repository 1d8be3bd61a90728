import numpy as np
import pytest
import torch

from derm_utils.data import shifts
from derm_utils.data.appearance import measure_appearance

SKIN = (210, 160, 140)
AXIS = np.linspace(-1, 1, 128)
MASKS = np.tile(np.hypot(AXIS[:, None], AXIS) < 0.4, (8, 1, 1))
IMAGES = np.where(MASKS[..., None], (120, 70, 50), SKIN).astype(np.uint8)
ARTIFACTS = {"border_area": shifts.add_dark_borders, "line_area": shifts.add_rulers, "marker_area": shifts.add_markers}


def test_rescale_images_moves_and_shrinks_content():
    actual = shifts.rescale_images(
        torch.ones(1, 8, 8, 1), torch.tensor([0.5]), centers=torch.tensor([[0.5, -0.5]]), fill=torch.tensor([[7.0]])
    )
    expected = np.full((8, 8), 7)
    expected[:4, 4:] = 1
    np.testing.assert_allclose(actual[0, ..., 0], expected, atol=1e-5)


def test_shrink_lesions_pads_with_skin():
    actual = shifts.apply_shift(shifts.shrink_lesions, IMAGES, seed=0)
    area_ratios = (actual[..., 0] < 165).mean((1, 2)) / MASKS.mean()
    assert ((area_ratios > 0.08) & (area_ratios < 0.38)).all()
    assert (actual[:, 0] == SKIN).all()


def test_jitter_colors_scales_with_strength():
    images = torch.tensor(IMAGES).float()
    torch.testing.assert_close(shifts.jitter_colors(images, strength=0), images)
    assert len(shifts.jitter_colors(images)[:, 0, 0].unique(dim=0)) == len(images)


def test_artifacts_with_zero_probability_change_nothing():
    images = torch.tensor(IMAGES).float()
    assert torch.equal(shifts.add_artifacts(images, probability=0), images)


def test_apply_shift_depends_only_on_seed():
    first, repeated, other = (shifts.apply_shift(shifts.jitter_colors, IMAGES, seed) for seed in (0, 0, 1))
    assert np.array_equal(first, repeated)
    assert not np.array_equal(first, other)


def test_appearance_of_plain_image():
    actual = measure_appearance(IMAGES[:1], MASKS[:1]).iloc[0].to_dict()
    expected = {"lesion_area": np.pi * 0.4**2 / 4, "redness": np.log(210 / np.sqrt(160 * 140))}
    assert actual == pytest.approx(expected | dict.fromkeys(ARTIFACTS, 0), abs=0.004)


@pytest.mark.parametrize("measurement", ARTIFACTS)
def test_appearance_detects_each_simulated_artifact(measurement):
    actual = measure_appearance(shifts.apply_shift(ARTIFACTS[measurement], IMAGES, seed=0), MASKS)
    assert actual[list(ARTIFACTS)].mean().idxmax() == measurement
    assert actual[measurement].mean() > 0.005


def test_appearance_is_finite_without_skin():
    assert np.isfinite(measure_appearance(np.zeros_like(IMAGES[:1]), np.ones((1, 8, 8))).to_numpy()).all()
