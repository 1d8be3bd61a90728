import io
import itertools
import math
import subprocess
import sys
from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.special import expit, logit
from scipy.stats import binomtest
from sklearn.calibration import CalibratedClassifierCV
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import brier_score_loss, roc_auc_score
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from torch import nn

from derm_utils.bundle.combiner import apply_steps, serialize_estimators
from derm_utils.bundle.storage import load_bundle, save_bundle
from derm_utils.cli.app import main
from derm_utils.core.cells import load_definitions, load_settings
from derm_utils.core.errors import DermError
from derm_utils.core.hashing import compute_hash
from derm_utils.data.load import load_dataset
from derm_utils.data.splits import Split, split_dataset
from derm_utils.models import classifier_training
from derm_utils.models.architectures import create_network, load_pretrained_network
from derm_utils.models.backbones import Backbone, split_backbone
from derm_utils.models.device import get_device_config
from derm_utils.models.grad_cam import compute_grad_cam
from derm_utils.models.networks import Classifier
from derm_utils.models.trainer import train
from derm_utils.records.storage import RECORD_NAME, load_record
from derm_utils.stats.calibration import fit_calibrator
from tests.helpers import corrupt_test_rows, shuffle_labels
from tests.step_checks import assert_step_stays_on_device, use_device_code_paths

_rng = np.random.default_rng(0)
LABELS = (_rng.random(900) < 0.3).astype(int)
SCORES = expit(np.column_stack([LABELS * separation + _rng.normal(size=900) for separation in (2.5, 1, 0)]))
SMALL_PARAMETERS = {"image_size": 64, "folds": 2, "epoch_share": 0.05, "learning_rate_scale": 20, "protocols": "strict"}
SMALL_PARAMETERS |= {"seed_count": 1}


@pytest.fixture(scope="module")
def chapter():
    return load_definitions("stacking", **SMALL_PARAMETERS)


@pytest.fixture(scope="module")
def dataset():
    return load_dataset("drawn", size=SMALL_PARAMETERS["image_size"])


def restrict_configs(chapter, monkeypatch, name):
    for other_name in set(chapter.STACK_CONFIGS) - {name}:
        monkeypatch.delitem(chapter.STACK_CONFIGS, other_name)


def run_strict(chapter, dataset):
    backbones = chapter.cache_backbones(dataset.pixels, chapter.settings)
    return backbones, chapter.run_protocol(dataset, backbones, "strict", chapter.settings)


def test_predict_out_of_fold_matches_scikit_learn(chapter):
    indices = np.arange(100, 400)
    fold = np.random.default_rng(1).integers(0, 5, 300)

    def fit_and_predict(fitted, held_out):
        return LogisticRegression().fit(SCORES[fitted], LABELS[fitted]).predict_proba(SCORES[held_out])[:, 1]

    expected = cross_val_predict(
        LogisticRegression(), SCORES[indices], LABELS[indices], cv=PredefinedSplit(fold), method="predict_proba"
    )
    np.testing.assert_allclose(chapter.predict_out_of_fold(fit_and_predict, indices, fold), expected[:, 1])


@pytest.mark.parametrize(("variant", "expected"), [("paper", 20 + 5632 + 513), ("code", 20 + 5632 + 65664 + 129)])
def test_build_head_has_expected_parameter_count(chapter, variant, expected):
    assert sum(parameter.numel() for parameter in chapter.build_head(10, variant).parameters()) == expected


def test_weighted_cross_entropy_matches_hand_worked_value(chapter):
    logits = torch.tensor([math.log(4), math.log(3)])  # p = 0.8 and 0.75
    actual = chapter.compute_weighted_cross_entropy(logits, torch.tensor([1, 0]), prevalence=0.25)
    assert actual.item() == pytest.approx(-(3 * math.log(0.8) + math.log(0.25)) / 2)


def test_focal_loss_matches_hand_worked_value(chapter):
    logits = torch.tensor([math.log(4), math.log(3)])  # p = 0.8 and 0.75
    actual = chapter.compute_focal_loss(logits, torch.tensor([1, 0]), prevalence=0.25, smoothing=0)
    assert actual.item() == pytest.approx(-(2 * 0.2**2 * math.log(0.8) + 2 / 3 * 0.75**2 * math.log(0.25)) / 2)


def test_focal_loss_smooths_labels_by_default(chapter):
    actual = chapter.compute_focal_loss(torch.tensor([math.log(4)]), torch.tensor([1]), prevalence=0.5)
    expected = -((1 - 0.794) ** 2) * (0.99 * math.log(0.8) + 0.01 * math.log(0.2))
    assert actual.item() == pytest.approx(expected, rel=1e-5)


def build_base_model_task(chapter, architecture, trainable_layers, variant):
    """The task that `fit_base_model` trains, with random weights and 16 random images."""
    parts = split_backbone(Backbone(create_network(architecture, num_classes=0)), trainable_layers)
    outputs = parts.trunk(torch.randint(256, (16, 32, 32, 3), dtype=torch.uint8).permute(0, 3, 1, 2))
    subset = classifier_training._Subset(rows=np.arange(16), labels=np.arange(16) % 2)
    compute_loss = chapter.compute_focal_loss if variant == "code" else chapter.compute_weighted_cross_entropy
    return classifier_training._ClassifierTask(
        model=Classifier(parts.tail, chapter.build_head(parts.channel_count, variant)),
        inputs=[output.permute(0, 2, 3, 1).half().numpy() for output in outputs],
        training=subset,
        validation=subset,
        loss=partial(compute_loss, prevalence=subset.labels.mean()),
        config=classifier_training.TrainingConfig(epochs=2, learning_rate=1e-4, batch_size=2),
        seed=0,
    )


@pytest.mark.parametrize("variant", ["paper", "code"])
def test_base_model_step_stays_on_device(chapter, variant, monkeypatch):
    use_device_code_paths(monkeypatch)
    task = build_base_model_task(chapter, "test_efficientnet", 6, variant)
    task.model.train()
    assert_step_stays_on_device(lambda size: partial(task.train_step, torch.arange(size), torch.arange(size) % 2))


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
@pytest.mark.parametrize(
    ("architecture", "trainable_layers", "variant"),
    [("mobilenetv2_100", 7, "code"), ("tf_efficientnetv2_b0", 6, "paper"), ("densenet121", 5, "paper")],
)
def test_base_model_training_on_cuda_replays_graph(chapter, architecture, trainable_layers, variant):
    build_task = partial(build_base_model_task, chapter, architecture, trainable_layers, variant)
    task, _ = train(build_task, 2, seed=0, checkpoint=False)
    assert task.train_step.eager_reason is None and task.train_step.captures


def fit_toy_meta_learner(chapter, kind, variant):
    return chapter.fit_meta_learner(
        kind,
        SCORES[:500],
        LABELS[:500],
        validation_features=SCORES[500:700],
        validation_labels=LABELS[500:700],
        variant=variant,
        seed=0,
    )


@pytest.mark.parametrize("variant", ["paper", "code"])
@pytest.mark.parametrize("kind", ["logistic", "xgboost"])
def test_meta_learner_beats_mean_of_unequal_base_models(chapter, kind, variant):
    stacked = fit_toy_meta_learner(chapter, kind, variant).predict_proba(SCORES[700:])[:, 1]
    assert roc_auc_score(LABELS[700:], stacked) > roc_auc_score(LABELS[700:], SCORES[700:].mean(1))


@pytest.mark.parametrize(("kind", "variant"), [("logistic", "paper"), ("xgboost", "paper"), ("xgboost", "code")])
def test_meta_learner_survives_serialization(chapter, kind, variant):
    meta_learner = fit_toy_meta_learner(chapter, kind, variant)
    actual = apply_steps(serialize_estimators(meta_learner), SCORES[700:])
    np.testing.assert_allclose(actual, meta_learner.predict_proba(SCORES[700:])[:, 1], atol=1e-7)


def test_calibrated_logistic_regression_matches_scikit_learn(chapter, monkeypatch):
    def fit_smoothed_calibrator(scores, labels):
        """Platt scaling with smoothed targets and no penalty, as in scikit-learn."""
        negative_count, positive_count = np.bincount(labels)
        targets = np.where(labels == 1, (positive_count + 1) / (positive_count + 2), 1 / (negative_count + 2))
        regression = LogisticRegression(alpha=1e-9).fit(
            logit(np.tile(scores, 2))[:, None], np.repeat([0, 1], len(labels)), np.concatenate([1 - targets, targets])
        )
        return make_pipeline(FunctionTransformer(logit), regression)

    monkeypatch.setattr(chapter.stats, "fit_calibrator", fit_smoothed_calibrator)
    reference = CalibratedClassifierCV(LogisticRegression(max_iter=3000), method="sigmoid", cv=5).fit(SCORES, LABELS)
    actual = chapter.CalibratedLogisticRegression().fit(SCORES, LABELS).predict_proba(SCORES)
    np.testing.assert_allclose(actual, reference.predict_proba(SCORES), atol=1e-3)


def test_calibrator_recovers_compressed_probabilities():
    rng = np.random.default_rng(1)
    expected = rng.uniform(0.02, 0.98, 5000)
    labels = rng.random(5000) < expected
    compressed = expit(logit(expected) / 100)
    actual = fit_calibrator(compressed, labels).predict_proba(compressed[:, None])[:, 1]
    assert np.abs(actual - expected).max() < 0.03
    assert brier_score_loss(labels, actual) < brier_score_loss(labels, compressed)


@pytest.mark.parametrize(("is_positive", "expected"), [(True, [[1, 0], [0, 5]]), (False, [[0, 1], [4, 0]])])
def test_grad_cam_matches_hand_worked_map(is_positive, expected):
    head = nn.Sequential(nn.Linear(2, 1))
    head[0].weight.data = torch.tensor([[4.0, -8.0]])  # over four cells, the mean gradients are 1 and -2
    activations = [np.array([[[[3, 1], [1, 1]], [[0, 2], [5, 0]]]], np.float32)]
    model = get_device_config().move_model(Classifier(nn.Identity(), head))
    np.testing.assert_allclose(compute_grad_cam(model, model.features.last_map, activations, 0, is_positive), expected)


@pytest.mark.parametrize(("only_a", "only_b"), [(5, 0), (3, 11), (7, 7), (400, 470), (0, 0)])
def test_mcnemar_matches_exact_binomial_test(chapter, only_a, only_b):
    a, b = np.repeat([[True, False, True, False], [False, True, True, False]], [only_a, only_b, 1, 1], axis=1)
    expected = binomtest(only_a, only_a + only_b).pvalue if only_a + only_b else 1
    assert chapter.compute_mcnemar_p(a, b, np.arange(len(a))) == pytest.approx(expected)


def test_grouped_mcnemar_matches_exhaustive_permutation_test(chapter):
    rng = np.random.default_rng(1)
    groups = rng.integers(10, size=60)
    a = rng.random(60) < 0.75
    b = rng.random(60) < 0.5
    differences = [int(a[groups == group].sum() - b[groups == group].sum()) for group in range(10)]
    null_totals = np.array(list(itertools.product([1, -1], repeat=10))) @ differences
    expected = np.mean(np.abs(null_totals) >= abs(sum(differences)))
    assert chapter.compute_mcnemar_p(a, b, groups) == pytest.approx(expected)


def test_settings_reject_repeated_architecture():
    with pytest.raises(DermError, match="must name three different architectures"):
        load_settings("stacking", {"backbones": "resnet18.a1_in1k,resnet18.tv_in1k,mobilenetv2_100.ra_in1k"})


@pytest.mark.slow
def test_fitted_state_is_independent_of_test_set(chapter, dataset, monkeypatch):
    monkeypatch.delitem(chapter.STACK_CONFIGS, "g1")  # G3 and G4 cover both meta-learners and both threshold rules
    monkeypatch.delitem(chapter.STACK_CONFIGS, "g2")

    def get_fitted_state(experiment):
        stacks = experiment.stacks.values()
        weights = [result.model.state_dict() for stack in stacks for result in stack.base_models.values()]
        steps = [serialize_estimators(stack.meta_learner, stack.calibrator) for stack in stacks]
        probe_scores = experiment.probe_scores[experiment.split.train].tolist()
        return compute_hash(weights), steps, experiment.thresholds, probe_scores

    _, expected = run_strict(chapter, dataset)
    _, actual = run_strict(chapter, corrupt_test_rows(dataset, expected.split.test))
    assert get_fitted_state(actual) == get_fitted_state(expected)


@pytest.mark.slow
def test_repeats_change_only_the_seed_or_the_variant(chapter, dataset, monkeypatch):
    restrict_configs(chapter, monkeypatch, "g3")
    calls = []
    stack = SimpleNamespace(config=chapter.STACK_CONFIGS["g3"], predict_scores=lambda *_: {})

    def record_call(backbones, labels, split, fold, config, settings):
        calls.append((settings.seed, settings.variant))
        return stack

    namespace = chapter.run_protocol.__globals__
    monkeypatch.setitem(namespace, "fit_stack", record_call)
    monkeypatch.setitem(namespace, "fit_probe", lambda backbones, labels, split: labels.astype(float))
    experiment = chapter.run_protocol(dataset, {}, "paper", chapter.settings.model_copy(update={"seed_count": 3}))
    assert list(experiment.repeats) == ["seed1", "seed2", "variant"]
    assert calls == [(0, "paper"), (1, "paper"), (2, "paper"), (0, "code")]


@pytest.mark.slow
def test_stack_and_probe_learn_true_labels_but_not_shuffled_labels(chapter, dataset, monkeypatch):
    restrict_configs(chapter, monkeypatch, "g4")

    def compute_test_aucs(dataset):
        backbones, experiment = run_strict(chapter, dataset)
        indices = experiment.split.test
        scores = [experiment.stacks["g4"].predict_scores(backbones, indices)["stack"], experiment.probe_scores[indices]]
        return np.array([roc_auc_score(dataset.labels[indices], score) for score in scores])

    assert np.abs(compute_test_aucs(shuffle_labels(dataset)) - 0.5).max() < 0.15
    assert compute_test_aucs(dataset).min() > 0.7


@pytest.mark.slow
@pytest.mark.parametrize("images_per_class", [3, None], ids=["tiny", "whole"])
def test_bundle_preserves_ranking_on_inverted_validation_set(chapter, dataset, images_per_class, tmp_path, monkeypatch):
    restrict_configs(chapter, monkeypatch, "g3")
    candidates = split_dataset(dataset, "strict", 0).validation
    validation = np.concatenate([candidates[dataset.labels[candidates] == k][:images_per_class] for k in (0, 1)])
    cases = dataset.cases.assign(split=dataset.cases["split"].replace("validation", "train"))
    cases.loc[validation, "split"] = "validation"
    cases.loc[validation, "label"] = 1 - dataset.labels[validation]
    inverted = replace(dataset, cases=cases)

    backbones, experiment = run_strict(chapter, inverted)
    save_bundle(chapter.build_bundle(experiment, backbones, inverted), tmp_path / "inverted.bundle")
    test = experiment.split.test
    actual = roc_auc_score(
        inverted.labels[test], load_bundle(tmp_path / "inverted.bundle").probabilities(inverted.pixels[test])
    )

    def compute_uncalibrated_auc(indices):
        scores = experiment.stacks["g3"].predict_scores(backbones, indices)["stack"]
        return roc_auc_score(inverted.labels[indices], scores)

    assert compute_uncalibrated_auc(validation) < 0.5  # an unconstrained calibrator would reverse the ranking
    assert actual == pytest.approx(compute_uncalibrated_auc(test), abs=0.01)
    assert actual > 0.6


@pytest.mark.slow
def test_predict_in_new_process_matches_notebook(dataset, tmp_path, monkeypatch):
    output_directory = tmp_path / "run"
    parameters = SMALL_PARAMETERS | {"output_dir": output_directory, "report_on": "this_run"}
    assert main(["run", "stacking", *(str(word) for pair in parameters.items() for word in ("-p", *pair))]) == 0
    expected = load_record(output_directory / RECORD_NAME).evaluation("strict").models["g3_calibrated"]

    monkeypatch.setenv("HF_HOME", str(tmp_path / "empty"))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    files = dataset.cases.query("split == 'test'")["path"].tolist()[::-1]
    command = [sys.executable, "-m", "derm_utils", "predict", output_directory / "stacking.bundle", *files, "--csv"]
    table = pd.read_csv(io.StringIO(subprocess.check_output(command, text=True)))
    assert table.columns.tolist() == ["image", "probability", "prediction", "out_of_distribution"]
    assert table["image"].tolist() == files
    np.testing.assert_allclose(table["probability"][::-1], expected.score, atol=1e-5)
    assert table["prediction"][::-1].tolist() == [dataset.classes[label] for label in expected.predicted]


@pytest.mark.full_size
def test_paper_profile_fits_stack_at_full_size(monkeypatch):
    """DenseNet169 gets random weights, because not every mirror of the hub serves its pretrained ones."""

    def load_without_densenet_weights(name, **options):
        return (create_network if "169" in name else load_pretrained_network)(name, **options)

    monkeypatch.setattr("derm_utils.models.backbones.load_pretrained_network", load_without_densenet_weights)
    chapter = load_definitions("stacking", profile="paper", epoch_share=0.05, batch_size=4)
    settings = chapter.settings
    pixels = np.random.default_rng(0).integers(0, 256, (12, settings.image_size, settings.image_size, 3), np.uint8)
    split = Split(np.arange(8), np.arange(8, 10), np.arange(10, 12), np.arange(0))
    backbones = chapter.cache_backbones(pixels, settings)
    config = chapter.STACK_CONFIGS["g1"]
    stack = chapter.fit_stack(backbones, np.arange(12) % 2, split, np.arange(8) // 2, config, settings)
    scores = stack.predict_scores(backbones, split.test)
    assert list(backbones) == ["mobilenetv2", "efficientnetv2b0", "densenet169"]
    for name in backbones:
        assert ((scores[name] > 0) & (scores[name] < 1)).all()
        assert scores[name][0] != scores[name][1]
