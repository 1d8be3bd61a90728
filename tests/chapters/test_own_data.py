"""The method cells of the chapter own_data, and one whole run on a user's files."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy.special import softmax
from sklearn.metrics import roc_auc_score

from derm_utils.bundle import load_bundle, save_bundle
from derm_utils.cli.app import main
from derm_utils.core.cells import load_definitions, load_settings
from derm_utils.core.errors import DermError
from derm_utils.data.dataset import Dataset
from derm_utils.data.images import decode_image
from derm_utils.records.storage import RECORD_NAME, load_record
from tests.helpers import replace_labels
from tests.models.conftest import hub_cache, install_random_weights  # noqa: F401

ROWS = np.arange(60)
FOLDS = ROWS // 4 % 3  # interleaved, so that results must be put back into image order
TINY_PARAMETERS = {"backbones": "test_resnet", "image_size": 32, "view_count": 2, "fine_tuning_epochs": 1}


@pytest.fixture(scope="module")
def chapter():
    return load_definitions("own_data", **TINY_PARAMETERS)


def make_dataset(class_count):
    """60 independent images, whose brightness depends on the class."""
    labels = ROWS % class_count
    pixels = np.random.default_rng(0).integers(0, 100, (60, 32, 32, 3)) + 20 * labels[:, None, None, None]
    cases = pd.DataFrame({"image": ROWS.astype(str), "label": labels, "group": ROWS})
    task = "binary" if class_count == 2 else "multiclass"
    return Dataset("clinic", task, tuple("abc"[:class_count]), cases, pixels.astype(np.uint8), np.empty(0))


def make_features(labels, signal, seed=0):
    noise = np.random.default_rng(seed).normal(size=(1, len(labels), 6))
    return noise + signal * np.eye(6)[labels]


def run_nested(chapter, dataset, features):
    candidates = chapter.list_candidates(list(features), [0.1], fine_tunes=False)["proposed"]
    predictions = {}
    for learner in candidates[0]:
        predict = partial(chapter.predict_with_probe, features[learner.backbone], dataset.labels, learner.penalty)
        predictions[learner] = chapter.cross_predict(predict, dataset, FOLDS)
    return chapter.evaluate_nested(candidates, predictions, dataset.labels, FOLDS)


@pytest.mark.parametrize("class_count", [2, 3])
def test_fit_probe_minimizes_documented_objective(chapter, class_count):
    labels = ROWS % class_count
    features = 5 + 3 * make_features(labels, signal=1)
    probe = chapter.fit_probe(features, labels, penalty=0.01)
    scale = features[0].std(0) * 6**0.5
    errors = probe.predict(features) - np.eye(class_count)[labels]
    gradient = errors.T @ ((features[0] - features[0].mean(0)) / scale) / 60 + 0.01 * probe.weights * scale
    np.testing.assert_allclose(gradient[-1], 0, atol=2e-4)
    np.testing.assert_allclose(errors.mean(0), 0, atol=2e-4)


def test_fit_probe_accepts_constant_features(chapter):
    features = np.ones((1, 60, 4))
    np.testing.assert_allclose(chapter.fit_probe(features, ROWS % 2, penalty=0.01).predict(features), 0.5)


def encode_training_folds(train, test):
    """Column 0 is a bit mask of the training folds, and column 1 is the test row."""
    return {"probabilities": np.column_stack([np.full(len(test), (2 ** np.unique(FOLDS[train])).sum()), test])}


def test_cross_predict_excludes_test_fold_and_image_fold(chapter):
    actual = chapter.cross_predict(encode_training_folds, make_dataset(2), FOLDS)
    for test_fold in range(3):
        np.testing.assert_array_equal(actual[test_fold, :, 0], 0b111 & ~(2**test_fold | 2**FOLDS))
        np.testing.assert_array_equal(actual[test_fold, :, 1], ROWS)


def test_cross_predict_rejects_class_missing_from_training(chapter):
    dataset = replace_labels(make_dataset(2), (FOLDS == 0).astype(int))
    with pytest.raises(DermError, match="Class 'b' lies in at most two"):
        chapter.cross_predict(encode_training_folds, dataset, FOLDS)


@pytest.mark.parametrize("class_count", [2, 3])
def test_evaluate_nested_ignores_test_labels(chapter, class_count):
    dataset = make_dataset(class_count)
    features = {name: make_features(dataset.labels, 1, seed) for seed, name in enumerate("xy")}
    corrupted = replace_labels(dataset, (dataset.labels + (FOLDS == 1)) % class_count)
    expected, actual = (run_nested(chapter, images, features).classify(0.9) for images in (dataset, corrupted))
    np.testing.assert_array_equal(actual.score[FOLDS == 1], expected.score[FOLDS == 1])
    np.testing.assert_array_equal(actual.predicted[FOLDS == 1], expected.predicted[FOLDS == 1])
    assert not np.allclose(actual.score[FOLDS != 1], expected.score[FOLDS != 1])


def test_evaluate_nested_returns_scores_in_image_order(chapter):
    dataset = replace_labels(make_dataset(2), np.random.default_rng(0).integers(0, 2, 60))
    result = run_nested(chapter, dataset, {"x": make_features(dataset.labels, signal=6)})
    assert roc_auc_score(dataset.labels, result.scores) > 0.99


def test_select_model_prefers_informative_learner(chapter):
    labels = ROWS % 2
    candidates = chapter.list_candidates(["noise", "signal"], [0.1], fine_tunes=False)["proposed"]
    noise, signal = candidates[0]
    out_of_fold = {
        noise: softmax(make_features(labels, signal=0)[0, :, :2], axis=1),
        signal: 0.45 + 0.1 * np.eye(2)[labels],
    }
    assert chapter.select_model(candidates, out_of_fold, labels).candidate == (signal,)


def test_compute_learning_curve_doubles_training_images(chapter):
    dataset = make_dataset(2)
    features = {"x": make_features(dataset.labels, signal=1)}
    curve = chapter.compute_learning_curve(features, dataset, run_nested(chapter, dataset, features), seed=0)
    assert curve["images"].tolist() == [6, 10, 20, 40]
    np.testing.assert_allclose(curve["gain"], curve["value"].diff())


@pytest.mark.parametrize(
    ("mode", "group_count", "device", "expected"),
    [
        ("auto", 1000, "cuda", True),
        ("auto", 999, "cuda", False),
        ("auto", 5000, "cpu", False),
        ("always", 50, "cpu", True),
        ("never", 5000, "cuda", False),
    ],
)
def test_should_fine_tune_needs_data_and_hardware(chapter, mode, group_count, device, expected):
    assert chapter.should_fine_tune(mode, group_count, device) == expected


def test_mask_interior_keeps_only_border(chapter):
    pixels = np.zeros((1, 40, 40, 3), np.uint8)
    expected = np.pad(np.full((32, 32), 128), 4)
    np.testing.assert_array_equal(chapter.mask_interior(pixels)[0, :, :, 0], expected)
    assert not pixels.any()


@pytest.mark.parametrize(
    ("parameters", "message"),
    [({"backbones": "a,a"}, "must not repeat"), ({"positive_fraction": 0.25}, "needs a sample_size")],
)
def test_settings_reject_inconsistent_parameters(parameters, message):
    with pytest.raises(DermError, match=message):
        load_settings("own_data", parameters)


@pytest.mark.slow
@pytest.mark.parametrize(("class_count", "fine_tunes"), [(2, False), (2, True), (3, True)])
def test_saved_bundle_reproduces_selected_model(
    chapter,
    class_count,
    fine_tunes,
    install_random_weights,  # noqa: F811
    tmp_path,
    monkeypatch,
):
    monkeypatch.setenv("DERM_PRECISION", "float32")
    install_random_weights("test_resnet")
    dataset = make_dataset(class_count)
    features = chapter.extract_view_features("test_resnet", dataset.pixels, view_count=2)
    outputs = {
        chapter.Learner("test_resnet", 0.1): chapter.predict_with_probe(features, dataset.labels, 0.1, ROWS, ROWS)
    }
    if fine_tunes:
        outputs[chapter.Learner("test_resnet", None)] = chapter.predict_fine_tuned(
            "test_resnet", dataset, 2, 1, 0, ROWS, ROWS
        )
    predictions = {learner: output["probabilities"] for learner, output in outputs.items()}
    selection = chapter.select_model([tuple(predictions)], predictions, dataset.labels)
    save_bundle(chapter.build_bundle(selection, {"test_resnet": features}, dataset, chapter.settings), tmp_path / "b")

    model = load_bundle(tmp_path / "b")
    actual = model.predict(dataset.pixels)
    np.testing.assert_allclose(actual.probabilities, selection.calibrate(selection.probabilities), atol=5e-3)
    assert actual.is_out_of_distribution.mean() < 0.1
    assert model.compute_grad_cam(dataset.pixels[0], class_count - 1).shape == (32, 32)


@pytest.mark.slow
def test_run_writes_multiclass_report_with_literal_names(tmp_path):
    classes = ["50% & $_x", "=cmd", "b"]
    rng = np.random.default_rng(0)
    for index in range(72):
        directory = tmp_path / "images" / ("test" if index >= 60 else "train") / classes[index % 3]
        directory.mkdir(parents=True, exist_ok=True)
        pixels = rng.integers(0, 120, (16, 16, 3)) + 100 * np.eye(3)[index % 3]
        Image.fromarray(pixels.astype(np.uint8)).resize((64, 64)).save(directory / f"{index}.png")
    output = tmp_path / "run"
    parameters = {"task": "all", "backbones": "mobilenetv2_100.ra_in1k", "fold_count": "3", "output_dir": str(output)}
    options = [argument for item in parameters.items() for argument in ("-p", *item)]
    assert main(["run", "own_data", "--profile", "demo", "--dataset", str(tmp_path / "images"), *options]) == 0

    table = pd.read_csv(output / "predictions.csv")
    assert set(table["label"]) == {"50% & $_x", "'=cmd", "b"}
    assert table["fold"].value_counts().to_dict() == {"0": 20, "1": 20, "2": 20, "holdout": 12}
    assert (table["label"] == table["prediction"]).mean() > 0.9
    image = decode_image(tmp_path / "images" / "test" / "b" / "71.png", 64)
    expected = table.filter(like="probability_")[table["image"] == 71]
    np.testing.assert_allclose(load_bundle(output / "own_data.bundle").probabilities(image[None]), expected, atol=1e-2)
    expected_aucs = load_record(output / RECORD_NAME).metrics.query("metric == 'auc'")["value"]
    np.testing.assert_allclose(pd.read_csv(output / "metrics.csv").query("metric == 'auc'")["value"], expected_aucs)
    assert r"95\% intervals" in (output / "metrics.tex").read_text("utf-8")
    assert r"50\% \& \$\_x" in (output / "tables" / "classes.tex").read_text("utf-8")
    assert "(50% & $_x: 20, =cmd: 20, b: 20)" in (output / "methods.txt").read_text("utf-8")
    assert (output / "figures" / "learning-curve.pdf").exists()
