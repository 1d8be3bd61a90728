from itertools import combinations

import numpy as np
import pandas as pd
import pytest

from derm_utils.core.errors import DermError
from derm_utils.data.dataset import Dataset
from derm_utils.data.splits import assign_folds, hold_out, split_dataset


def make_dataset(labels, groups, split=""):
    cases = pd.DataFrame({"label": labels, "group": groups, "split": split})
    cases["image"] = [f"image{index}" for index in cases.index]
    return Dataset("toy", "binary", ("benign", "malignant"), cases, None, np.empty(0))


@pytest.mark.parametrize("seed", range(8))
def test_strict_split_has_disjoint_groups_and_covers_every_image(seed):
    rng = np.random.default_rng(seed)
    groups = rng.integers(0, 300, 500)
    official_splits = rng.choice(
        [["train"], ["train", "test"], ["train", "validation"], ["train", "validation", "test"]][seed % 4], 500
    )
    dataset = make_dataset((groups % 3 == 0).astype(int), groups, official_splits)
    split = split_dataset(dataset, "strict", seed)
    for first, second in combinations([split.train, split.validation, split.test], 2):
        assert set(groups[first]).isdisjoint(groups[second])
    assert sorted(np.concatenate(list(vars(split).values()))) == list(range(500))
    assert set(np.flatnonzero(official_splits == "test")) <= set(split.test)
    assert set(official_splits[split.train]) == {"train"}
    fold_indices = assign_folds(dataset, split.train, "strict", 3, seed)
    assert pd.Series(fold_indices).groupby(groups[split.train]).nunique().max() == 1


def test_paper_split_matches_published_class_counts():
    labels = np.repeat([0, 1, 0, 1], [5000, 4605, 500, 500])
    split = split_dataset(make_dataset(labels, 0, ["train"] * 9605 + ["test"] * 1000), "paper", 0)
    counts = [np.bincount(labels[indices]).tolist() for indices in (split.train, split.validation, split.test)]
    assert counts == [[4000, 3684], [1000, 921], [500, 500]]


def test_split_dataset_rejects_class_with_too_few_groups():
    dataset = make_dataset([0] * 20 + [1] * 6, [*range(20), 30, 30, 30, 31, 31, 31])
    with pytest.raises(DermError, match=r"'malignant' has 2 independent groups.*image20"):
        split_dataset(dataset, "strict", 0)


def test_split_dataset_rejects_single_class_test_split():
    dataset = make_dataset([0, 1] * 20 + [0] * 4, range(44), ["train"] * 40 + ["test"] * 4)
    with pytest.raises(DermError, match="test split of toy has no image of class 'malignant'"):
        split_dataset(dataset, "strict", 0)


@pytest.mark.parametrize("protocol", ["paper", "strict"])
def test_hold_out_is_stratified_and_nested(protocol):
    groups = np.random.default_rng(0).integers(0, 1200, 2000)
    dataset = make_dataset((groups % 9 == 0).astype(int), groups)
    indices = np.arange(100, 2000)
    remaining, held_out = hold_out(dataset, indices, 0.3, protocol, 0)
    assert sorted([*remaining, *held_out]) == list(indices)
    assert np.bincount(dataset.labels[held_out]) == pytest.approx(0.3 * np.bincount(dataset.labels[indices]), abs=6)
    assert set(groups[remaining]).isdisjoint(groups[held_out]) == (protocol == "strict")
    assert (
        set(hold_out(dataset, indices, 0.1, protocol, 0)[1])
        < set(held_out)
        != set(hold_out(dataset, indices, 0.3, protocol, 1)[1])
    )


def test_hold_out_rejects_class_with_one_group():
    with pytest.raises(DermError, match="too few independent images of class 'malignant'"):
        hold_out(make_dataset([0, 0, 0, 1, 1], [0, 1, 2, 3, 3]), np.arange(5), 0.3, "strict", 0)


@pytest.mark.parametrize("positive_count", [3, 4, 5])
def test_split_dataset_gives_each_split_a_group_of_a_rare_class(positive_count):
    labels = np.repeat([0, 1], [20, positive_count])
    split = split_dataset(make_dataset(labels, np.arange(len(labels))), "strict", 0)
    actual = [labels[indices].sum() for indices in (split.train, split.validation, split.test)]
    assert actual == [positive_count - 2, 1, 1]
