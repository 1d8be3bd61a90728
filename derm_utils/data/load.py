"""Load a published, synthetic or custom dataset."""

import os
import sys
from collections.abc import Iterable
from itertools import islice, takewhile
from pathlib import Path
from typing import get_args

import pandas as pd

from derm_utils.core.errors import DermError
from derm_utils.core.paths import get_data_directory
from derm_utils.core.settings import ChapterSettings
from derm_utils.data.catalog import CATALOG
from derm_utils.data.custom import read_custom_dataset
from derm_utils.data.dataset import Dataset, compute_fingerprint
from derm_utils.data.groups import find_cached_duplicates, label_components, link_equal_values, link_listed_pairs
from derm_utils.data.images import MAX_IMAGE_SIZE, find_images
from derm_utils.data.manifest import (
    NO_IDS_WARNING,
    ColumnOptions,
    FileIndex,
    Manifest,
    escape_control_characters,
    format_count,
    format_truncated_list,
)
from derm_utils.data.packed_formats import describe_packed_file
from derm_utils.data.pixels import DecodedImages, decode_images
from derm_utils.data.published import detect_published_dataset, read_published_dataset
from derm_utils.data.tasks import AmbiguousLabelsError, Task, TaskLabels, label_cases
lazy from derm_utils.data.drawn import drawn_folder

MAX_TABLE_DEPTH = 2  # how far above a table's directory its images are searched for


def load_dataset(
    source: str | Path,
    *,
    task: Task | None = None,
    positive: str | None = None,
    size: int | None = None,
    merge_duplicates: bool = True,
    image_column: str | None = None,
    label_column: str | None = None,
    group_column: str | None = None,
) -> Dataset:
    """Load `source`: "drawn" (the synthetic dataset), a name in the catalog, or the path of a directory or label table.

    `task` defaults to melanoma against the rest if a class is melanoma, and otherwise to malignant against benign.
    `positive` lists the positive classes, separated by commas. `size` adds `pixels` [n, size, size, 3]. Without
    `merge_duplicates`, groups depend only on patient and lesion ids, and the `duplicate` column only on identical files
    and the publisher's list. `image_column`, `label_column` and `group_column` name columns of a custom dataset's
    tables, which are otherwise detected.
    """
    if task is not None and task not in get_args(Task):
        raise DermError(f"task={task!r} is not one of: {format_truncated_list(get_args(Task))}.")
    if size is not None and not 1 <= size <= MAX_IMAGE_SIZE:
        raise DermError(f"size must be between 1 and {MAX_IMAGE_SIZE} pixels, not {size}.")
    name, manifest = read_source(source, ColumnOptions(image_column, label_column, group_column))
    try:
        label_cases(manifest.cases, manifest.label_kinds, task, positive)  # fails before the images are decoded
        decoded = decode_and_group_cases(name, manifest, size=size, merge_duplicates=merge_duplicates)
        task_labels = label_cases(manifest.cases, manifest.label_kinds, task, positive)
    except AmbiguousLabelsError as error:
        raise AmbiguousLabelsError("\n".join([f"{name}: {error}", *manifest.problems])) from error
    dataset = build_dataset(name, manifest, decoded, task_labels, is_synthetic=source == "drawn")
    for problem in dataset.problems:
        print(escape_control_characters(f"{name}: {problem}"), file=sys.stderr)
    if len(manifest.left_out) > 10:
        print(f'{name}: `derm data check "{source}" --all` names every image left out.', file=sys.stderr)
    return dataset


def build_dataset(
    name: str, manifest: Manifest, decoded: DecodedImages, task_labels: TaskLabels, *, is_synthetic: bool = False
) -> Dataset:
    """Return the dataset `name` from its grouped `manifest`, its `decoded` images and its `task_labels`."""
    cases = manifest.cases.copy()
    cases.insert(2, "label", task_labels.labels)
    return Dataset(
        name=name,
        task="binary" if len(task_labels.classes) == 2 else "multiclass",
        classes=task_labels.classes,
        cases=_normalize_metadata(cases),
        pixels=decoded.pixels,
        thumbnails=decoded.thumbnails,
        problems=(*manifest.problems, *task_labels.warnings, *find_label_conflicts(cases, "label")),
        fingerprint=compute_fingerprint(decoded.hashes, task_labels.labels),
        is_synthetic=is_synthetic,
        left_out=tuple(manifest.left_out),
    )


def load_chapter_dataset(settings: ChapterSettings, *, task: Task | None = None, size: int | None = None) -> Dataset:
    """Load the dataset of a chapter's `settings`, with its positive class and columns.

    `task` and `size` are as for `load_dataset`.
    """
    return load_dataset(
        settings.dataset,
        task=task,
        positive=settings.positive,
        size=size,
        image_column=settings.image_column,
        label_column=settings.label_column,
        group_column=settings.group_column,
    )


def read_chapter_source(settings: ChapterSettings) -> tuple[str, Manifest]:
    """Return `read_source` of the dataset and the columns that a chapter's `settings` name."""
    columns = ColumnOptions(settings.image_column, settings.label_column, settings.group_column)
    return read_source(settings.dataset, columns)


def load_external_datasets(
    first: Dataset, sources: list[str], default_names: Iterable[str], size: int | None = None
) -> list[Dataset]:
    """Load each of `sources` except the dataset `first`, with pixels of `size`.

    `sources=["at_hand"]` selects those of `default_names` that are in the data directory; `["none"]` selects none.
    """
    if sources == ["none"]:
        sources = []
    elif sources == ["at_hand"]:
        sources = [name for name in default_names if _is_available(name)]
    datasets = [load_dataset(source, size=size) for source in dict.fromkeys(sources) if source != first.name]
    names = [dataset.name for dataset in (first, *datasets)]
    if len(set(names)) < len(names):
        raise DermError(f"Two of the datasets have the same name: {', '.join(names)}. Rename a directory.")
    return datasets


def _is_available(name: str) -> bool:
    directory = get_data_directory() / name
    return directory.is_dir() and not read_published_dataset(name, FileIndex(directory)).cases.empty


def read_source(source: str | Path, columns: ColumnOptions | None = None) -> tuple[str, Manifest]:
    """Return the name and the manifest of `source`, which is as for `load_dataset`. No image is decoded.

    `columns` names columns of a custom dataset's tables.
    """
    columns = columns or ColumnOptions()
    name = source.lower() if isinstance(source, str) else ""
    if source == "drawn":
        manifest = read_custom_dataset(FileIndex(drawn_folder()), columns)
    elif name not in CATALOG:
        name, manifest = _read_path(source, columns)
    elif columns == ColumnOptions():
        manifest = _read_catalog_dataset(name)
    else:
        raise DermError(
            f"The columns of {name} are fixed. To select others with --image-column, --label-column or --group-column, "
            f"give its directory, {get_data_directory() / name}."
        )
    if not manifest.has_ids:
        manifest.problems.append(NO_IDS_WARNING)
    return name, manifest


def find_dataset_directory(path: Path) -> Path:
    """Return `path` if it is a directory, and for a table the nearest directory above it that holds images."""
    if path.is_dir():
        return path
    directories = [path.parent, *path.parents[1 : MAX_TABLE_DEPTH + 1]]
    # A home directory, or one directly below the root, holds unrelated files.
    searched = takewhile(lambda directory: directory != Path.home() and len(directory.parts) > 2, directories)
    return next(filter(find_images, searched), path.parent)


def _read_path(source: str | Path, columns: ColumnOptions) -> tuple[str, Manifest]:
    path = Path(os.path.abspath(Path(source).expanduser()))  # noqa: PTH100 - `resolve` would rename a symbolic link
    if not str(source).strip() or not path.exists():
        raise DermError(
            f"{str(source)!r} is neither a directory nor one of the datasets: drawn, {format_truncated_list(CATALOG)}."
        )
    if path.is_file() and (description := describe_packed_file(path)):
        raise DermError(description)
    index = FileIndex(find_dataset_directory(path))
    is_detected = path.is_dir() and columns == ColumnOptions()
    if name := detect_published_dataset(index) if is_detected else None:
        manifest = read_published_dataset(name, index)
    elif index.images:
        manifest = read_custom_dataset(index, columns, path if path.is_file() else None)
    else:
        manifest = Manifest(pd.DataFrame())
    if not index.images:
        manifest.problems += islice(filter(None, map(describe_packed_file, index.files)), 3)
    _require_images(str(index.root), manifest)
    return name or index.root.name, manifest


def _read_catalog_dataset(name: str) -> Manifest:
    directory = get_data_directory() / name
    try:
        if not directory.is_dir():
            raise DermError(f"There is no directory {directory}.")
        manifest = read_published_dataset(name, FileIndex(directory))
        _require_images(str(directory), manifest)
    except DermError as error:
        remedy = f"Run `derm data get {name}`, or set DERM_DATA to the directory that holds {name}."
        raise DermError(f"{error}\n{remedy}") from error
    return manifest


def _require_images(name: str, manifest: Manifest) -> None:
    if manifest.cases.empty:
        raise DermError("\n".join([f"{name} has no usable images (masks do not count).", *manifest.problems]))


def decode_and_group_cases(name: str, manifest: Manifest, *, size: int | None, merge_duplicates: bool) -> DecodedImages:
    """Decode the images of `manifest`, remove the unreadable ones from it, and add `duplicate` and `group` columns.

    `name` is the dataset's name in error messages. `size` and `merge_duplicates` are as for `load_dataset`.
    """
    decoded = decode_images(manifest.cases["path"].tolist(), size)
    origins = manifest.cases["origin"].tolist()
    failures = [f"{origins[index]} [{reason}]" for index, reason in decoded.failures.items()]
    manifest.report_exclusion("corrupt or unreadable", failures)
    manifest.cases = manifest.cases.drop(index=list(decoded.failures)).reset_index(drop=True)
    _require_images(name, manifest)

    cases = manifest.cases
    duplicate_links = [link_equal_values(decoded.hashes), link_listed_pairs(cases["image"], manifest.copies)]
    group_links = [link_equal_values(cases["patient"]), link_equal_values(cases["lesion"])]
    if merge_duplicates:
        duplicate_links.append(find_cached_duplicates(decoded.thumbnails))
        group_links += duplicate_links
    cases["duplicate"] = label_components(len(cases), *duplicate_links)
    cases["group"] = label_components(len(cases), *group_links)
    return decoded


def find_label_conflicts(cases: pd.DataFrame, label_column: str) -> list[str]:
    """Return messages about the duplicates, and the images of one lesion, in `cases` that differ in `label_column`."""
    problems = []
    for column, noun in (("duplicate", "duplicated photograph"), ("lesion", "lesion")):
        identified = cases[cases[column] != ""]
        conflicts = identified[identified.groupby(column)[label_column].transform("nunique") > 1]
        lines = [
            format_truncated_list(rows["origin"] + " is " + rows["diagnosis"])
            for _, rows in conflicts.drop_duplicates([column, label_column]).groupby(column)
        ]
        if lines:
            details = format_truncated_list(lines, separator="; ")
            problems.append(f"Conflicting labels for {format_count(len(lines), noun)}: {details}.")
    return problems


def _normalize_metadata(cases: pd.DataFrame) -> pd.DataFrame:
    return cases.drop(columns="origin").assign(
        age=pd.to_numeric(cases["age"].str.replace(",", "."), errors="coerce").astype(float),
        sex=cases["sex"].str.lower().replace({"m": "male", "f": "female", "unknown": ""}),
        site=cases["site"].str.lower().replace("unknown", ""),
    )
