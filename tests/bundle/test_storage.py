import json
import pickle
import zipfile

import numpy as np
import pytest
import safetensors.torch
import torch
from scipy.special import expit, logit
from sklearn.svm import SVC
from torch import nn

from derm_utils.bundle import storage
from derm_utils.bundle.combiner import serialize_estimators
from derm_utils.bundle.model import Bundle, EnsembleMember
from derm_utils.bundle.storage import load_bundle, save_bundle
from derm_utils.core.errors import DermError
from derm_utils.models.backbones import load_backbone, split_backbone
from derm_utils.models.device import use_seed
from derm_utils.models.networks import Classifier
from derm_utils.models.tta import TtaTransform
from tests.bundle.format_1 import (
    ENSEMBLE,
    MANIFEST,
    MEAN,
    PIXELS,
    SPLIT_MEMBER,
    STD,
    TRANSFORMER_MEMBER,
    WHOLE_MEMBER,
    create_modules,
    write_bundle,
)

IMAGES = torch.tensor(PIXELS).permute(0, 3, 1, 2)


# The expected probabilities were computed by release 0.1.0, which defined format 1.
@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, [0.129944, 0.129487, 0.129432]),
        (ENSEMBLE, [0.703866, 0.666382, 0.686033]),
        pytest.param({"members": [TRANSFORMER_MEMBER]}, [0.951655, 0.010264, 0.203941], marks=pytest.mark.slow),
    ],
)
def test_load_bundle_reproduces_format_1_probabilities(changes, expected, tmp_path):
    actual = load_bundle(write_bundle(tmp_path / "model.bundle", **changes)).probabilities(PIXELS)
    np.testing.assert_allclose(actual, expected, atol=2e-5)


@torch.no_grad()
def test_load_bundle_computes_documented_steps(bundle_path):
    network, head = create_modules(SPLIT_MEMBER)
    member_probabilities = head(network((IMAGES - MEAN) / STD))[:, 0].sigmoid().double().numpy()
    expected = expit(3 * (logit(member_probabilities) - 1) / 2 - 0.5)
    np.testing.assert_allclose(load_bundle(str(bundle_path)).probabilities(PIXELS), expected, atol=2e-5)


def test_save_bundle_keeps_loaded_trunk_without_request(bundle_path, tmp_path):
    expected = load_bundle(bundle_path)
    save_bundle(expected, tmp_path / "saved.bundle")
    actual = load_bundle(tmp_path / "saved.bundle")
    np.testing.assert_array_equal(actual.probabilities(PIXELS), expected.probabilities(PIXELS))


def test_save_bundle_writes_format_1(tmp_path):
    changes = ENSEMBLE | {"members": [WHOLE_MEMBER]}
    original_path = write_bundle(tmp_path / "original.bundle", **changes)
    save_bundle(load_bundle(original_path), tmp_path / "saved.bundle")
    with zipfile.ZipFile(tmp_path / "saved.bundle") as actual, zipfile.ZipFile(original_path) as expected:
        assert json.loads(actual.read("manifest.json")) == MANIFEST | changes
        assert sorted(actual.namelist()) == sorted(expected.namelist())
        for name in ("backbone-0.safetensors", "head-0.safetensors"):
            torch.testing.assert_close(*(safetensors.torch.load(archive.read(name)) for archive in (actual, expected)))


@pytest.mark.parametrize(
    "name",
    [
        "test_efficientnet",
        pytest.param("test_vit", marks=pytest.mark.slow),
        pytest.param("mambaout_femto", marks=pytest.mark.slow),  # channels-last
        pytest.param("levit_128s", marks=pytest.mark.slow),  # a fixed input size, and non-persistent buffers
    ],
)
def test_save_bundle_keeps_trained_tail(name, install_random_weights, tmp_path):
    with use_seed(0):
        install_random_weights(name)
        split = split_backbone(load_backbone(name), 4)
        classifier = Classifier(split.tail, nn.Sequential(nn.Linear(split.channel_count, 1)))
        bundle = Bundle([EnsembleMember(name, 4, split.trunk, classifier)], [], 0.5, ["a", "b"], 48, {})
        untrained = bundle.probabilities(PIXELS)
        for parameter in classifier.features.parameters():
            parameter.data += 0.2 * torch.randn_like(parameter)
    save_bundle(bundle, tmp_path / "model.bundle")
    loaded = load_bundle(tmp_path / "model.bundle")
    np.testing.assert_array_equal(loaded.probabilities(PIXELS), bundle.probabilities(PIXELS))
    assert not np.allclose(loaded.probabilities(PIXELS), untrained)
    assert loaded.compute_grad_cam(PIXELS[0], True).shape == (48, 48)


@torch.no_grad()
def test_bundle_averages_views_and_sums_positive_classes(tmp_path):
    members = load_bundle(
        write_bundle(tmp_path / "a.bundle", members=[WHOLE_MEMBER] * 2, steps=[{"kind": "mean"}])
    ).members
    members[1].classifier.head[-1].weight *= -1
    views = [TtaTransform(48), TtaTransform(48, horizontal_flip=True), TtaTransform(24, 0.5, vertical_flip=True)]
    save_bundle(Bundle(members, [{"kind": "mean"}], 0.5, ["other", "melanoma"], 48, {}, views), tmp_path / "b.bundle")
    view_images = [IMAGES, IMAGES.flip(3), IMAGES[:, :, 12:36, 12:36].flip(2)]
    negative = [member.classifier.eval()(images).softmax(1)[:, 1] for member in members for images in view_images]
    expected = 1 - torch.stack(negative).mean(0)
    np.testing.assert_allclose(load_bundle(tmp_path / "b.bundle").probabilities(PIXELS), expected, atol=1e-5)


def test_save_bundle_rejects_unsupported_layer_and_writes_nothing(bundle_path, tmp_path):
    bundle = load_bundle(bundle_path)
    bundle.members[0].classifier.head.append(nn.Softplus())
    with pytest.raises(DermError, match="Softplus"):
        save_bundle(bundle, tmp_path / "new" / "model.bundle")
    assert not list((tmp_path / "new").iterdir())


def test_serialize_estimators_rejects_unsupported_estimator():
    with pytest.raises(DermError, match="SVC"):
        serialize_estimators(SVC())


HUGE_LAYER = {"kind": "Linear", "in_features": 10**7, "out_features": 10**7, "bias": True}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"format_version": 3}, "bundle format 3"),
        ({"image_size": 10**6}, "image_size=1000000 .* 1 to 1024"),
        ({"views": [{"side": 10**6}]}, "side=1000000 .* 1 to 1024"),
        ({"views": [{"side": 48, "share": 0}]}, "share=0 must be above 0"),
        ({"views": [{"side": 48}] * 65}, "65 views exceed the limit of 64"),
        ({"classes": ["benign"]}, "must have two names"),
        ({"threshold": float("nan")}, "threshold=nan"),
        ({"steps": [{"kind": "median"}]}, "unknown kind='median'"),
        ({"steps": [{"kind": "logistic", "weights": [1, 2], "bias": 0}]}, "not a valid model bundle"),
        ({"members": [SPLIT_MEMBER | {"head": [{"kind": "DataParallel"}]}]}, "not a valid model bundle.*DataParallel"),
        ({"members": [SPLIT_MEMBER | {"head": [HUGE_LAYER]}]}, "size mismatch"),
        ({"members": [SPLIT_MEMBER | {"backbone": "hf-hub:a/b"}]}, "no backbone"),
        ({"members": [SPLIT_MEMBER | {"backbone": "test_resnet"}]}, "do not match backbone 'test_resnet'"),
    ],
)
def test_load_bundle_rejects_invalid_manifest(changes, message, bundle_path, tmp_path):
    with zipfile.ZipFile(bundle_path) as source, zipfile.ZipFile(tmp_path / "model.bundle", "w") as target:
        target.writestr("manifest.json", json.dumps(MANIFEST | changes))
        for name in ("backbone-0.safetensors", "head-0.safetensors"):
            target.writestr(name, source.read(name))
    with pytest.raises(DermError, match=message):
        load_bundle(tmp_path / "model.bundle")


def test_load_bundle_rejects_oversized_archive(bundle_path, monkeypatch):
    monkeypatch.setattr(storage, "MAX_BYTES", 1000)
    with pytest.raises(DermError, match="more than the limit of 1,000"):
        load_bundle(bundle_path)


@pytest.mark.parametrize("content", ["truncated", "pickle"])
def test_load_bundle_rejects_other_content(content, bundle_path, tmp_path):
    path = tmp_path / "model.bundle"
    path.write_bytes(bundle_path.read_bytes()[:100_000] if content == "truncated" else pickle.dumps(MANIFEST))
    with pytest.raises(DermError, match="not a valid model bundle"):
        load_bundle(path)


def test_load_bundle_rejects_directory(tmp_path):
    with pytest.raises(DermError, match="cannot be read"):
        load_bundle(tmp_path)
