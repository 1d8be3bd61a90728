import numpy as np
import pytest
import torch
from torch import nn

from derm_utils.models.device import get_device_config
from derm_utils.models.grad_cam import compute_grad_cam, compute_heat_fraction
from derm_utils.models.networks import Classifier


@pytest.mark.parametrize(("is_positive", "expected"), [(True, [[1, 0], [3, 0]]), (False, [[0, 2], [0, 0]])])
def test_compute_grad_cam_arranges_tokens_as_image(is_positive, expected):
    tokens = np.float32([[[9, 9], [1, 0], [0, 2], [3, 0], [0, 0]]])  # a class token, then 2 × 2 patches
    head = nn.Linear(2, 2, bias=False)
    head.weight.data = torch.tensor([[0.0, 5], [5, 0]])
    model = get_device_config().move_model(Classifier(nn.Identity(), nn.Sequential(head)))
    actual = compute_grad_cam(model, model.features.last_map, [tokens], 0, is_positive, positive=[1])
    np.testing.assert_allclose(actual, expected, atol=1e-6)


class PositionWeightedNetwork(nn.Module):
    """Its logit is 3 times the first position of the first channel, minus the last position of that channel."""

    def __init__(self):
        super().__init__()
        self.last_map = nn.Identity()

    def forward(self, maps):
        maps = self.last_map(maps * 1)
        return 3 * maps[:, :1, 0, 0] - maps[:, :1, 1, 1]


@pytest.mark.parametrize(("is_positive", "expected"), [(True, [[0.5, 1], [0, 2]]), (False, [[0, 0], [1.5, 0]])])
def test_compute_grad_cam_averages_gradient_over_positions(is_positive, expected):
    network = PositionWeightedNetwork()
    maps = np.array([[[[1, 2], [-3, 4]], [[9, 9], [9, 9]]]], np.float32)  # α is (3 - 1) / 4 and 0
    assert (
        compute_grad_cam(network, network.last_map, [maps.transpose(0, 2, 3, 1)], 0, is_positive).tolist() == expected
    )


@pytest.mark.parametrize(
    ("heatmap", "expected"), [([[1, 1], [1, 1]], 0.25), ([[3, 1], [0, 0]], 0.75), ([[0, 0], [0, 0]], np.nan)]
)
def test_compute_heat_fraction_on_worked_cases(heatmap, expected):
    mask = np.array([[True, False], [False, False]])
    assert compute_heat_fraction(np.array(heatmap), mask) == pytest.approx(expected, nan_ok=True)
