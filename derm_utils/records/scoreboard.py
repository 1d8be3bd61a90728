"""The interface of a scoreboard method, and the procedure that runs and times every method identically."""

import shutil
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from derm_utils.core.cache import get_cached_path, lock_cache_entry, use_cache_directory
from derm_utils.core.cells import load_definitions, read_tagged_cells
from derm_utils.core.errors import DermError
from derm_utils.core.file_tracking import are_files_unchanged, hash_input_files, track_file_reads
from derm_utils.core.folds import map_folds
from derm_utils.core.hashing import compute_hash
from derm_utils.core.random_state import seed_global_generators
from derm_utils.core.settings import ChapterSettings
from derm_utils.data.dataset import Dataset
from derm_utils.data.load import load_chapter_dataset
from derm_utils.data.splits import Split, compute_stratified_quantiles
from derm_utils.data.subsets import select_images
from derm_utils.models.device import get_device_config
from derm_utils.records.fixed_folds import apply_fixed_groups

NamedScores = Iterator[tuple[str, np.ndarray]]


@dataclass(frozen=True)
class ScoreboardMethod:
    """A method that can be fitted on any fold of a dataset.

    `prepare(pixels)` takes uint8 images [n, image_size, image_size, 3] and does the work that needs no labels, once for
    all folds. `fit(prepared, data, split)` learns from `split.train` and `split.validation`, and yields pairs of a name
    and probabilities [len(split.test)]: first "proposed", then "control" and "probe" if it has them.
    """

    title: str
    network: str
    image_size: int
    prepare: Callable[[np.ndarray], Any]
    fit: Callable[[Any, Dataset, Split], NamedScores]
    control: str = ""  # describes the same pipeline without the paper's idea
    changes: Mapping[str, object] = field(default_factory=dict)  # settings that differ from the chapter's


class _Preparation(NamedTuple):
    value: Any
    seconds: float
    input_hashes: dict[str, str]  # of the files that `prepare` read


def load_scoreboard_methods(
    profile: str, seed: int, chapters: Iterable[str] | None = None
) -> dict[str, ScoreboardMethod]:
    """The method of each of `chapters` under `profile` and `seed`, by chapter name.

    A chapter defines `scoreboard_entry(settings)` in a cell tagged `scoreboard`. The default is every such chapter.
    """
    methods = {}
    for chapter in read_tagged_cells({"scoreboard"}) if chapters is None else chapters:
        definitions = load_definitions(chapter, "scoreboard", profile=profile, seed=seed)
        methods[chapter] = definitions.scoreboard_entry(definitions.settings)
    return methods


def load_scoreboard_data(settings: ChapterSettings, max_images: int | None = None, size: int | None = None) -> Dataset:
    """The dataset of `settings`, with its fixed groups and with pixels of `size`.

    `max_images` selects a stratified sample of whole groups, of about that many images.
    """
    data = apply_fixed_groups(load_chapter_dataset(settings, size=size))
    if max_images is None or max_images >= len(data):
        return data
    quantiles = compute_stratified_quantiles(data, np.arange(len(data)), "strict", settings.seed)
    return select_images(data, np.flatnonzero(quantiles < max_images / len(data)))


def _mask_test_labels(data: Dataset, test_indices: np.ndarray) -> Dataset:
    cases = data.cases.copy()
    cases.loc[test_indices, "label"] = 0
    cases.loc[test_indices, "diagnosis"] = ""
    return replace(data, cases=cases)


def _prepare_images(method: ScoreboardMethod, data: Dataset) -> _Preparation:
    with seed_global_generators(0), track_file_reads() as read_paths:
        start = time.perf_counter()
        value = method.prepare(np.asarray(data.pixels))
        return _Preparation(value, time.perf_counter() - start, hash_input_files(read_paths))


def _check_probabilities(title: str, name: str, scores: np.ndarray, row_count: int) -> None:
    requirement = f"{title} must yield a probability for each of the {row_count} rows of split.test"
    if scores.shape != (row_count,):
        raise DermError(f"{requirement}, but {name!r} has shape {scores.shape}.")
    invalid_scores = scores[~((scores >= 0) & (scores <= 1))]
    if len(invalid_scores):
        raise DermError(f"{requirement}, but {name!r} contains {invalid_scores[0]}.")


def _fit_fold(method: ScoreboardMethod, prepared: Any, data: Dataset, split: Split) -> dict[str, Any]:
    scored_split = replace(split, test=np.concatenate([split.validation, split.test]))
    masked_data = _mask_test_labels(data, split.test)
    scores = {}
    seconds = []
    with seed_global_generators(0):
        start = time.perf_counter()
        for name, values in method.fit(prepared, masked_data, scored_split):
            seconds.append(time.perf_counter() - start)
            scores[name] = np.asarray(values)
            _check_probabilities(method.title, name, scores[name], len(scored_split.test))
    if "proposed" not in scores:
        raise DermError(f"{method.title} must yield scores named 'proposed', but yields only {list(scores)}.")
    return scores | {"fit_seconds": seconds[0]}


def run_scoreboard_method(
    method: ScoreboardMethod, data: Dataset, splits: Sequence[Split]
) -> list[dict[str, np.ndarray]]:
    """Fit `method` on each of `splits` of `data`, with the test labels masked. Completed folds are cached.

    Each fold's result maps every yielded name to its scores for the validation rows followed by the test rows. It also
    holds `prepare_seconds` and `fit_seconds`. The method runs in an empty cache, so that earlier runs cannot shorten
    those times, and with the global random generators seeded, so that no fold depends on those before it.
    """
    preparation: _Preparation | None = None

    def get_preparation() -> _Preparation:
        nonlocal preparation
        # The check reads the files again, which makes them inputs of each fold's cache entry and not only the first's.
        if preparation is None or not are_files_unchanged(preparation.input_hashes):
            preparation = _prepare_images(method, data)
        return preparation

    def run_fold(split: Split) -> dict[str, np.ndarray]:
        def write_result(target: Path) -> None:
            with use_cache_directory(scratch_directory), target.open("wb") as file:
                prepared = get_preparation()
                np.savez(file, prepare_seconds=prepared.seconds, **_fit_fold(method, prepared.value, data, split))

        cases = data.cases.drop(columns=["path", "mask"])
        key = compute_hash(_prepare_images, _fit_fold, method, data.fingerprint, cases, split, get_device_config())
        with np.load(get_cached_path("entries", key, write_result)) as result:
            return dict(result)

    with lock_cache_entry("scratch", uuid.uuid4().hex) as scratch_directory:
        try:
            return map_folds(run_fold, splits, method.title)
        finally:
            shutil.rmtree(scratch_directory, ignore_errors=True)
