from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from pymcdm.methods import TOPSIS
from pymcdm.normalizations import vector_normalization
from sklearn.metrics import roc_auc_score

from derm_utils.core.cells import load_definitions
from derm_utils.core.errors import DermError
from derm_utils.core.hashing import compute_hash
from derm_utils.data.load import load_dataset
from derm_utils.data.splits import Split
from derm_utils.models import classifier_training
from derm_utils.models.augmented_folds import AugmentedFold, append_synthetic_cases, compute_binary_loss, split_folds
from derm_utils.models.binary_classifiers import BiLstmHead, build_mlp_head
from derm_utils.models.device import use_seed
from derm_utils.models.generator_selection import select_generator
from derm_utils.models.trainer import train
from tests.helpers import corrupt_test_rows, shuffle_labels
from tests.step_checks import assert_step_stays_on_device, use_device_code_paths

chapter = load_definitions("hybrid_gan")
TINY = {"gan_width": 2, "style_channels": 4, "round_images": 16, "gan_rounds": 1, "epochs": 1, "epoch_size": 64}
NETWORKS = chapter.NETWORKS
HEADS = {"mlp": (build_mlp_head, (8,)), "bilstm": (BiLstmHead, (2, 2, 8))}  # the builder and the shape of an input


def make_settings(profile="demo", **overrides):
    return chapter.read_parameters(chapter.Settings, chapter.PROFILES, {"profile": profile} | overrides)


def make_real_fold(dataset, split, settings):
    inputs = chapter.preprocess_images(dataset.pixels, settings)
    return AugmentedFold(inputs, dataset.labels, split, seed=0)


def make_first_split(dataset, protocol, settings):
    return split_folds(dataset, protocol, settings.folds, chapter.VALIDATION_FRACTION, settings.seed)[0]


def build_classifier_task(name):
    rng = np.random.default_rng(0)
    if name in HEADS:
        build_head, shape = HEADS[name]
        model = build_head(8, 4, chapter.DROPOUT)
        inputs = rng.normal(size=(48, *shape)).astype(np.float16)
    else:
        model = NETWORKS[name](32, 4)
        inputs = rng.integers(0, 256, (48, 32, 32, 3), np.uint8)
    augmentation = None if name in HEADS else chapter.HYBRID_GAN
    config = classifier_training.TrainingConfig(2, 1e-4, batch_size=8, augmentation=augmentation)
    subset = classifier_training._Subset(np.arange(48), np.arange(48) % 2)
    return classifier_training._ClassifierTask(model, [inputs], subset, subset, compute_binary_loss, config, seed=0)


@pytest.fixture(scope="module")
def dataset():
    return load_dataset("drawn", task="malignant", size=32)


@pytest.mark.slow
@pytest.mark.parametrize("name", NETWORKS)
def test_network_has_gradient_for_every_weight_at_224_pixels(name):
    with use_seed(0):
        network = NETWORKS[name](224, 4)
        logits = network(torch.randint(256, (2, 3, 224, 224), dtype=torch.uint8))
    logits.square().sum().backward()
    assert logits.shape == (2, 1)
    assert [key for key, weight in network.named_parameters() if weight.grad is None or not weight.grad.any()] == []


@pytest.mark.slow
@pytest.mark.parametrize("name", ["proposed", "cnn_transformer_gru", "proposed_parallel", *HEADS])
def test_classifier_step_stays_on_device(name, monkeypatch):
    use_device_code_paths(monkeypatch)
    task = build_classifier_task(name)
    assert_step_stays_on_device(lambda size: partial(task.train_step, torch.arange(size), torch.arange(size) % 2))


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
@pytest.mark.parametrize("name", ["proposed", "cnn_transformer_gru", "proposed_parallel", *HEADS])
def test_classifier_trains_as_cuda_graph(name):
    task, _ = train(partial(build_classifier_task, name), 2, seed=0, checkpoint=False)
    assert task.train_step.eager_reason is None
    assert task.train_step.captures


def test_parallel_gru_reads_one_image_row_per_step():
    network = NETWORKS["proposed_parallel"](32, 2)
    sequences = []
    network.gru.register_forward_pre_hook(lambda _, inputs: sequences.append(inputs[0]))
    network(torch.arange(32).view(1, 1, 32, 1).expand(2, 3, 32, 32))
    torch.testing.assert_close(sequences[0][0], torch.arange(32)[:, None].expand(32, 96) / 255)


def test_default_layout_feeds_the_cnn_map_to_both_other_branches():
    network = NETWORKS["proposed"](64, 2)
    tensors = {}
    network.cnn.register_forward_hook(lambda _, inputs, maps: tensors.update(maps=maps))
    network.transformer.register_forward_pre_hook(lambda _, inputs: tensors.update(tokens=inputs[0]))
    network.gru.register_forward_pre_hook(lambda _, inputs: tensors.update(rows=inputs[0]))
    network(torch.randint(256, (2, 3, 64, 64)))
    assert tensors["maps"].shape == (2, 16, 8, 8)
    assert tensors["tokens"] is tensors["maps"]
    torch.testing.assert_close(tensors["rows"][1, 5], tensors["maps"][1, :, 5].T.flatten())


@pytest.mark.parametrize("name", ["cnn", "cnn_transformer", "cnn_gru"])
def test_ablation_has_only_its_named_branches(name):
    assert set(dict(chapter.NETWORKS[name](32, 2).named_children())) == {*name.split("_"), "head"}


def test_topsis_matches_pymcdm():
    rng = np.random.default_rng(0)
    scores = rng.uniform(0.5, 1, (7, 4))
    weights = rng.dirichlet(np.ones(4))
    expected = TOPSIS(vector_normalization)(scores, weights, np.ones(4))
    np.testing.assert_allclose(chapter.compute_topsis(scores, weights), expected)


@pytest.mark.slow
def test_strict_split_keeps_groups_out_of_training(dataset):
    split = make_first_split(dataset, "strict", make_settings())
    fitted_indices = np.concatenate([split.train, split.validation])
    assert set(dataset.groups[split.test]).isdisjoint(dataset.groups[fitted_indices])


@pytest.mark.slow
def test_strict_models_are_independent_of_test_rows(dataset):
    settings = make_settings(**TINY, baselines="resnet_bilstm,densenet_xgboost")
    split = make_first_split(dataset, "strict", settings)

    def score_training_rows(dataset):
        fold = make_real_fold(dataset, replace(split, test=split.train[:32]), settings)
        fids = chapter.measure_gans(dataset.pixels[fold.positive_train_indices], settings, fold.seed)
        return chapter.score_strict_fold(dataset, fold, select_generator(fids), settings)

    expected = score_training_rows(dataset)
    actual = score_training_rows(corrupt_test_rows(dataset, split.test))
    assert compute_hash(actual) == compute_hash(expected)
    assert len(expected) == 14
    assert len({compute_hash(scores) for scores in expected.values()}) == 13  # `proposed` repeats the selected GAN


@pytest.mark.slow
def test_pooled_gan_depends_on_test_rows(dataset):
    settings = make_settings(**TINY)
    test = make_first_split(dataset, "strict", settings).test
    original = chapter.synthesize_pools(dataset, "stylegan3", settings)["proposed"]
    corrupted = chapter.synthesize_pools(corrupt_test_rows(dataset, test), "stylegan3", settings)["proposed"]
    assert not np.array_equal(corrupted[:8], original[:8])


@pytest.mark.slow
def test_add_gan_images_extends_only_the_training_rows(dataset):
    settings = make_settings(**TINY)
    split = make_first_split(dataset, "strict", settings)
    fold = chapter.add_gan_images("dcgan", dataset, make_real_fold(dataset, split, settings), settings)
    assert max(fold.split.test.max(), fold.split.validation.max()) < len(dataset)
    assert fold.labels[fold.split.train].sum() == round(dataset.labels[split.train].sum() * 6954 / 1954)


@pytest.mark.slow
def test_oversampling_gives_the_same_class_balance_with_training_images(dataset):
    settings = make_settings()
    split = make_first_split(dataset, "strict", settings)
    train = make_real_fold(dataset, split, settings).oversample_positives(chapter.SYNTHETIC_RATIO).split.train
    assert set(train) == set(split.train)
    assert dataset.labels[train].sum() == round(dataset.labels[split.train].sum() * 6954 / 1954)


@pytest.mark.slow
def test_pooling_before_splitting_puts_synthetic_positives_in_test_rows(dataset):
    settings = make_settings(**TINY)
    synthetic = chapter.synthesize_pools(dataset, "stylegan3", settings)["proposed"]
    pooled = append_synthetic_cases(dataset, len(synthetic))
    test = make_first_split(pooled, "paper", settings).test
    assert (test >= len(dataset)).mean() == pytest.approx(len(synthetic) / len(pooled), abs=0.05)
    assert pooled.labels[len(dataset) :].all()


@pytest.mark.slow
def test_later_paper_fold_has_the_alternatives_and_no_comparison_models(dataset):
    settings = make_settings(**TINY, comparison_folds=1, run_longer=True)
    pools = chapter.synthesize_pools(dataset, "dcgan", settings)
    split = make_first_split(append_synthetic_cases(dataset, len(pools["proposed"])), "paper", settings)
    fold = replace(make_real_fold(dataset, split, settings), index=1)
    scores, real_scores = chapter.score_paper_fold(dataset, fold, pools, settings)
    assert set(scores) == {"proposed", "proposed_parallel", "cnn", "proposed_stylegan3", "proposed_longer"}
    assert len({compute_hash(images) for images in pools.values()}) == 3
    assert [len(score) for score in real_scores.values()] == [(split.test < len(dataset)).sum()] * 2


@pytest.mark.slow
def test_network_beats_chance_only_with_true_labels(dataset):
    settings = make_settings(epochs=2, epoch_size=1200, folds=2)

    def compute_test_auc(dataset):
        split = make_first_split(dataset, "strict", settings)
        scores = chapter.fit_network(make_real_fold(dataset, split, settings), settings).scores
        return roc_auc_score(dataset.labels[split.test], scores)

    assert abs(compute_test_auc(shuffle_labels(dataset)) - 0.5) < 0.1
    assert compute_test_auc(dataset) > 0.65


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"gan_size": 48}, "gan_size=48 is not a power of two"),
        ({"folds_run": 9}, "folds_run=9 exceeds folds=3"),
        ({"image_size": 64}, "image_size=64 exceeds gan_size=32"),
    ],
)
def test_settings_reject_inconsistent_values(overrides, message):
    with pytest.raises(DermError, match=message):
        make_settings(**overrides)


def test_gpu_profile_is_at_least_as_large_as_the_laptop_profile():
    laptop = make_settings("laptop").model_dump()
    actual = make_settings("gpu").model_dump()
    assert [name for name, value in laptop.items() if isinstance(value, int) and actual[name] < value] == []
    assert set(laptop["baselines"]) - set(actual["baselines"]) == {"alexnet"}


@pytest.mark.parametrize("profile", ["laptop", "gpu", "paper"])
def test_real_profiles_test_five_folds(profile):
    assert make_settings(profile).folds_run == 5


def test_list_backbones_includes_extractor_and_every_baseline():
    settings = make_settings(extractor="resnet50.a1_in1k", baselines="alexnet,vgg16")
    assert settings.list_backbones() == ["resnet50.a1_in1k", "alexnet", "vgg16.tv_in1k"]


@pytest.mark.full_size
def test_all_models_give_distinct_probabilities_at_paper_size():
    baselines = make_settings("gpu").baselines
    settings = make_settings("paper", epochs=1, batch_size=4, baselines=baselines).model_copy(update={"epoch_size": 8})
    images = np.random.default_rng(0).integers(0, 256, (12, 224, 224, 3), np.uint8)
    split = Split(np.arange(8), np.arange(8, 10), np.arange(10, 12), np.arange(0))
    scores = chapter.score_architectures(AugmentedFold(images, np.arange(12) % 2, split, seed=0), settings)
    assert list(scores) == [*chapter.NETWORKS, *baselines]
    assert all(score.shape == (2,) and ((score > 0) & (score < 1)).all() for score in scores.values())
    assert all(scores[name][0] != scores[name][1] for name in chapter.NETWORKS)
