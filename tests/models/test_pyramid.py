import numpy as np
import pytest
import timm
import torch

from derm_utils.core.errors import DermError
from derm_utils.models.architectures import create_network
from derm_utils.models.backbones import Backbone
from derm_utils.models.networks import PooledFeatures
from derm_utils.models.pyramid import FeaturePyramid, compute_center_weights


@pytest.mark.parametrize(("cell_count", "expected"), [(1, [1]), (3, [0.5, 2, 0.5]), (4, [0, 2, 2, 0])])
def test_compute_center_weights_on_worked_cases(cell_count, expected):
    np.testing.assert_allclose(compute_center_weights(cell_count), expected)


@torch.no_grad()
def test_feature_pyramid_pools_each_stage_over_image_and_center():
    backbone = Backbone(timm.create_model("test_resnet", num_classes=0))
    reference = timm.create_model("test_resnet", features_only=True).eval()
    reference.load_state_dict(backbone.network.state_dict())
    images = torch.randint(0, 256, (2, 3, 128, 128), dtype=torch.uint8)
    stages = reference(backbone.preprocess(images))[::-1]
    centers = [stage.unflatten(2, (4, -1)).unflatten(4, (4, -1))[:, :, 1:3, :, 1:3] for stage in stages]
    expected = torch.cat([values.flatten(2).mean(2) for values in [*stages, *centers]], dim=1)
    torch.testing.assert_close(PooledFeatures(FeaturePyramid(backbone))(images), expected)


def test_feature_pyramid_rejects_network_without_stages():
    with pytest.raises(DermError, match="does not expose its stages"):
        FeaturePyramid(Backbone(create_network("squeezenet1_1")))
