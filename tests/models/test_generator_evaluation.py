import numpy as np
import pytest
import torch

from derm_utils.data.load import load_dataset
from derm_utils.models import class_logits
from derm_utils.models.architectures import create_network
from derm_utils.models.generator_evaluation import evaluate_generated_images

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("name", ["mobilenetv3_small_050", "test_convnext", "test_vit"])
def test_class_logits_match_whole_timm_model(name, monkeypatch):
    monkeypatch.setenv("DERM_PRECISION", "float32")
    network = create_network(name).eval()  # random weights need no download
    monkeypatch.setattr(class_logits, "load_pretrained_network", lambda _: network)
    images = np.random.default_rng(0).integers(0, 256, (2, 64, 64, 3), np.uint8)
    inputs = (images / 255 - network.pretrained_cfg["mean"]) / network.pretrained_cfg["std"]
    with torch.no_grad():
        expected = network(torch.from_numpy(inputs).float().permute(0, 3, 1, 2)).numpy()
    actual = class_logits.extract_class_logits(name, images)
    np.testing.assert_allclose(actual, expected, atol=2e-3 * np.abs(expected).max() + 1e-7)


def test_class_logits_are_none_without_classification_head(monkeypatch):
    monkeypatch.setattr(class_logits, "load_pretrained_network", lambda name: create_network(name, num_classes=0))
    assert class_logits.extract_class_logits("test_vit", np.zeros((2, 64, 64, 3), np.uint8)) is None


def test_evaluate_generated_images_separates_copies_from_noise():
    dataset = load_dataset("drawn", size=64)
    images = dataset.pixels[np.unique(dataset.groups, return_index=True)[1][:72]]
    noise = np.random.default_rng(0).integers(0, 256, images[12:].shape, np.uint8)
    evaluation = evaluate_generated_images(
        {"copier": images[:12], "noise": noise},
        training_images=images[:12],
        held_out_images=images[12:],
        held_out_groups=np.arange(60),
        extractor="resnet18.a1_in1k",
        extractor_size=64,
    )
    metrics = evaluation.metrics.set_index("source")
    assert metrics["copies"].to_dict() == {"copier": 12, "noise": 0, "held_out": 0}
    assert metrics["fid"].sort_values().index.tolist() == ["copier", "held_out", "noise"]
    assert metrics["auc"]["noise"] > 0.95
    np.testing.assert_array_equal(*evaluation.nearest_pairs["copier"])
    assert len(evaluation.novel_images["copier"]) == 0
    np.testing.assert_array_equal(evaluation.novel_images["noise"], noise[:16])
