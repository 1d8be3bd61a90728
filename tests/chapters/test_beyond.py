import math
from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import timm
import torch
from scipy.special import softmax
from sklearn.metrics import roc_auc_score

from derm_utils.core.cache import use_cache_directory
from derm_utils.core.cells import load_definitions, load_settings
from derm_utils.core.errors import DermError
from derm_utils.core.hashing import compute_hash
from derm_utils.data.dataset import Dataset
from derm_utils.data.load import load_dataset
from derm_utils.data.splits import assign_folds, split_dataset
from derm_utils.data.subsets import select_images
from derm_utils.models.architectures import create_network
from derm_utils.models.backbones import Backbone, load_backbone
from derm_utils.models.trainer import train
from tests.helpers import corrupt_test_rows, shuffle_labels
from tests.step_checks import assert_step_stays_on_device, use_device_code_paths

RESNET = "resnet18.a1_in1k"
TINY_PARAMETERS = {
    "image_size": 64,
    "short_training": 32,
    "long_training": 64,
    "pretraining": 32,
    "finishing": 16,
    "batch_size": 16,
    "small_backbone": RESNET,
    "backbones": RESNET,
    "learning_rates": "2e-3",
    "frozen_share": 0.8,
}


@pytest.fixture(scope="module")
def chapter():
    return load_definitions("beyond", **TINY_PARAMETERS)


@pytest.fixture(scope="module")
def dataset():
    return load_dataset("drawn", size=64)


@pytest.fixture(scope="module")
def small_dataset(dataset):
    return select_images(dataset, np.flatnonzero(dataset.groups % 3 == 0))


@pytest.fixture(scope="module")
def split(dataset):
    return split_dataset(dataset, "strict", 0)


@pytest.fixture(scope="module")
def training_set(chapter, dataset, split):
    return chapter.make_multiclass_set(dataset, split.train)


def make_config(chapter, **changes):
    defaults = {"backbone": RESNET, "sample_count": 16, "batch_size": 16, "learning_rate": 1e-3, "frozen_fraction": 0.9}
    return chapter.FineTuningConfig(**defaults | changes)


def build_untrained_groups(chapter, architecture, frozen_fraction, device="meta"):
    """A timm network on `device`, its head, and the optimizer group of each trainable parameter by id."""
    with torch.device("meta"):
        body = timm.create_model(architecture, num_classes=0)
        head = torch.nn.Linear(body.num_features, 3)
    body.to_empty(device=device)
    network = SimpleNamespace(features=SimpleNamespace(tail=SimpleNamespace(network=body)), head=head)
    groups = chapter.build_parameter_groups(network, make_config(chapter, frozen_fraction=frozen_fraction))
    return body, head, {id(parameter): group for group in groups for parameter in group["params"]}


def use_random_backbone(chapter, architecture, monkeypatch):
    backbone = Backbone(create_network(architecture, num_classes=0))
    monkeypatch.setattr(chapter.models, "load_backbone", lambda name: backbone)
    return backbone


def make_random_set(chapter, image_count=8, size=32):
    images = np.random.default_rng(0).integers(0, 256, (image_count, size, size, 3), np.uint8)
    return chapter.TrainingSet(images, np.arange(image_count), np.arange(image_count) % 2, [1])


def test_parameter_groups_decay_learning_rate_towards_input(chapter):
    body, head, groups = build_untrained_groups(chapter, "resnet18", 0.3)
    assert groups[id(body.layer4[1].conv2.weight)]["lr_scale"] == pytest.approx(1)
    assert groups[id(body.layer2[1].conv1.weight)]["lr_scale"] == pytest.approx(0.2**0.5)  # the fifth of nine layers
    assert groups[id(head.weight)]["lr_scale"] == pytest.approx(2e-3 / 1e-3)


def test_parameter_groups_exempt_vectors_from_weight_decay(chapter):
    _, _, groups = build_untrained_groups(chapter, "resnet18", 0.3)
    actual = {(parameter.ndim > 1, group["weight_decay"]) for group in groups.values() for parameter in group["params"]}
    assert actual == {(True, 0.05), (False, 0)}


@pytest.mark.parametrize(("frozen_fraction", "expected"), [(0, 9), (0.3, 6), (0.5, 5), (0.625, 4), (1, 1)])
def test_parameter_groups_freeze_layers_below_frozen_fraction(chapter, frozen_fraction, expected):
    body, head, groups = build_untrained_groups(chapter, "resnet18", frozen_fraction)
    layers = [body.conv1, *(block.conv1 for index in range(1, 5) for block in getattr(body, f"layer{index}"))]
    assert [layer.weight.requires_grad for layer in layers] == [False] * (9 - expected) + [True] * expected
    parameters = [*body.parameters(), *head.parameters()]
    assert set(groups) == {id(parameter) for parameter in parameters if parameter.requires_grad}


@pytest.mark.parametrize(("device", "expected"), [("cpu", 12), ("meta", 0)])
def test_parameter_groups_freeze_large_depthwise_kernels_only_on_cpu(chapter, device, expected):
    body, _, _ = build_untrained_groups(chapter, "convnext_atto", 0, device)
    actual = [name for name, parameter in body.named_parameters() if not parameter.requires_grad]
    assert len(actual) == expected
    assert all(name.endswith("conv_dw.weight") for name in actual)


def test_parameter_groups_freeze_position_embedding(chapter):
    body, _, _ = build_untrained_groups(chapter, "test_vit", 0)
    assert [name for name, parameter in body.named_parameters() if not parameter.requires_grad] == ["pos_embed"]


@pytest.mark.parametrize(("step", "expected"), [(1, 0.5), (20, 0.525), (40, 0.05)])
def test_scheduler_follows_warmup_and_cosine(chapter, step, expected):
    config = make_config(chapter, sample_count=40 * 16)
    optimizer = torch.optim.SGD([{"params": [torch.zeros(1)], "lr_scale": 0.25}], config.learning_rate)
    chapter.create_scheduler(optimizer, config).step_update(step)
    assert optimizer.param_groups[0]["lr"] == pytest.approx(1e-3 * 0.25 * expected)


def test_config_has_a_step_for_each_checkpoint(chapter):
    assert make_config(chapter, sample_count=8192, batch_size=4096).checkpoint_count == 2


def test_sample_indices_weights_classes_by_square_root(chapter):
    labels = np.repeat([0, 1], [900, 100])
    torch.manual_seed(0)
    assert labels[chapter.sample_indices(labels, 20_000)].mean() == pytest.approx(10 / (30 + 10), abs=0.01)


def test_augment_and_crop_includes_center_and_no_padding(chapter):
    images = torch.full((200, 64, 64, 3), 100, dtype=torch.uint8)
    images[:, 28:36, 28:36] = 200
    torch.manual_seed(0)
    crops = chapter.augment_and_crop(images)
    assert crops.shape == (200, 48, 48, 3)
    assert crops.min() > 75
    assert (crops.amax((1, 2, 3)) > 1.5 * crops.amin((1, 2, 3))).all()
    assert len(crops.mean((1, 2, 3)).unique()) == 200


def test_augment_and_crop_takes_one_square_window_of_each_image(chapter, monkeypatch):
    monkeypatch.setattr(chapter.data, "warp_images", lambda images, *_: images)
    images = torch.full((100, 32, 32, 3), 50, dtype=torch.uint8)
    images[:, 12:15, 18:23] = 150
    torch.manual_seed(0)
    crops = chapter.augment_and_crop(images)[..., 0]
    corners = set()
    for crop in crops:
        rows, columns = (crop > crop.mean()).nonzero().T
        assert (len(rows), np.ptp(rows.numpy()), np.ptp(columns.numpy())) == (15, 2, 4)
        corners.add((12 - rows.min().item(), 18 - columns.min().item()))
    assert corners == {(y, x) for y in range(2, 6) for x in range(2, 6)}


def test_sample_batches_pairs_training_indices_with_their_labels(chapter, monkeypatch):
    use_random_backbone(chapter, "test_resnet", monkeypatch)
    training_set = replace(make_random_set(chapter), indices=np.array([7, 2, 5]), labels=np.array([1, 0, 2]))
    torch.manual_seed(0)
    indices, labels = chapter.FineTuningTask(make_config(chapter), training_set).sample_batches(3)
    assert indices.shape == labels.shape == (3, 16)
    assert set(zip(indices.ravel().tolist(), labels.ravel().tolist(), strict=True)) == {(7, 1), (2, 0), (5, 2)}


@pytest.mark.parametrize(
    ("architecture", "augment_name"),
    [("test_efficientnet", None), ("test_vit", "augment_and_crop"), ("test_convnext", "flip_randomly")],
)
def test_train_step_stays_on_device(chapter, architecture, augment_name, monkeypatch):
    use_device_code_paths(monkeypatch)
    use_random_backbone(chapter, architecture, monkeypatch)

    def make_step(batch_size):
        config = make_config(chapter, batch_size=batch_size, frozen_fraction=0, augment=vars(chapter).get(augment_name))
        task = chapter.FineTuningTask(config, make_random_set(chapter))
        task.network.train()
        (indices,), (labels,) = task.sample_batches(1)
        return partial(task.train_step, indices, labels)

    assert_step_stays_on_device(make_step)


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
@pytest.mark.parametrize(
    ("backbone", "augment_name"),
    [
        ("tf_efficientnetv2_b0.in1k", None),
        ("vit_small_patch14_dinov2.lvd142m", "augment_and_crop"),
        ("convnext_tiny.fb_in22k", "flip_randomly"),
    ],
)
def test_training_on_cuda_replays_graph(chapter, backbone, augment_name):
    config = make_config(
        chapter,
        backbone=backbone,
        sample_count=16_384 + 128,
        batch_size=128,
        learning_rate=3e-5,
        frozen_fraction=0,
        augment=vars(chapter).get(augment_name),
    )
    training_set = make_random_set(chapter, size=64)
    training_set.pixels[1::2] //= 4  # the positive class is darker
    build_task = partial(chapter.FineTuningTask, config, training_set)
    task, history = train(build_task, config.checkpoint_count, seed=0, checkpoint=False)
    assert task.train_step.eager_reason is None and task.train_step.captures
    assert history["loss"][1] < history["loss"][0]
    assert task.ema.module.head[1].weight.any()


@pytest.mark.slow
def test_finished_training_stores_no_optimizer_state(chapter, tmp_path):
    with use_cache_directory(tmp_path):
        chapter.train_model(make_config(chapter), make_random_set(chapter), 0)
    (path,) = tmp_path.glob("training/*/*.pt")
    state = torch.load(path, weights_only=True)["state"]
    assert {"network", "ema"} <= set(state)
    assert "optimizer" not in state


def test_flip_randomly_gives_exactly_the_eight_symmetries(chapter):
    torch.manual_seed(0)
    image = np.arange(12, dtype=np.uint8).reshape(2, 2, 3)
    flipped = chapter.flip_randomly(torch.from_numpy(image).expand(200, 2, 2, 3)).numpy()
    expected = {np.rot90(each, rotations).tobytes() for each in (image, image[::-1]) for rotations in range(4)}
    assert {each.tobytes() for each in flipped} == expected


def test_select_model_applies_one_standard_error_rule(chapter):
    rng = np.random.default_rng(0)
    labels = np.arange(400) % 2
    groups = np.arange(400)
    noise = rng.normal(size=400)
    default = labels + noise
    slightly_better = 1.05 * labels + rng.permutation(noise[::2]).repeat(2) * 0.9
    assert 0 < roc_auc_score(labels, slightly_better) - roc_auc_score(labels, default) < 0.04
    assert chapter.select_model({"slightly": slightly_better, "last": default}, labels, groups) == "last"
    scores = {"slightly": slightly_better, "clearly": 2 * labels + noise, "last": default}
    assert chapter.select_model(scores, labels, groups) == "clearly"


def test_final_model_preserves_ranking_on_inverted_validation_set(chapter):
    scores = np.linspace(0.1, 0.9, 8)
    dataset = SimpleNamespace(pixels=scores, labels=np.repeat([1, 0], 4), groups=np.arange(8))
    stages = {"only": chapter.AblationStage("Only", None, SimpleNamespace(predict_scores=lambda images: images))}
    final_model = chapter.fit_final_model(dataset, SimpleNamespace(validation=np.arange(8)), stages)
    assert (np.diff(final_model.predict(scores).score) > 0).all()


def test_logit_adjustment_undoes_overconfidence_and_weighted_sampling(chapter):
    rng = np.random.default_rng(0)
    class_counts = np.array([1600, 300, 100])
    labels = rng.choice(3, 20_000, p=class_counts / class_counts.sum())
    log_likelihoods = 1.5 * (1.5 * np.eye(3)[labels] + rng.normal(size=(len(labels), 3)))
    probabilities = softmax(2 * (log_likelihoods + 0.5 * np.log(class_counts)), axis=1)
    a_and_b = chapter.fit_logit_adjustment(probabilities, labels, class_counts)
    assert a_and_b == pytest.approx([0.5, 0.5], abs=0.03)
    prediction = chapter.predict_diagnoses(probabilities, class_counts, *a_and_b)
    assert np.mean(prediction.predicted == log_likelihoods.argmax(1)) > 0.98
    np.testing.assert_allclose(prediction.score.mean(0), class_counts / class_counts.sum(), atol=0.01)


def make_label_table(splits):
    groups = np.arange(120) // 2
    cases = pd.DataFrame({"image": np.arange(120).astype(str), "label": groups % 2, "group": groups, "split": splits})
    return Dataset("clinic", "binary", ("a", "b"), cases, pixels=None, thumbnails=None)


def test_list_splits_tests_each_scoreboard_fold_without_leakage(chapter):
    dataset = make_label_table("")
    splits = chapter.list_splits(dataset, chapter.settings.model_copy(update={"folds": 5}))
    folds = assign_folds(dataset, np.arange(120), "strict", 5, 0)
    assert [split.test.tolist() for split in splits] == [np.flatnonzero(folds == fold).tolist() for fold in range(5)]
    for split in splits:
        assert sum(len(set(dataset.groups[indices])) for indices in (split.train, split.validation, split.test)) == 60


def test_list_splits_keeps_a_publishers_test_set(chapter):
    dataset = make_label_table(np.repeat(["train", "test"], [100, 20]))
    (split,) = chapter.list_splits(dataset, chapter.settings.model_copy(update={"folds": 5}))
    assert split.test.tolist() == list(range(100, 120))


def test_multiclass_set_marks_every_positive_diagnosis(chapter):
    cases = pd.DataFrame({"diagnosis": ["nv", "mel", "bcc", "nv", "df"]})
    dataset = SimpleNamespace(cases=cases, labels=np.array([0, 1, 1, 0, 0]), pixels=None)
    actual = chapter.make_multiclass_set(dataset, np.arange(4))
    assert actual.labels.tolist() == [2, 1, 0, 2]
    assert actual.positive_classes == [0, 1]


@pytest.mark.parametrize(
    ("parameters", "expected"),
    [
        ({"learning_rates": "1e-3"}, r"learning_rates=\[0.001\] needs one value for each"),
        ({"backbones": "resnet18.a1_in1k,resnet18.tv_in1k"}, "must name different architectures"),
    ],
)
def test_settings_reject_inconsistent_backbones(parameters, expected):
    with pytest.raises(DermError, match=expected):
        load_settings("beyond", parameters)


def test_settings_list_the_small_backbone():
    settings = load_settings("beyond", TINY_PARAMETERS | {"small_backbone": "mobilenetv2_100.ra_in1k"})
    assert settings.list_backbones() == ["mobilenetv2_100.ra_in1k", RESNET]


@pytest.mark.slow
def test_ema_follows_its_equation(chapter, training_set):
    task = chapter.FineTuningTask(make_config(chapter, sample_count=32 * 16), training_set)
    expected = task.network.head[1].weight.detach().clone()
    for step, indices, labels in zip(range(1, 4), *task.sample_batches(3), strict=True):
        task.scheduler.step_update(step)
        task.train_step(indices, labels)
        weight = task.network.head[1].weight.detach().clone()
        expected = 0.75 * expected + 0.25 * weight
    assert not torch.allclose(weight, expected)
    torch.testing.assert_close(task.ema.module.head[1].weight, expected)


@pytest.mark.slow
@pytest.mark.parametrize("is_cropped", [False, True])
def test_train_model_tests_at_training_resolution(chapter, training_set, is_cropped):
    config = make_config(chapter, augment=chapter.augment_and_crop if is_cropped else None)
    (view,) = chapter.train_model(config, training_set, 0).last.views
    images = np.array(training_set.pixels[:4])
    expected = chapter.augment_and_crop(torch.from_numpy(images)).shape if is_cropped else images.shape
    assert view.apply(images).shape == expected


@pytest.mark.slow
def test_tta_score_is_mean_melanoma_probability_over_views(chapter, dataset, training_set):
    config = make_config(chapter, augment=chapter.augment_and_crop)
    model = chapter.add_tta(chapter.train_model(config, training_set, 0).last, crop_fraction=0.75)
    images = np.array(dataset.pixels[:4])
    probabilities = [replace(model, views=[view]).predict_probabilities(images) for view in model.views]
    melanoma_index = sorted(set(dataset.cases["diagnosis"])).index("mel")
    assert len(set(model.views)) == 4
    np.testing.assert_allclose(model.predict_scores(images), np.mean(probabilities, axis=0)[:, melanoma_index])


@pytest.mark.slow
def test_additional_data_adds_a_binary_stage(chapter, dataset, small_dataset):
    main = small_dataset
    other = select_images(dataset, np.flatnonzero(dataset.groups % 3 == 1))
    split = split_dataset(main, "strict", 0)
    assert len(chapter.make_pooled_set(main, split.train, [other]).labels) == len(split.train) + len(other)
    additional = chapter.AdditionalData(pretraining=other, pooled=[other])
    stages = chapter.train_backbone_stages(RESNET, main, split, additional, chapter.settings)
    assert stages["resnet18_flips"].baseline == "resnet18_outside"
    assert stages["resnet18_flips"].model.predict_probabilities(main.pixels[:2]).shape == (2, 2)


@pytest.mark.slow
def test_pretraining_set_drops_whole_group_of_a_duplicate(chapter, dataset, split):
    index = next(index for index in split.train if (dataset.groups == dataset.groups[index]).sum() > 1)
    mirrored = SimpleNamespace(thumbnails=np.ascontiguousarray(dataset.thumbnails[[index], :, ::-1]))
    actual = np.setdiff1d(split.train, chapter.make_pretraining_set(dataset, mirrored, 0).indices)
    assert actual.tolist() == np.flatnonzero(dataset.groups == dataset.groups[index]).tolist()


@pytest.mark.slow
def test_pooled_set_adds_no_image_of_the_main_dataset(chapter, small_dataset):
    assert len(chapter.make_pooled_set(small_dataset, np.arange(10), [small_dataset]).labels) == 10


@pytest.mark.slow
def test_finishing_continues_from_a_copy_of_the_head(chapter, training_set):
    initial_model = chapter.train_model(make_config(chapter, sample_count=64), training_set, 0).last
    initial_weight = initial_model.networks[RESNET].head[1].weight.detach().clone()
    finished = chapter.train_model(make_config(chapter, reuses_head=True), training_set, 1, initial_model).last
    assert torch.equal(initial_model.networks[RESNET].head[1].weight, initial_weight)
    change = (finished.networks[RESNET].head[1].weight - initial_weight).abs().max()
    assert 0 < change < initial_weight.abs().max() / 5


@pytest.mark.slow
def test_ablation_without_finishing_ends_at_the_same_ensemble(chapter, dataset, split):
    def train_stages(finishing):
        settings = chapter.settings.model_copy(update={"finishing": finishing})
        return chapter.train_large_stages(dataset, split, chapter.AdditionalData(), settings)

    finished = train_stages(16)
    unfinished = train_stages(0)
    assert [name for name in finished if name not in unfinished] == ["resnet18_finished", "finished_ensemble"]
    assert list(unfinished)[-1] == "ensemble"
    expected = finished["ensemble"].model.predict_scores(dataset.pixels[:4])
    np.testing.assert_array_equal(unfinished["ensemble"].model.predict_scores(dataset.pixels[:4]), expected)


@pytest.mark.slow
def test_fitted_state_is_independent_of_test_set(chapter, small_dataset):
    split = split_dataset(small_dataset, "strict", 0)

    def hash_fitted_state(dataset):
        stages = chapter.train_small_stages(dataset, split, chapter.settings)
        stages |= chapter.train_large_stages(dataset, split, chapter.AdditionalData(), chapter.settings)
        final_model = chapter.fit_final_model(dataset, split, stages)
        weights = [network.state_dict() for stage in stages.values() for network in stage.model.networks.values()]
        return compute_hash(weights, final_model.stage, final_model.threshold, final_model.calibrator[-1].coef_)

    assert hash_fitted_state(corrupt_test_rows(small_dataset, split.test)) == hash_fitted_state(small_dataset)


@pytest.mark.slow
def test_train_model_learns_true_labels_but_not_shuffled_labels(chapter, dataset, split):
    config = make_config(
        chapter,
        sample_count=640,
        batch_size=32,
        learning_rate=2e-3,
        frozen_fraction=0.6,
        augment=chapter.augment_and_crop,
    )
    held_out = np.concatenate([split.validation, split.test])

    def compute_held_out_auc(dataset):
        model = chapter.train_model(config, chapter.make_binary_set(dataset, split.train), 0).ema
        return roc_auc_score(dataset.labels[held_out], model.predict_scores(dataset.pixels[held_out]))

    assert compute_held_out_auc(dataset) > 0.65
    assert abs(compute_held_out_auc(shuffle_labels(dataset)) - 0.5) < 0.12


@pytest.mark.slow
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_train_model_updates_only_unfrozen_weights(chapter, training_set, device, monkeypatch):
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs CUDA")
    monkeypatch.setenv("DERM_DEVICE", device)
    config = make_config(chapter, sample_count=48, frozen_fraction=0.5, augment=chapter.augment_and_crop)
    model = chapter.train_model(config, training_set, 0).last
    trained = model.networks[RESNET].features.tail.network
    pretrained = load_backbone(RESNET).network
    assert torch.equal(trained.conv1.weight.cpu(), pretrained.conv1.weight)
    assert not torch.equal(trained.layer4[1].conv2.weight.cpu(), pretrained.layer4[1].conv2.weight)
    np.testing.assert_allclose(model.predict_probabilities(training_set.pixels[:4]).sum(1), 1)


@pytest.mark.slow
@pytest.mark.parametrize("architecture", ["vit_tiny_patch16_224", "swin_tiny_patch4_window7_224", "squeezenet1_1"])
def test_fine_tuning_updates_backbone_of_each_family(chapter, architecture, monkeypatch):
    backbone = use_random_backbone(chapter, architecture, monkeypatch)
    config = make_config(chapter, sample_count=4, batch_size=2, augment=chapter.augment_and_crop)
    task = chapter.FineTuningTask(config, make_random_set(chapter, image_count=2, size=64))
    task.train_epoch([])
    pairs = zip(task.network.features.tail.parameters(), backbone.parameters(), strict=True)
    is_updated = [not torch.equal(trained.cpu(), initial) for trained, initial in pairs]
    assert not is_updated[0]
    assert any(is_updated)


@pytest.mark.full_size
@pytest.mark.parametrize("index", [0, 1])
def test_paper_profile_trains_and_finishes_at_full_size(index):
    chapter = load_definitions("beyond", profile="paper")
    settings = chapter.settings
    images = np.random.default_rng(0).integers(0, 256, (2, settings.image_size, settings.image_size, 3), np.uint8)
    training_set = chapter.TrainingSet(images, np.arange(2), np.arange(2), [1])
    config = chapter.FineTuningConfig(
        backbone=settings.backbones[index],
        sample_count=4,
        batch_size=2,
        learning_rate=settings.learning_rates[index],
        augment=chapter.augment_and_crop,
    )
    result = chapter.train_model(config, training_set, 0)
    finishing_config = replace(config, augment=chapter.flip_randomly, reuses_head=True)
    finished = chapter.train_model(finishing_config, training_set, 0, result.last).last
    assert math.isfinite(result.history["loss"].item())
    assert (result.last.views[0].size, finished.views[0].size) == (336, 448)
    scores = finished.predict_scores(images)
    assert ((scores > 0) & (scores < 1)).all()
    assert scores[0] != scores[1]
