"""The results of scoreboard entries, computed by this run or reused from a record of the same images and folds.

A scoreboard record has one evaluation, in which the control and linear probe of a method MODEL are the models
MODEL_control and MODEL_probe, and these tables:

- `entries`: a row per method, with the columns model, title, is_paper, network, image_size, control and changes; the
  profile, date, commit, hardware, data fingerprint and code_hash of the run that computed it; and is_reused;
- `seconds`: a row per method and fold, with the columns model, prepare and fit.
"""

import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from IPython import get_ipython

from derm_utils.core.cells import read_tagged_cells
from derm_utils.core.paths import get_book_directory
from derm_utils.core.settings import ChapterSettings
from derm_utils.data.dataset import Dataset
from derm_utils.data.splits import Split
from derm_utils.records.fixed_folds import has_same_images, load_scoreboard_records
from derm_utils.records.method_hash import compute_method_hash, hash_tagged_cells
from derm_utils.records.record import Prediction, Record
from derm_utils.records.scoreboard import ScoreboardMethod
from derm_utils.records.unedited import find_unedited_notebook

REUSE_ENTRIES_VARIABLE = "DERM_REUSE_ENTRIES"  # "0" runs every selected entry
SUFFIX_BY_VARIANT = {"proposed": "", "control": "_control", "probe": "_probe"}
_ENTRY_TAGS = frozenset({"settings", "method", "scoreboard"})


@dataclass(frozen=True)
class EntryResult:
    """One method's row of the `entries` table, its pooled `predictions` by model name, and its rows of `seconds`."""

    description: dict[str, Any]
    predictions: dict[str, Prediction]
    seconds: pd.DataFrame


def _get_notebook_path(chapter: str) -> Path:
    return get_book_directory() / "notebooks" / f"{chapter}.ipynb"


def _hash_entry_code(name: str, is_paper: bool, *, is_unedited: bool = False) -> str | None:
    """A hash of the scoreboard's method cells as executed, and of the cells that define the paper's entry `name`.

    With `is_unedited` it is that of the unedited notebooks, or None if one has no unedited version.
    """
    scoreboard_chapter = next(iter(read_tagged_cells({"runs-entries"})))
    find_path = find_unedited_notebook if is_unedited else _get_notebook_path
    scoreboard_path = find_path(scoreboard_chapter)
    entry_path = find_path(name) if is_paper else None
    if scoreboard_path is None or (is_paper and entry_path is None):
        return None
    shell = None if is_unedited else get_ipython()
    shared_hash = compute_method_hash(scoreboard_path, shell and shell.user_ns["In"], include_entries=False)
    return f"{shared_hash}-{hash_tagged_cells(entry_path, _ENTRY_TAGS)}" if entry_path else shared_hash


def build_entry_result(
    name: str,
    method: ScoreboardMethod,
    is_paper: bool,
    predictions: Mapping[str, Prediction],
    fold_results: Sequence[Mapping[str, np.ndarray]],
) -> EntryResult:
    """The result of running `method`, the entry `name`, which is a baseline unless `is_paper`.

    `predictions` are keyed by "proposed", "control" and "probe". `fold_results` are from `run_scoreboard_method`.
    """
    description = {
        "model": name,
        "title": method.title,
        "is_paper": is_paper,
        "network": method.network,
        "image_size": method.image_size,
        "control": method.control,
        "changes": ", ".join(f"{setting} {value}" for setting, value in method.changes.items()),
        "code_hash": _hash_entry_code(name, is_paper),
        "is_reused": False,
    }
    seconds = [(name, float(result["prepare_seconds"]), float(result["fit_seconds"])) for result in fold_results]
    return EntryResult(
        description=description,
        predictions={name + SUFFIX_BY_VARIANT[variant]: prediction for variant, prediction in predictions.items()},
        seconds=pd.DataFrame(seconds, columns=["model", "prepare", "fit"]),
    )


def build_entry_tables(results: Collection[EntryResult]) -> dict[str, pd.DataFrame]:
    """The `entries` and `seconds` tables of a record of `results`."""
    return {
        "entries": pd.DataFrame([result.description for result in results]),
        "seconds": pd.concat(result.seconds for result in results),
    }


def describe_entries(record: Record) -> pd.DataFrame:
    """The `entries` table of `record`, indexed by model. An entry that it did not reuse has the record's provenance."""
    provenance = record.provenance
    hardware = provenance["hardware"]
    defaults = {
        "profile": record.profile,
        "date": provenance["date"][:10],
        "commit": provenance["commit"] or "",
        "hardware": hardware["gpu"] or f"{hardware['threads']}-thread {hardware['device'].upper()}",
        "fingerprint": provenance["data"][record.dataset]["fingerprint"],
        "code_hash": "",
        "is_reused": False,
    }
    entries = record.tables["entries"].set_index("model")
    return entries.assign(**{name: value for name, value in defaults.items() if name not in entries}).fillna(defaults)


def _read_entry_results(record: Record) -> list[EntryResult]:
    models = record.evaluations[0].models
    seconds = record.tables["seconds"]
    results = []
    for description in describe_entries(record).reset_index().to_dict("records"):
        name = description["model"]
        names = [name + suffix for suffix in SUFFIX_BY_VARIANT.values() if name + suffix in models]
        result = EntryResult(
            description={str(column): value for column, value in description.items()} | {"is_reused": True},
            predictions={model: models[model] for model in names},
            seconds=seconds[seconds["model"] == name],
        )
        results.append(result)
    return results


def _has_same_cases(record: Record, data: Dataset, splits: Sequence[Split]) -> bool:
    evaluation = record.evaluations[0]
    indices = np.concatenate([split.test for split in splits])
    folds = np.repeat(np.arange(len(splits)), [len(split.test) for split in splits])
    return (
        has_same_images(record, data)
        and np.array_equal(evaluation.label, data.labels[indices])
        and np.array_equal(evaluation.fold, folds)
        and np.array_equal(evaluation.group, pd.factorize(data.groups[indices])[0])
    )


def _has_same_code(description: Mapping[str, Any]) -> bool:
    """A record without code hashes is taken to be of the unedited notebooks."""
    name = description["model"]
    is_paper = description["is_paper"]
    expected_hash = description["code_hash"] or _hash_entry_code(name, is_paper, is_unedited=True)
    return _hash_entry_code(name, is_paper) == expected_hash


def load_recorded_entries(
    settings: ChapterSettings,
    data: Dataset,
    splits: Sequence[Split],
    methods: Mapping[str, ScoreboardMethod],
    rerun: Collection[str] = (),
    baseline_parameters: Collection[str] = (),
) -> dict[str, EntryResult]:
    """The entries, by name, that the book has recorded on the images of `data` with `splits` and `settings.seed`.

    One of `methods` is included only if it is not named in `rerun`, and if its profile is that of `settings` and its
    cells are unchanged. A baseline must have the same image size and values of `baseline_parameters` in place of the
    same profile. A paper's entry that is not among `methods` comes from the record with the largest profile.
    """
    if os.environ.get(REUSE_ENTRIES_VARIABLE) == "0":
        rerun = list(methods)
    parameters = settings.model_dump(mode="json")

    def is_reusable(description: Mapping[str, Any], record: Record) -> bool:
        name = description["model"]
        if name not in methods:
            return bool(description["is_paper"])
        if description["is_paper"]:
            has_same_settings = description["profile"] == settings.profile
        else:
            has_same_settings = description["image_size"] == methods[name].image_size and all(
                record.provenance["parameters"].get(key) == parameters[key] for key in baseline_parameters
            )
        return name not in rerun and has_same_settings and _has_same_code(description)

    results: dict[str, EntryResult] = {}
    for record in [] if data.is_synthetic else load_scoreboard_records():
        if record.provenance["seed"] == settings.seed and _has_same_cases(record, data, splits):
            for result in _read_entry_results(record):
                if is_reusable(result.description, record):
                    results.setdefault(result.description["model"], result)
    return results
