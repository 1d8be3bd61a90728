"""Read a custom dataset: images that are labelled by tables or by class directories."""

import os
import re
from pathlib import Path

import pandas as pd

from derm_utils.core.errors import DermError
from derm_utils.core.tables import UnrecognizedTableError
from derm_utils.data.class_directories import find_class_directories, find_patient_directories, read_class_directories
from derm_utils.data.columns import qualify_lesion_ids, require_column
from derm_utils.data.file_names import link_named_copies, read_file_name_ids
from derm_utils.data.image_lookup import ImageLookup
from derm_utils.data.label_columns import find_contradictions
from derm_utils.data.label_table import LabelTable, read_label_table
from derm_utils.data.manifest import (
    ColumnOptions,
    FileIndex,
    Manifest,
    find_split_word,
    format_count,
    format_truncated_list,
    normalize_text,
)
from derm_utils.data.packed_formats import describe_packed_file
from derm_utils.data.table_join import ROLES, assign_primary_key, join_on_ids, merge_tables, read_file_name_splits
from derm_utils.data.tasks import get_label_kind

TABLE_NAME_PATTERN = r".*\.(csv|tsv|jsonl|xlsx|xlsm|xls|ods)"
PREDICTION_NAME_PATTERN = re.compile(r"submission|predictions", re.IGNORECASE)
PROSE_NAME_PATTERN = re.compile(r"read_?me|licen[cs]e|attribution|citation|notes", re.IGNORECASE)
MAX_TEXT_FILES = 20
MAX_UNUSED_TABLE_MESSAGES = 10


def read_custom_dataset(index: FileIndex, options: ColumnOptions, table_path: Path | None = None) -> Manifest:
    """Label the images in `index` from its tables, or else from its class directories.

    `options` name the tables' columns. With `table_path`, other tables only add ids to that one.
    """
    lookup = ImageLookup(index)
    classes = {directory: normalize_text(parts[0]) for directory, parts in find_class_directories(index).items()}
    has_classes = any(get_label_kind(name) for name in set(classes.values()) if not name.isdecimal())
    # A column of diagnoses under an unknown header may hold a reader's or a model's opinions, so it is the last resort.
    for search_cells in (False, True):
        tables, unused = _read_tables(lookup, options, table_path, has_classes=has_classes, search_cells=search_cells)
        if has_classes or any("label" in table.headers and not _is_prediction_name(table.name) for table in tables):
            break
    _check_options(tables, options)
    linked_tables = _link_tables(tables, index, unused, has_classes=has_classes)

    manifest = _build_manifest(index, linked_tables)
    if manifest.cases.empty or not (has_classes or any("label" in table.headers for table in linked_tables)):
        _explain_missing_labels(manifest, index, linked_tables, unused)
    read_file_name_ids(manifest)
    if has_classes and (manifest.cases["patient"] == "").all():
        _report_unused_directories(manifest, index)
    if not manifest.has_ids:
        _check_unused_ids(manifest, index, tables)
    _resolve_directory_conflicts(manifest, classes)
    _qualify_ids(manifest)
    link_named_copies(manifest)
    manifest.problems += [warning for table in linked_tables for warning in table.warnings]
    manifest.problems += [f"A table is not used: {message}" for message in unused[:MAX_UNUSED_TABLE_MESSAGES]]
    if len(unused) > MAX_UNUSED_TABLE_MESSAGES:
        manifest.problems.append(f"In all, {format_count(len(unused), 'table')} are not used.")
    manifest.problems = list(dict.fromkeys(manifest.problems))
    return manifest


def _is_prediction_name(name: str) -> bool:
    return PREDICTION_NAME_PATTERN.search(Path(name).stem) is not None


def _list_table_paths(index: FileIndex) -> list[Path]:
    """Return the files that may be tables, with predictions last. A text file named after an image is not one."""
    text_paths = [path for path in index.match_files(r".*\.txt") if not index.get_images_by_stem(path.stem)]
    paths = [
        *index.match_files(TABLE_NAME_PATTERN),
        *sorted(text_paths, key=lambda path: len(path.parts))[:MAX_TEXT_FILES],
    ]
    return sorted(paths, key=lambda path: (_is_prediction_name(path.name), len(path.parts)))


def _read_tables(
    lookup: ImageLookup, options: ColumnOptions, table_path: Path | None, *, has_classes: bool, search_cells: bool
) -> tuple[list[LabelTable], list[str]]:
    """Return the dataset's tables, and a message for each that is skipped."""
    given = read_label_table(table_path, lookup, options, search_cells=search_cells) if table_path else None
    if given and {"image", "patient"} <= given.headers.keys():
        return [given], []
    unused = []
    tables = [given] if given else []
    for path in (path for path in _list_table_paths(lookup.index) if path != table_path):
        is_text = path.suffix.lower() == ".txt"
        if _is_prediction_name(path.name) and (has_classes or any("label" in table.headers for table in tables)):
            unused.append(f"{path.name} is named as a table of predictions. Give its path to read it as labels.")
            continue
        if description := describe_packed_file(path):
            unused.append(description)
            continue
        try:
            table = read_label_table(path, lookup, options, search_cells=search_cells)
        except DermError as error:
            if not (given or is_text or isinstance(error, UnrecognizedTableError)):
                raise  # it may hold patient ids, so skipping it could cause leakage
            if not (is_text and PROSE_NAME_PATTERN.search(path.stem)):
                unused.append(str(error))
            continue
        if given:
            _restrict_to_missing_ids(table, given)
        is_prose = is_text and "label" not in table.headers and not find_split_word(path.stem)
        if table.has_ids or not (given or is_prose):
            tables.append(table)
    return tables, unused


def _restrict_to_missing_ids(table: LabelTable, given: LabelTable) -> None:
    """Remove from `table` every role but the ids that the table `given` lacks or is joined on."""
    for role in ROLES:
        is_redundant = role in given.headers and "image" in given.headers and "image" in table.headers
        if role not in ("patient", "lesion") or is_redundant:
            table.remove_role(role)
    table.is_supplement = True
    table.warnings = [f"Ids are added from {table.name}."]


def _check_options(tables: list[LabelTable], options: ColumnOptions) -> None:
    headers = list(dict.fromkeys(header for table in tables for header in table.all_headers))
    names = {"--image-column": options.image, "--label-column": options.label, "--group-column": options.group}
    for option, name in names.items():
        if name and not tables:
            raise DermError(f"{option} {name!r} names a column, but the dataset has no readable table.")
        if name:
            require_column(headers, name, option)


def _link_tables(
    tables: list[LabelTable], index: FileIndex, unused: list[str], *, has_classes: bool
) -> list[LabelTable]:
    """Return those of `tables` whose rows name images, or their lesions or patients. Appends the others to `unused`."""
    for table in tables:
        assign_primary_key(table, tables)
    linked_tables = [table for table in tables if "image" in table.headers]
    has_labels = has_classes or any("label" in table.headers for table in linked_tables)
    unlinked_tables = [table for table in tables if "image" not in table.headers]
    for table in sorted(unlinked_tables, key=lambda table: "lesion" not in table.headers):  # lesions name patients
        if has_labels:  # a patient's diagnosis need not apply to each image
            table.remove_role("label")
        if table.has_ids and not table.has_unmatched_names and (joined := join_on_ids(table, linked_tables, index)):
            linked_tables.append(joined)
        else:
            unused.append(
                f"no column of {table.name} names an image file, such as {index.get_relative_path(index.images[0])}. "
                f"Its columns are {format_truncated_list(table.all_headers)}; --image-column selects one."
            )
    return linked_tables


def _build_manifest(index: FileIndex, tables: list[LabelTable]) -> Manifest:
    """Return the images that the tables with labels, or else those with ids, list. Without either, every image."""
    label_tables = [table for table in tables if "label" in table.headers]
    listing_tables = label_tables or [table for table in tables if table.has_ids and not table.is_supplement]
    warnings: list[str] = []
    values = merge_tables(tables, warnings)
    if not label_tables:
        manifest = read_class_directories(index)
        if listing_tables:
            values["label"] = manifest.cases.set_index("path")["diagnosis"].reindex(values.index, fill_value="")
    if listing_tables:
        manifest = _list_table_rows(index, listing_tables, values["label"])

    cases = manifest.cases
    paths = pd.Index(cases["path"])
    values = values.reindex(paths, fill_value="")
    named_splits = read_file_name_splits([table for table in tables if not table.is_supplement], paths, warnings)
    values["split"] = values["split"].where(values["split"] != "", named_splits)
    for role in set(ROLES) - {"label"}:
        cases[role] = cases[role].mask((values[role] != "").to_numpy(), values[role].to_numpy())
    manifest.label_kinds = {name: kind for table in label_tables for name, kind in table.label_kinds.items()}
    manifest.problems += warnings
    return manifest


def _list_table_rows(index: FileIndex, tables: list[LabelTable], labels: pd.Series) -> Manifest:
    """Return the images of `tables` that have one of `labels`, by path, and report every other row and image."""
    frames = []
    for table in tables:
        location = f"{table.name}, row" if len(tables) > 1 else "row"
        cells = zip(table.rows.index, table.rows["image"].tolist(), strict=True)
        origins = [f"{cell or 'no name'} ({location} {row_number})" for row_number, cell in cells]
        frames.append(table.rows[["image", "path"]].assign(origin=origins, is_repeat=table.rows["path"].duplicated()))
    rows = pd.concat(frames, ignore_index=True)
    is_missing = rows["path"] == ""
    cases = rows[~is_missing].drop_duplicates("path")
    path_by_text = {str(path): path for path in index.images}
    paths = [path_by_text.pop(text) for text in cases["path"].tolist()]
    cases = cases.assign(
        image=index.make_image_ids(paths),
        diagnosis=cases["path"].map(labels),
        split=[index.get_split(path) for path in paths],
        mask=[index.get_mask(path) for path in paths],
    )
    manifest = Manifest(cases.sort_values("image"))
    manifest.report_exclusion("missing: no such photograph", rows["origin"][is_missing].tolist())
    manifest.exclude_cases("no label", manifest.cases["diagnosis"] == "")
    manifest.report_exclusion("not in the table", [index.get_relative_path(path) for path in path_by_text.values()])
    if len(repeats := rows["origin"][rows["is_repeat"] & ~is_missing]):
        manifest.problems.append(f"Rows that repeat an earlier one are counted once: {format_truncated_list(repeats)}.")
    return manifest


def _explain_missing_labels(manifest: Manifest, index: FileIndex, tables: list[LabelTable], unused: list[str]) -> None:
    """Raise DermError if `manifest` has no labels, and otherwise state why they are read from its directories."""
    if any("label" in table.headers for table in tables) or set(manifest.cases["diagnosis"]) == {"0", "1"}:
        return
    messages = [
        f"{table.name} has no label column among {format_truncated_list(table.all_headers, 30)}, or it is empty. "
        "Name one with --label-column."
        for table in tables[:MAX_UNUSED_TABLE_MESSAGES]
    ]
    if manifest.cases["diagnosis"].nunique() > 1:
        manifest.problems += [f"The directories are read as classes, because {message}" for message in messages]
    elif messages or unused:
        raise DermError(
            "\n".join([f"The images in {index.root} have no labels:", *messages, *unused[:MAX_UNUSED_TABLE_MESSAGES]])
        )
    elif manifest.cases.empty:
        raise DermError(
            f"The images in {index.root} have no labels. Put them in one directory per class, or add a CSV or xlsx "
            "table with the columns image and label (and lesion or patient, if known)."
        )


def _check_unused_ids(manifest: Manifest, index: FileIndex, tables: list[LabelTable]) -> None:
    """Raise DermError if one of `tables` may hold the ids that `manifest` lacks, and name files that are not read."""
    for table in tables:
        if table.has_ids and table.has_unmatched_names and not table.is_supplement:
            raise DermError(
                f"{table.name} has patient or lesion ids, but none of its cells names an image file, such as "
                f"{index.get_relative_path(index.images[0])}. Name its image column with --image-column, or move it "
                "out of the directory if it describes other images."
            )
        if table.group_candidates and "image" in table.headers:
            raise DermError(
                f"{table.name} has no patient or lesion column, but several rows share each value of "
                f"{format_truncated_list(table.group_candidates)}. Name the patients' column with --group-column, or "
                f"state that the images are independent with --group-column {table.headers['image']!r}."
            )
    if paths := index.match_files(r".*\.(json|parquet|xml|mat)"):
        names = format_truncated_list(map(index.get_relative_path, paths), 3)
        manifest.problems.append(f"These files are not read, so export any ids in them to a CSV table: {names}.")


def _report_unused_directories(manifest: Manifest, index: FileIndex) -> None:
    """Name in `manifest` the directories of `index` that would be read as patients if there were no table."""
    if patients := sorted(set(find_patient_directories(find_class_directories(index)).values())):
        manifest.problems.append(
            f"Images are not grouped by the directories {format_truncated_list(patients, 3)}. If they are patients, "
            "give their names in a patient column."
        )


def _resolve_directory_conflicts(manifest: Manifest, classes: dict[Path, str]) -> None:
    """Compare the labels of `manifest` with `classes`, the class of each directory."""
    cases = manifest.cases
    class_by_text = {str(directory): name for directory, name in classes.items()}
    names = cases["path"].map(lambda path: class_by_text.get(os.path.dirname(path), "")).astype(str)  # noqa: PTH120
    labels = cases["diagnosis"]
    is_contradicted = find_contradictions(labels, names) & ~names.str.isdecimal()
    is_encoding = len(set(zip(labels, names, strict=True))) == labels.nunique() == names.nunique()
    if is_contradicted.any() and is_encoding and labels.str.isdecimal().all() and (names != "").all():
        cases["diagnosis"] = names
        manifest.problems.append("The table's labels are the indices of the class directories, whose names are used.")
        return
    is_conflict = is_contradicted | ((names != labels) & names.isin(labels.unique()) & ~names.str.isdecimal())
    if is_conflict.any():
        conflicts = (cases["origin"] + " is '" + labels + "' but in the directory '" + names + "'")[is_conflict]
        details = format_truncated_list(conflicts, separator="; ")
        manifest.problems.append(f"Conflicting labels, of which the table's are used: {details}.")


def _qualify_ids(manifest: Manifest) -> None:
    """Key each lesion of `manifest` by its patient too, and report the images that lack an id."""
    cases = manifest.cases
    lesions = qualify_lesion_ids(cases["patient"], cases["lesion"])
    if len(reused_ids := cases["lesion"][lesions != cases["lesion"]].unique()):
        names = format_truncated_list(reused_ids)
        manifest.problems.append(f"A lesion id under several patients is read as one lesion for each: {names}.")
    cases["lesion"] = lesions
    column = "patient" if (cases["patient"] != "").any() else "lesion"
    if manifest.has_ids and len(origins := cases["origin"][cases[column] == ""]):
        count = format_count(len(origins), "image")
        manifest.problems.append(
            f"No {column} id groups {count}, which risks leakage: {format_truncated_list(origins)}."
        )
