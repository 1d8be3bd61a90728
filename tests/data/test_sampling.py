from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from derm_utils.core.errors import DermError
from derm_utils.data.dataset import Dataset
from derm_utils.data.sampling import decode_subset, sample_one_per_group, select_training_and_holdout

# 100 groups of two images. Every fifth group is positive.
ROWS = np.arange(200)
CASES = pd.DataFrame({"image": [f"image{row}" for row in ROWS], "group": ROWS // 2, "label": ROWS // 2 % 5 == 0})
DATASET = Dataset("clinic", "binary", ("benign", "melanoma"), CASES.assign(split=""), None, np.empty(0))
WITH_TEST_SPLIT = replace(DATASET, cases=CASES.assign(split=np.where(ROWS < 21, "test", "train")))
DEFAULTS = {"sample_size": 0, "holdout_size": 0, "positive_fraction": None, "holds_out_test_split": True, "seed": 0}


def select_rows(dataset, **options):
    return select_training_and_holdout(dataset, **DEFAULTS | options)


@pytest.mark.parametrize(("positive_fraction", "expected"), [(None, [32, 8]), (0.25, [30, 10])])
def test_sample_one_per_group_is_stratified(positive_fraction, expected):
    rows = sample_one_per_group(DATASET, ROWS, 40, positive_fraction, seed=0)
    assert np.bincount(DATASET.labels[rows]).tolist() == expected
    assert len(set(DATASET.groups[rows])) == 40


def test_sample_one_per_group_ignores_file_order():
    reversed_dataset = replace(DATASET, cases=DATASET.cases[::-1].reset_index(drop=True))
    expected = sample_one_per_group(DATASET, ROWS, 40, None, seed=0)
    assert sorted(199 - sample_one_per_group(reversed_dataset, ROWS, 40, None, seed=0)) == expected.tolist()


def test_sample_one_per_group_depends_on_seed():
    first, second = (DATASET.groups[sample_one_per_group(DATASET, ROWS, 40, None, seed)] for seed in (0, 1))
    assert set(first) != set(second)


@pytest.mark.parametrize(
    ("size", "message"),
    [(101, "101 images, one a group, from 100"), (50, "25 groups of class 'melanoma', but only 20")],
)
def test_sample_one_per_group_rejects_too_few_groups(size, message):
    with pytest.raises(DermError, match=message):
        sample_one_per_group(DATASET, ROWS, size, 0.5, seed=0)


@pytest.mark.parametrize(
    ("dataset", "options", "expected"),
    [
        (DATASET, {}, (200, 0)),
        (DATASET, {"holdout_size": 30}, (140, 30)),
        (DATASET, {"sample_size": 50, "holdout_size": 50}, (50, 50)),
        (WITH_TEST_SPLIT, {}, (178, 21)),  # image 21 shares a group with a test image
        (WITH_TEST_SPLIT, {"sample_size": 50, "holdout_size": 5}, (50, 5)),
        (WITH_TEST_SPLIT, {"holds_out_test_split": False}, (200, 0)),
    ],
)
def test_select_training_and_holdout_share_no_group(dataset, options, expected):
    training, holdout = select_rows(dataset, **options)
    assert (len(training), len(holdout)) == expected
    assert set(dataset.groups[training]).isdisjoint(dataset.groups[holdout])


def test_select_training_and_holdout_rejects_empty_training_set():
    with pytest.raises(DermError, match="No image of clinic is left for training"):
        select_rows(DATASET, holdout_size=100)


def test_decode_subset_aligns_pixels_with_cases(tmp_path):
    paths = [str(tmp_path / f"{index}.png") for index in range(3)]
    for index, path in enumerate(paths):
        Image.new("RGB", (8, 8), (index,) * 3).save(path)
    subset = decode_subset(replace(DATASET, cases=CASES[:3].assign(path=paths)), np.array([2, 0]), size=4)
    assert subset.cases["image"].tolist() == ["image2", "image0"]
    assert subset.pixels.mean((1, 2, 3)).tolist() == [2, 0]
