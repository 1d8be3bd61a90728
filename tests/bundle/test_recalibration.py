import json
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy.special import expit
from sklearn.metrics import roc_auc_score

from derm_utils.bundle.model import Bundle
from derm_utils.bundle.recalibration import recalibrate_bundle
from derm_utils.bundle.storage import load_bundle
from derm_utils.cli.app import main
from derm_utils.core.errors import DermError
from derm_utils.data.dataset import Dataset

# Its "pixels" are already probabilities.
BUNDLE = Bundle(
    members=[SimpleNamespace(compute_outputs=lambda pixels: (pixels, None))],
    steps=[{"kind": "mean"}],
    threshold=0.5,
    classes=["benign", "melanoma"],
    image_size=1,
    metadata={"dataset": "source"},
)


def make_dataset(negative_count=100, positive_count=50, **columns):
    labels = np.repeat([0, 1], [negative_count, positive_count])
    scores = expit(2 * labels + np.random.default_rng(0).normal(-4, 1, len(labels)))
    indices = np.arange(len(labels))
    cases = pd.DataFrame({"image": indices.astype(str), "label": labels, "group": indices, "split": ""} | columns)
    return Dataset("clinic", "binary", ("benign", "melanoma"), cases, scores, thumbnails=scores)


@pytest.fixture(scope="module")
def result():
    return recalibrate_bundle(BUNDLE, make_dataset())


def test_recalibrated_bundle_restores_sensitivity_and_prevalence(result):
    dataset = make_dataset()
    probabilities = result.bundle.probabilities(dataset.pixels)
    assert (probabilities[dataset.labels == 1] >= result.bundle.threshold).sum() == 48  # 95% of 50, rounded up
    assert probabilities.mean() == pytest.approx(1 / 3, abs=0.001)


def test_recalibrated_bundle_keeps_ranking(result):
    scores = make_dataset().pixels
    np.testing.assert_array_equal(result.bundle.probabilities(scores).argsort(), scores.argsort())


def test_report_compares_before_and_after(result):
    dataset = make_dataset()
    actual = result.metrics.set_index(["stage", "metric"])["value"]
    assert actual["after", "auc"] == pytest.approx(roc_auc_score(dataset.labels, dataset.pixels))
    assert actual["before", "sensitivity"] == (dataset.pixels[100:] >= 0.5).mean() < 0.1
    assert actual["after", "sensitivity"] > 0.9


def test_report_is_cross_validated_at_the_minimum_count():
    # The threshold is the lowest positive score, so that case is missed only by a fit that has not seen it.
    actual = recalibrate_bundle(BUNDLE, make_dataset(positive_count=45), confidence=0.9).metrics
    assert actual.set_index(["stage", "metric"])["value"]["after", "sensitivity"] == pytest.approx(44 / 45)


def test_recalibration_ignores_groups_of_the_test_split(result):
    dataset = make_dataset()
    extra_cases = pd.DataFrame({"image": ["x", "y"], "label": 1, "group": 999, "split": ["test", "train"]})
    cases = pd.concat([dataset.cases, extra_cases], ignore_index=True)
    actual = recalibrate_bundle(BUNDLE, replace(dataset, cases=cases, pixels=np.append(dataset.pixels, [0, 0]))).bundle
    assert (actual.steps, actual.threshold) == (result.bundle.steps, result.bundle.threshold)


@pytest.mark.parametrize(
    ("dataset", "options", "expected"),
    [
        (make_dataset(negative_count=19), {}, "needs 20 independent groups .* of class 'benign'.* has 19"),
        (make_dataset(group=np.arange(150) // 5), {}, "needs 20 independent groups .* of class 'melanoma'.* has 10"),
        (make_dataset(), {"confidence": 0.95}, "needs 59 independent groups"),
        (make_dataset(), {"sensitivity": 0.99}, "needs 99 independent groups"),
        (make_dataset(), {"sensitivity": 1}, "sensitivity=1 must be"),
        (replace(make_dataset(), name="source"), {}, "trained on a dataset named 'source'"),
        (replace(make_dataset(), classes=("Melanoma", "nevus")), {}, "are the reverse of the bundle's"),
        (replace(make_dataset(), pixels=1 - make_dataset().pixels), {}, "no better than chance"),
    ],
)
def test_recalibration_rejects_unusable_dataset(dataset, options, expected):
    with pytest.raises(DermError, match=expected):
        recalibrate_bundle(BUNDLE, dataset, **options)


def test_recalibration_rejects_multiclass_bundle():
    with pytest.raises(DermError, match="two classes, and this one has 3"):
        recalibrate_bundle(replace(BUNDLE, classes=["a", "b", "c"]), make_dataset())


def test_command_overwrites_no_file(tmp_path, capsys):
    path = tmp_path / "model.bundle"
    path.write_text("content")
    assert main(["recalibrate", str(path), "drawn", "--output", str(path)]) == 1
    assert "exists. Choose a new file" in capsys.readouterr().err
    assert path.read_text() == "content"


@pytest.mark.parametrize("value", ["95", "0", "nan", "high"])
def test_command_rejects_invalid_sensitivity(value, capsys):
    with pytest.raises(SystemExit):
        main(["recalibrate", "model.bundle", "drawn", "--output", "new.bundle", "--sensitivity", value])
    assert f"{value!r} is not a number above 0 and below 1" in capsys.readouterr().err


@pytest.mark.slow
def test_command_writes_a_bundle_with_the_reported_threshold(bundle_path, tmp_path, capsys):
    blocks = np.random.default_rng(0).integers(0, 256, (50, 16, 16, 3), np.uint8)
    pixels = blocks.repeat(3, axis=1).repeat(3, axis=2)
    scores = load_bundle(bundle_path).probabilities(pixels)
    is_positive = scores > np.median(scores)
    for index, image in enumerate(pixels):
        directory = tmp_path / "clinic" / ("melanoma" if is_positive[index] else "nevus")
        directory.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(directory / f"{index}.png")
    arguments = ["recalibrate", str(bundle_path), str(tmp_path / "clinic"), "--output"]

    assert main([*arguments, str(tmp_path / "text.bundle")]) == 0
    assert "25 groups of melanoma, taken as the bundle's =malignant" in capsys.readouterr().out
    assert main([*arguments, str(tmp_path / "new.bundle"), "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    bundle = load_bundle(tmp_path / "new.bundle")
    assert report["threshold"] == bundle.threshold
    assert report["positive_groups"] == bundle.metadata["recalibration"]["positive_groups"] == 25
    np.testing.assert_array_equal(bundle.probabilities(pixels) >= bundle.threshold, is_positive)
