from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.metrics import roc_auc_score

from derm_utils.core.cells import load_definitions, load_settings
from derm_utils.core.errors import DermError
from derm_utils.core.hashing import compute_hash
from derm_utils.data.dataset import Dataset
from derm_utils.data.subsets import select_images
from derm_utils.models.segmentation import UNet, _SegmentationTask
from tests.helpers import corrupt_test_rows
from tests.step_checks import assert_step_stays_on_device, use_device_code_paths


@pytest.fixture(scope="module")
def chapter():
    return load_definitions("domain_shift", training_samples=8, batch_size=4, input_size=32)


@pytest.fixture
def match_equal_thumbnails(monkeypatch):
    """Replace the slow duplicate search: two images are duplicates if their thumbnails are equal."""

    def find_equal_pairs(thumbnails, others):
        return np.argwhere(thumbnails[:, None, 0, 0, 0] == others[:, 0, 0, 0])

    monkeypatch.setattr("derm_utils.data.groups.find_cached_duplicates", find_equal_pairs)


def make_dataset(first_id, count=60):
    """Groups of two images, a third of them positive and darker. Each thumbnail is filled with its image's id."""
    ids = first_id + np.arange(count)
    labels = (np.arange(count) // 2 % 3 == 0).astype(int)
    splits = np.where(np.arange(count) < 12, "test", "train")
    cases = pd.DataFrame({"image": ids, "label": labels, "group": np.arange(count) // 2, "split": splits})
    pixels = np.random.default_rng(first_id).integers(100, 256, (count, 32, 32, 3)) // (1 + labels[:, None, None, None])
    thumbnails = np.broadcast_to(ids[:, None, None, None], (count, 16, 16, 3)).astype(np.uint8)
    return Dataset(f"clinic{first_id}", "binary", ("a", "b"), cases, pixels.astype(np.uint8), thumbnails)


def list_ids(*datasets):
    return {image for dataset in datasets for image in dataset.cases["image"]}


@pytest.mark.parametrize(
    ("box", "expected"),
    [
        ((10, 20, 10, 15), (0.1625, 0.225, 0.3)),  # the smallest crop, centred on the box
        ((0, 20, 30, 40), (0.4, 0, 0.6)),  # moved back inside the image
        ((0, 40, 0, 40), (0, 0, 1)),
    ],
)
def test_find_crop_on_worked_boxes(chapter, box, expected):
    top, bottom, left, right = box
    mask = np.zeros((40, 40))
    mask[top:bottom, left:right] = 0.9
    assert chapter.find_crop(mask) == pytest.approx(expected)


def test_find_crop_prefers_central_component_to_larger_corner(chapter):
    mask = np.zeros((40, 40))
    mask[:8, :8] = mask[17:23, 17:23] = 1
    assert chapter.find_crop(mask) == pytest.approx((0.35, 0.35, 0.3))


def test_find_crop_keeps_whole_image_for_empty_mask(chapter):
    assert chapter.find_crop(np.zeros((8, 8))) == (0, 0, 1)


def test_crop_to_lesions_centres_an_off_centre_lesion(chapter):
    masks = np.zeros((1, 40, 40))
    masks[:, 5:15, 22:32] = 1
    images = np.repeat(255 * masks.repeat(5, axis=1).repeat(5, axis=2)[..., None], 3, axis=3).astype(np.uint8)
    rows, columns = np.nonzero(chapter.crop_to_lesions(images, masks, 60)[0, ..., 0] > 127)
    assert [rows.min(), columns.min(), rows.max(), columns.max()] == pytest.approx([5, 5, 54, 54], abs=1)


def test_augment_with_masks_moves_mask_with_lesion(chapter, monkeypatch):
    monkeypatch.setattr(chapter.data, "add_artifacts", lambda images, probability: images)
    masks = torch.zeros(16, 32, 32)
    masks[:, 6:14, 12:26] = 1
    torch.manual_seed(0)
    images, moved = chapter.augment_with_masks((160 - 100 * masks)[..., None].expand(-1, -1, -1, 3), masks)
    assert len(moved.sum((1, 2)).unique()) == 16
    for image, mask in zip(images, moved, strict=True):
        assert np.corrcoef(image[..., 0].ravel(), mask.ravel())[0, 1] < -0.999


def test_localizer_step_stays_on_device(chapter, monkeypatch):
    use_device_code_paths(monkeypatch)
    images = make_dataset(0).thumbnails
    task = _SegmentationTask(images, np.ones(images.shape[:3], np.float32), chapter.augment_with_masks, step_count=1)
    assert_step_stays_on_device(lambda batch_size: partial(task.train_step, torch.arange(batch_size)))


def test_strong_augmentation_stays_on_device(chapter, monkeypatch):
    use_device_code_paths(monkeypatch)
    images = torch.tensor(make_dataset(0).pixels)
    assert_step_stays_on_device(lambda batch_size: partial(chapter.augment_strongly, images[:batch_size]))


def test_source_weights_on_worked_case(chapter):
    actual = chapter.compute_source_weights([np.array([0, 0, 0, 1]), np.repeat([0, 1], 8)])
    expected = np.array([2 / 3] * 3 + [2] + [0.5] * 16)
    np.testing.assert_allclose(actual, expected / expected.mean())


def test_head_equals_its_logistic_regression(chapter):
    labels = np.arange(100) % 2
    features = (np.random.default_rng(0).normal(5, [1, 2, 3, 9], (100, 4)) + np.outer(labels, [2, 0, 0, 0])).astype("f")
    normalized = (features - features.mean(1, keepdims=True)) / features.std(1, keepdims=True)
    standardized = (normalized - normalized.mean(0)) / normalized.std(0)
    expected = chapter.LogisticRegression(alpha=chapter.L2_PENALTY * 100).fit(standardized, labels)
    actual = chapter.apply_head(chapter.fit_head(features, labels, np.ones(100)), features)
    np.testing.assert_allclose(actual, expected.predict_proba(standardized)[:, 1], atol=1e-3)


def test_interpolate_weights_follows_its_equation(chapter):
    start = torch.nn.BatchNorm1d(1)
    end = torch.nn.BatchNorm1d(1)
    end.weight.data.fill_(5)
    end.running_mean.fill_(8)
    actual = chapter.interpolate_weights(start, end, alpha=0.25)
    assert [actual.weight.item(), actual.running_mean.item(), end.weight.item(), start.weight.item()] == [2, 2, 5, 1]


def test_balanced_sample_equalizes_classes(chapter):
    assert np.bincount(chapter.sample_images(make_dataset(0), np.arange(60), 24, 0, balance=True).labels).tolist() == [
        12,
        12,
    ]


@pytest.mark.usefixtures("match_equal_thumbnails")
def test_study_drops_whole_groups_that_overlap(chapter):
    main = make_dataset(0)
    pooled = make_dataset(100)
    target = make_dataset(180)
    target.thumbnails[0] = main.thumbnails[20]  # in the target's test set
    excluded = select_images(pooled, np.array([30]))
    study = chapter.build_study_data([main, pooled], target, [excluded], chapter.settings)
    expected = {*range(12, 60), *range(100, 160)} - {20, 21, 130, 131}
    assert list_ids(*study.sources, study.validation) == expected
    assert study.removed_counts == [2, 2]
    assert list_ids(study.development) <= set(range(192, 240))


@pytest.mark.usefixtures("match_equal_thumbnails")
def test_study_rejects_a_source_that_is_the_target(chapter):
    with pytest.raises(DermError, match="'clinic0' lacks a class once its overlapping images are removed"):
        chapter.build_study_data([make_dataset(0)], make_dataset(0), [], chapter.settings)


def test_screening_builds_on_accepted_remedies_only(chapter, monkeypatch):
    development = make_dataset(0)
    noise = np.random.default_rng(0).normal(size=60)

    class StubProbe:
        def __init__(self, backbone, config, *_):
            self.backbone = backbone
            self.config = config

        def predict_scores(self, dataset):
            signal = 0.5 + self.config.crop - self.config.color_constancy + self.config.augment
            return signal * dataset.labels + noise

    monkeypatch.setitem(chapter.screen_remedies.__globals__, "fit_probe", StubProbe)
    study = chapter.StudyData([development], development, development, [0])
    config, trials = chapter.screen_remedies(StubProbe("", chapter.PipelineConfig(None, 32)), study, 0)
    assert (config.crop, config.pool, config.color_constancy, config.augment) == (True, False, False, True)
    expected = {"baseline": None, "crop": "baseline", "color_constancy": "crop", "augment": "crop"}
    assert {name: trial.baseline for name, trial in trials.items()} == expected


@pytest.mark.parametrize(
    ("parameters", "expected"),
    [
        ({"profile": "laptop", "pool_with": "isic2020,isic2017"}, "target='isic2017' must differ"),
        ({"profile": "laptop", "target": "drawn"}, "needs dataset='drawn'"),
        ({"learning_rates": "1e-3,1e-3"}, "needs one value for each"),
    ],
)
def test_settings_reject_inconsistent_values(parameters, expected):
    with pytest.raises(DermError, match=expected):
        load_settings("domain_shift", parameters)


@pytest.mark.slow
@pytest.mark.usefixtures("match_equal_thumbnails")
def test_networks_depend_on_no_target_image_or_label(chapter):
    config = chapter.PipelineConfig(UNet(), 32, pool=True)
    backbone = chapter.settings.backbones[0]

    def train_candidates(target):
        study = chapter.build_study_data([make_dataset(0), make_dataset(100)], target, [], chapter.settings)
        probe = chapter.fit_probe(backbone, config, study, 0)
        return probe, chapter.train_candidates(probe, chapter.make_training_set(config, study, 0), chapter.settings)

    def hash_weights(candidates):
        return compute_hash([model.networks[backbone].state_dict() for model in candidates.values()])

    target = make_dataset(180)
    probe, candidates = train_candidates(target)
    assert hash_weights(train_candidates(corrupt_test_rows(target, np.arange(60)))[1]) == hash_weights(candidates)
    expected = probe.predict_scores(target)
    assert roc_auc_score(target.labels, expected) > 0.9
    np.testing.assert_allclose(candidates["probe"].predict_scores(target.pixels), expected, atol=0.03)


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
def test_localizer_training_on_cuda_replays_graph(chapter):
    images = make_dataset(0).thumbnails
    build_task = partial(
        _SegmentationTask, images, np.ones(images.shape[:3], np.float32), chapter.augment_with_masks, 8
    )
    task, _ = chapter.models.train(build_task, 1, seed=0, checkpoint=False)
    assert task.train_step.eager_reason is None and task.train_step.captures
