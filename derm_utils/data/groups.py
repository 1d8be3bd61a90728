"""Merge patients, lesions and duplicates into the groups that a split must not divide."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from derm_utils.core.cache import compute_cached_arrays
from derm_utils.data.columns import qualify_lesion_ids, unify_ids
from derm_utils.data.dataset import Dataset
lazy from derm_utils.data.duplicates import find_duplicates


def link_equal_values(values: Iterable[str]) -> np.ndarray:
    """Return index pairs [m, 2] that link each of `values` to its first occurrence. Empty values are not linked."""
    first_index: dict[str, int] = {}
    pairs = [(first_index.setdefault(value, index), index) for index, value in enumerate(values) if value]
    return np.array(pairs, dtype=np.int64).reshape(-1, 2)


def link_ids(patients: pd.Series, lesions: pd.Series) -> np.ndarray:
    """Return index pairs [m, 2] that link a table's rows by its cells `patients` [n] and `lesions` [n].

    A missing id links nothing, and a lesion is keyed by its patient and its id together.
    """
    patients = unify_ids(patients)
    lesions = qualify_lesion_ids(patients, unify_ids(lesions))
    return np.concatenate([link_equal_values(patients), link_equal_values(lesions)])


def link_listed_pairs(ids: pd.Series, pairs: list[tuple[str, str]]) -> np.ndarray:
    """Return `pairs` of image ids as pairs [m, 2] of indices into `ids`, omitting pairs with a missing id."""
    index_by_id = {image: index for index, image in enumerate(ids)}
    index_pairs = [
        (index_by_id[first], index_by_id[second])
        for first, second in pairs
        if first in index_by_id and second in index_by_id
    ]
    return np.array(index_pairs, dtype=np.int64).reshape(-1, 2)


def find_cached_duplicates(thumbnails: np.ndarray, others: np.ndarray | None = None) -> np.ndarray:
    """Return `find_duplicates(thumbnails, others)`, index pairs [k, 2], through the cache."""
    return compute_cached_arrays(lambda *arrays: {"pairs": find_duplicates(*arrays)}, thumbnails, others)["pairs"]


def get_non_overlapping_indices(external: Dataset, thumbnails: np.ndarray) -> np.ndarray:
    """Return the indices of the images in `external` whose group has no duplicate in `thumbnails` [n, 64, 64, 3].

    A duplicate removes its whole group, because the other images of that lesion or patient overlap too.
    """
    duplicate_indices = find_cached_duplicates(external.thumbnails, thumbnails)[:, 0]
    return np.flatnonzero(~np.isin(external.groups, external.groups[duplicate_indices]))


def label_components(count: int, *links: np.ndarray) -> np.ndarray:
    """Return the connected component [count] of each of `count` nodes, numbered in order of first appearance.

    Each of `links` is an array [m, 2] of edges.
    """
    sources, targets = np.concatenate(links).astype(np.int64).T
    graph = coo_array((np.ones(len(sources), dtype=bool), (sources, targets)), shape=(count, count))
    return pd.factorize(connected_components(graph, directed=False)[1])[0].astype(np.int64)
