import numpy as np
import pytest
import torch
from sklearn.model_selection import PredefinedSplit, cross_val_score
from sklearn.neighbors import KNeighborsClassifier

from derm_utils.core.errors import DermError
from derm_utils.selection import neighbors, scorer
from derm_utils.selection.scorer import MaskScorer

FEATURES = np.ones((10, 3))
LABELS = np.arange(10) % 2
FOLD = np.arange(10) % 5


def check_against_scikit_learn(row_count, class_count, fold_count, neighbor_count, seed):
    rng = np.random.default_rng(seed)
    # Classes and folds have unequal sizes and non-consecutive numbers.
    labels = 3 * rng.integers(class_count, size=row_count)
    fold = 2 * rng.integers(fold_count, size=row_count)
    features = 1000 + rng.normal(size=(row_count, 46)) + 0.1 * labels[:, None]
    mask_scorer = MaskScorer(features, labels, fold, neighbor_count)
    classifier = KNeighborsClassifier(neighbor_count)
    for selected_count in (3, 14, 15, 46):
        mask = rng.permutation(46) < selected_count
        expected = cross_val_score(classifier, features[:, mask], labels, cv=PredefinedSplit(fold)).mean()
        assert mask_scorer(mask) == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize("size_threshold", [10**9, 37], ids=["small_input_path", "large_input_path"])
@pytest.mark.parametrize("sizes", [(101, 2, 5, 5), (300, 7, 3, 5), (203, 3, 2, 4), (97, 2, 10, 1)])
def test_scorer_matches_scikit_learn(sizes, size_threshold, monkeypatch):
    monkeypatch.setattr(neighbors, "_MIN_CHUNKED_ROW_COUNT", size_threshold)
    check_against_scikit_learn(*sizes, seed=sum(sizes))


@pytest.mark.parametrize("matrix_count", [1, 3, 48])
@pytest.mark.parametrize("largest_scale", [1, 1e5], ids=["equal_scales", "one_large_feature"])
def test_updated_distances_give_same_neighbors_as_recomputed(matrix_count, largest_scale, monkeypatch):
    monkeypatch.setattr(neighbors, "_MAX_MATRIX_COUNT", matrix_count)
    rng = np.random.default_rng(0)
    features = rng.standard_normal((40, 60), np.float32)
    features[:, 0] *= largest_scale
    fold_sizes = np.array([10, 12, 18])
    find_neighbors = neighbors.CpuNeighborFinder(features, fold_sizes)
    masks = rng.random((2, 60)) < 0.7
    for step in range(200):
        mask = masks[step % 2]  # two random walks, each changed in place
        mask ^= rng.random(60) < 0.1
        actual = find_neighbors(mask, 3)
        if largest_scale == 1 or not mask[0]:  # beside the large feature, float32 cannot resolve the others
            expected = neighbors.CpuNeighborFinder(features, fold_sizes)(mask, 3)
            np.testing.assert_array_equal(actual, expected)


def test_gpu_finder_matches_cpu_finder():
    features = np.random.default_rng(0).standard_normal((40, 20), np.float32)
    fold_sizes = np.array([10, 12, 18])
    mask = np.arange(20) % 3 > 0
    expected = neighbors.CpuNeighborFinder(features, fold_sizes)(mask, 5)
    actual = neighbors.GpuNeighborFinder(features, fold_sizes, device="cpu")(mask, 5)
    np.testing.assert_array_equal(np.sort(actual), np.sort(expected))


@pytest.mark.gpu
@pytest.mark.skipif(not (torch.cuda.is_available() or torch.backends.mps.is_available()), reason="needs a GPU")
def test_scorer_matches_scikit_learn_on_gpu(monkeypatch):
    monkeypatch.delenv("DERM_DEVICE", raising=False)
    monkeypatch.setattr(scorer, "_MIN_GPU_ROW_COUNT", 0)
    check_against_scikit_learn(row_count=300, class_count=7, fold_count=3, neighbor_count=5, seed=0)


@pytest.mark.parametrize(("fold", "expected"), [(np.arange(8) // 4, 0), (np.arange(8) % 2, 1)])
def test_scorer_takes_neighbors_from_other_folds_only(fold, expected):
    # Each row has a duplicate with the same label. The nearest distinct row has the other label.
    features = np.array([[0.0], [0], [9], [9], [1], [1], [8], [8]])
    labels = np.array([0, 0, 1, 1, 1, 1, 0, 0])
    assert MaskScorer(features, labels, fold, neighbor_count=1)(np.array([True])) == expected


@pytest.mark.parametrize(
    ("mask", "message"),
    [
        (np.zeros(3, bool), "all its 3 booleans are False"),
        (np.ones(4, bool), r"3 booleans.*shape \(4,\)"),
        (np.ones(3), "3 booleans.*dtype float64"),
    ],
)
def test_scorer_rejects_invalid_mask(mask, message):
    with pytest.raises(DermError, match=message):
        MaskScorer(FEATURES, LABELS, FOLD)(mask)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((FEATURES * np.nan, LABELS, FOLD), "30 of its values are NaN"),
        ((FEATURES, LABELS, FOLD * 0), "neighbor_count=5 must be between 1 and the 0 rows"),
        ((FEATURES, LABELS, FOLD, 0), "neighbor_count=0"),
        ((FEATURES, LABELS, FOLD[:9]), r"\(10, 3\), \(10,\) and \(9,\)"),
        ((FEATURES[:, 0], LABELS, FOLD), "must have shapes"),
    ],
)
def test_scorer_rejects_invalid_data(arguments, message):
    with pytest.raises(DermError, match=message):
        MaskScorer(*arguments)


def test_scorer_rejects_too_many_rows(monkeypatch):
    monkeypatch.setattr(scorer, "MAX_ROW_COUNT", 9)
    with pytest.raises(DermError, match="10 rows, over the limit of 9"):
        MaskScorer(FEATURES, LABELS, FOLD)
