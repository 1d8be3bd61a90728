"""The semi-supervised GAN's losses, its training, and its isolation from hidden labels and test rows."""

from dataclasses import replace
from math import log

import numpy as np
import pytest
import torch
from sklearn.metrics import roc_auc_score

from derm_utils.bench.semi_supervised import train_with_data_loaders
from derm_utils.claims.papers import load_paper
from derm_utils.core.cells import load_definitions, load_tagged_definitions
from derm_utils.core.errors import DermError
from derm_utils.core.hashing import compute_hash
from derm_utils.data.load import load_dataset
from derm_utils.data.splits import compute_stratified_quantiles, split_train_validation
from derm_utils.models import semi_supervised
from derm_utils.models.classifier_training import predict_probabilities
from derm_utils.models.device import use_seed
from derm_utils.models.semi_supervised import SemiSupervisedData, compute_test_scores
from derm_utils.models.supervised_baselines import score_supervised_baselines
from tests.helpers import corrupt_test_rows, replace_labels, shuffle_labels

chapter = load_definitions("ssgan", "scoreboard", profile="demo", evaluations=2, epochs=1, random_candidates=4)
SETTINGS = chapter.settings
CONFIG = chapter.GanConfig(epochs=3, width=16, learning_rate=3e-3, batch_size=32)


def make_logits(*probabilities):
    return torch.tensor(probabilities).log()


REAL = make_logits([0.6, 0.3, 0.1], [0.02, 0.48, 0.5])
FAKE = make_logits([0.1, 0.1, 0.8], [0.3, 0.3, 0.4])
AUGMENTED = make_logits([0.5, 0.3, 0.2], [0.02, 0.48, 0.5])
EXPECTED_LOSSES = {
    "supervised": -(log(0.6) + log(0.48)) / 2,
    "unsupervised": -(log(0.9) + log(0.5)) / 2 - (log(0.8) + log(0.4)) / 2,
    "consistency": (0.1**2 + 0.1**2) / 2,
    "pseudo_labels": -log(0.96) / 2,  # the renormalised confidences are 0.67 and 0.96
}


def make_batch(real, augmented=AUGMENTED):
    return chapter.Batch(REAL, torch.tensor([0, 1]), real, augmented, torch.tensor([True, True]))


def discriminate_identity(x):
    """A stub discriminator whose logits and latent vector equal its input."""
    return x, x


def hash_weights(model):
    return compute_hash(model.state_dict())


def prepare_images(dataset):
    return chapter.prepare_images(dataset.pixels, [], SETTINGS.views, SETTINGS)


def hide_labels(dataset, images, split, fraction):
    return chapter.hide_labels(dataset, images.features, split, fraction=fraction, protocol="strict", seed=0)


def run_fold(dataset, images, split):
    return chapter.run_fold(dataset, images, split, "strict", SETTINGS, seed=0)


def fine_tune_whole_backbone(definitions, pixels, settings, config):
    images = definitions.prepare_images(pixels, definitions.get_preprocessing("ham10000"), 1, settings)
    labels = np.array([0, 1])
    ssl_data = SemiSupervisedData(images.features, np.arange(4), np.arange(2), labels, np.array([4, 5]), labels)
    classifiers, histories = definitions.build_fine_tuner(ssl_data, images).train({"proposed": config}, seed=0)
    return images, classifiers["proposed"], histories["proposed"]


def get_first_convolution_weight(network):
    return next(layer for layer in network.modules() if isinstance(layer, torch.nn.Conv2d)).weight.cpu()


@pytest.fixture(scope="module")
def dataset():
    return load_dataset("drawn", size=SETTINGS.image_size)


@pytest.fixture(scope="module")
def images(dataset):
    return prepare_images(dataset)


@pytest.fixture(scope="module")
def fold(dataset, images):
    return run_fold(dataset, images, chapter.make_splits(dataset, "strict", SETTINGS)[0])


def test_losses_match_hand_worked_values():
    actual = {
        "supervised": chapter.compute_supervised_loss(REAL, torch.tensor([0, 1])),
        "unsupervised": chapter.compute_unsupervised_loss(REAL, FAKE),
        "consistency": chapter.compute_consistency_loss(REAL, AUGMENTED),
        "pseudo_labels": chapter.compute_pseudo_label_loss(REAL, torch.tensor([True, True])),
    }
    assert {name: loss.item() for name, loss in actual.items()} == pytest.approx(EXPECTED_LOSSES, rel=1e-5)


@pytest.mark.parametrize("is_unlabeled", [[True, False], [False, False]])
def test_pseudo_label_loss_ignores_labeled_and_unconfident_rows(is_unlabeled):
    assert chapter.compute_pseudo_label_loss(REAL, torch.tensor(is_unlabeled)) == 0


def test_reconstruction_loss_is_mean_euclidean_distance():
    reconstruction = torch.tensor([[3.0, 4], [1, 1]])
    assert chapter.compute_reconstruction_loss(reconstruction, torch.tensor([[0.0, 0], [1, 2]])) == 3


def test_log_p_real_does_not_underflow():
    assert chapter.compute_log_p_real(torch.tensor([[0.0, 0, 200]])).item() == pytest.approx(log(2) - 200)


@pytest.mark.parametrize("disabled", [None, "consistency", "pseudo_labels"])
def test_discriminator_loss_weights_enabled_terms(disabled):
    config = replace(CONFIG, consistency_weight=3, pseudo_label_weight=5, **({disabled: False} if disabled else {}))
    actual, latents = chapter.compute_discriminator_loss(discriminate_identity, make_batch(REAL), FAKE, config)
    weights = {"supervised": 1, "unsupervised": 1, "consistency": 3, "pseudo_labels": 5}
    expected = sum(weight * EXPECTED_LOSSES[name] for name, weight in weights.items() if name != disabled)
    assert actual.item() == pytest.approx(expected, rel=1e-5)
    assert latents.equal(REAL)


@pytest.mark.parametrize(("reconstruction", "expected_reconstruction_term"), [(False, 0), (True, 3 * 2)])
def test_generator_loss_matches_hand_worked_value(reconstruction, expected_reconstruction_term):
    config = replace(CONFIG, reconstruction_weight=3, reconstruction=reconstruction)
    ones = torch.ones(2, 4)
    batch = make_batch(real=ones)
    actual = chapter.compute_generator_loss(lambda x: 2 * x, discriminate_identity, batch, FAKE, ones, config)
    assert actual.item() == pytest.approx(-(log(0.2) + log(0.6)) / 2 + expected_reconstruction_term)


def test_baseline_losses_match_hand_worked_values(monkeypatch):
    namespace = chapter.BASELINE_LOSSES["uda"].__globals__
    monkeypatch.setitem(namespace, "dropout", lambda x, probability: x)
    monkeypatch.setitem(namespace, "Beta", lambda *_, **__: torch.distributions.Bernoulli(1.0))  # no mixup
    batch = make_batch(make_logits([0.96, 0.04, 1], [0.4, 0.6, 1]), make_logits([0.5, 0.5, 1], [0.4, 0.6, 1]))
    supervised = -(log(2 / 3) + log(0.96)) / 2
    uda_target = 0.96**2.5 / (0.96**2.5 + 0.04**2.5)
    first_target = 0.73**2 / (0.73**2 + 0.27**2)
    second_target = 0.16 / 0.52
    expected = {
        "supervised": 0,
        "pi_model": 5 * 0.46**2,
        "fixmatch": log(2) / 2,
        "uda": (uda_target * log(2 * uda_target) + (1 - uda_target) * log(2 - 2 * uda_target)) / 2,
        "mixmatch": 5 * ((0.96 - first_target) ** 2 + (0.5 - first_target) ** 2 + 2 * (0.4 - second_target) ** 2) / 2,
    }
    actual = {
        name: compute_loss(discriminate_identity, batch, ramp=0.5).item() - supervised
        for name, compute_loss in chapter.BASELINE_LOSSES.items()
    }
    assert actual == pytest.approx(expected, abs=1e-5)


def test_self_attention_matches_equation():
    layer = chapter.SelfAttention(512)
    x = torch.randn(5, 512, generator=torch.Generator().manual_seed(0))
    tokens = x.view(5, 16, 32)
    weights = (layer.query(tokens) @ layer.key(tokens).mT / 32**0.5).softmax(-1)
    torch.testing.assert_close(layer(x), x + (weights @ layer.value(tokens)).flatten(1))


def test_add_dropout_zeroes_and_rescales_features():
    with use_seed(0):
        actual, _ = chapter.add_dropout(discriminate_identity, 0.75)(torch.ones(100, 100))
    assert actual.unique().tolist() == [0, 4]
    assert actual.mean() == pytest.approx(1, abs=0.05)


def test_batch_statistics_cancel_drift_of_features():
    features = np.random.default_rng(0).normal(size=(64, 16)).astype(np.float32)
    classifier = chapter.Classifier(None, features, CONFIG)
    expected = classifier.encode(torch.from_numpy(features))
    actual = classifier.encode(3 * torch.from_numpy(features) + 5, use_batch_statistics=True)
    torch.testing.assert_close(actual, expected, atol=0.05, rtol=0)


def test_build_ablations_changes_one_thing_each():
    tuned = replace(CONFIG, dropout_rate=0.3, backbone_learning_rate=1)
    actual = {
        name: {field for field, value in vars(config).items() if value != getattr(tuned, field)}
        for name, config in chapter.build_ablations(tuned).items()
    }
    additions = {"reconstruction", "attention", "consistency", "pseudo_labels"}
    expected = {f"no_{addition}": {addition} for addition in additions}
    assert actual == expected | {"plain_ssgan": additions, "no_tuning": {"learning_rate", "dropout_rate"}}


@pytest.mark.parametrize(("batch_size", "expected"), [(None, 32), (200, 200)])
def test_adapt_config_applies_fine_tuning_batch_size(batch_size, expected):
    settings = SETTINGS.model_copy(update={"fine_tuning_batch_size": batch_size})
    actual = chapter.adapt_config(CONFIG, chapter.build_fine_tuner(None, None), settings, seed=0)
    assert actual == replace(CONFIG, batch_size=expected, epochs=SETTINGS.epochs, backbone_learning_rate=1e-3)


def test_sample_balanced_equalizes_classes():
    labels = (np.arange(100) < 10).astype(int)
    indices = np.arange(100)
    ssl_data = SemiSupervisedData([], indices, indices, labels, indices, labels)
    with use_seed(0):
        assert labels[ssl_data.sample_balanced(4000)].mean() == pytest.approx(0.5, abs=0.03)


@pytest.mark.slow
def test_classifier_score_is_independent_of_batch(fold, images, monkeypatch):
    monkeypatch.setenv("DERM_PRECISION", "float32")
    model = fold.classifiers["proposed"]
    indices = fold.split.test[:12]
    expected = predict_probabilities(model, images.maps, indices)
    actual = predict_probabilities(model, images.maps, indices, batch_size=1)
    np.testing.assert_allclose(actual, expected, atol=1e-5)
    assert expected.std() > 0.01


@pytest.mark.slow
def test_run_fold_fine_tunes_tail(fold, images):
    assert hash_weights(fold.classifiers["proposed"].backbone.tail) != hash_weights(images.tail)


@pytest.mark.slow
def test_run_fold_scores_every_model_of_claimed_gains(fold):
    expected = {name for gain in load_paper("ssgan").gains for name in (gain.model, gain.control)}
    assert expected <= fold.test_scores.keys()


@pytest.mark.slow
def test_scoreboard_entry_hides_same_labels_from_method_and_control(dataset, images, fold, monkeypatch):
    training_sets = []

    def record_training_set(ssl_data, *_):
        training_sets.append(ssl_data)
        return fold.tuning

    monkeypatch.setitem(chapter.scoreboard_entry.__globals__, "tune_config", record_training_set)
    actual = dict(chapter.scoreboard_entry(SETTINGS).fit(images, dataset, fold.split))
    assert list(actual) == ["proposed", "control", "probe"]
    assert [ssl_data.labeled.tolist() for ssl_data in training_sets] == [fold.ssl_data.labeled.tolist()] * 2


@pytest.mark.slow
def test_hide_labels_hides_whole_groups(dataset, fold):
    hidden = np.setdiff1d(fold.split.train, fold.ssl_data.labeled)
    assert len(hidden) / len(fold.split.train) == pytest.approx(0.7, abs=0.02)
    assert set(dataset.groups[hidden]).isdisjoint(dataset.groups[fold.ssl_data.labeled])


@pytest.mark.slow
def test_hide_labels_rejects_single_class(dataset, images, fold):
    split = replace(fold.split, train=np.flatnonzero(dataset.labels))
    with pytest.raises(DermError, match=r"fraction of 0\.1, a class has no labelled image"):
        hide_labels(dataset, images, split, fraction=0.1)


@pytest.mark.slow
def test_training_ignores_hidden_labels(dataset, images, fold, monkeypatch):
    split = fold.split
    labeled = fold.ssl_data.labeled
    quantiles = compute_stratified_quantiles(dataset, split.train, "strict", 1)
    monkeypatch.setattr(semi_supervised, "compute_stratified_quantiles", lambda *_: quantiles)  # hides the same labels

    def train_with_flipped_labels(indices):
        labels = np.array(dataset.labels)
        labels[indices] ^= 1
        ssl_data = hide_labels(replace_labels(dataset, labels), images, split, fraction=0.3)
        return hash_weights(chapter.train_ssgan(ssl_data, CONFIG, 0)[0].classifier)

    expected = train_with_flipped_labels([])
    assert train_with_flipped_labels(np.setdiff1d(split.train, labeled)) == expected
    assert train_with_flipped_labels(labeled[:3]) != expected


@pytest.mark.slow
@pytest.mark.parametrize(("method", "expected"), [("ssgan", True), ("no_unlabelled", False), ("supervised", False)])
def test_method_reads_unlabeled_images_only_if_semi_supervised(fold, method, expected):
    ssl_data = fold.ssl_data
    perturbed_views = np.array(ssl_data.views)
    perturbed_views[:, np.setdiff1d(ssl_data.train, ssl_data.labeled)] += 1
    config = replace(CONFIG, epochs=1, baseline_loss=chapter.BASELINE_LOSSES.get(method))

    def train_method(views):
        data = replace(ssl_data, views=list(views))
        data = data.drop_unlabeled() if method == "no_unlabelled" else data
        return hash_weights(chapter.train_ssgan(data, config, 0)[0].classifier)

    assert (train_method(perturbed_views) != train_method(ssl_data.views)) == expected


@pytest.mark.slow
def test_make_splits_tests_each_group_once_and_apart(dataset):
    splits = chapter.make_splits(dataset, "strict", SETTINGS)
    assert sorted(np.concatenate([split.test for split in splits])) == list(range(len(dataset)))
    for split in splits:
        assert set(dataset.groups[split.test]).isdisjoint(dataset.groups[np.r_[split.train, split.validation]])
        assert len(split.validation) / len(split.train) == pytest.approx(15 / 70, abs=0.03)


@pytest.mark.slow
def test_fitted_models_are_independent_of_test_rows(dataset, images, fold):
    split = fold.split
    corrupted = corrupt_test_rows(dataset, split.test)
    corrupted_images = prepare_images(corrupted)

    def hash_fitted_state(result, pixels):
        baseline_scores = score_supervised_baselines(pixels, result.ssl_data, split.train, seed=0)
        weight_hashes = [hash_weights(model) for model in result.classifiers.values()]
        return result.config, weight_hashes, compute_hash(baseline_scores, result.histories)

    actual = run_fold(corrupted, corrupted_images, split)
    assert hash_fitted_state(actual, corrupted_images.pixels) == hash_fitted_state(fold, images.pixels)


@pytest.mark.slow
def test_test_auc_is_chance_only_with_shuffled_labels(dataset, images):
    def compute_test_auc(dataset):
        test = np.flatnonzero(dataset.groups % 2)
        ssl_data = hide_labels(dataset, images, split_train_validation(dataset, test, 0.2, "strict", 0), fraction=0.6)
        return roc_auc_score(dataset.labels[test], compute_test_scores(chapter.GanTask, ssl_data, CONFIG, test, 0))

    assert compute_test_auc(shuffle_labels(dataset)) == pytest.approx(0.5, abs=0.1)
    assert compute_test_auc(dataset) > 0.7


@pytest.mark.slow
def test_benchmark_baseline_reaches_same_auc(fold):
    timed_chapter = load_tagged_definitions("timed-semi-supervised", profile="laptop")
    with use_seed(0):
        actual = train_with_data_loaders(timed_chapter, fold.ssl_data, CONFIG)
    expected = chapter.train_ssgan(fold.ssl_data, CONFIG, 0)[1]["validation_auc"].max()
    assert actual == pytest.approx(expected, abs=0.1)


@pytest.mark.slow
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_fine_tuner_updates_first_layer_when_nothing_is_frozen(dataset, device, monkeypatch):
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")
    monkeypatch.setenv("DERM_DEVICE", device)
    settings = SETTINGS.model_copy(update={"trainable_layers": 40})
    images, classifier, _ = fine_tune_whole_backbone(chapter, dataset.pixels[:6], settings, replace(CONFIG, epochs=1))
    assert images.maps[0].dtype == np.uint8
    assert not get_first_convolution_weight(classifier).equal(get_first_convolution_weight(images.tail))


@pytest.mark.full_size
def test_paper_profile_trains_whole_backbone():
    paper = load_definitions("ssgan", profile="paper")
    pixels = np.random.default_rng(0).integers(0, 256, (6, 224, 224, 3), np.uint8)
    config = paper.GanConfig(epochs=1, width=paper.settings.width, batch_size=2, depth=6)
    images, classifier, history = fine_tune_whole_backbone(paper, pixels, paper.settings, config)
    assert images.features[0].shape == (6, 512)
    assert np.isfinite(history[["discriminator", "generator"]].to_numpy()).all()
    assert not get_first_convolution_weight(classifier).equal(get_first_convolution_weight(images.tail))
