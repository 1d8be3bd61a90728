"""Read one table of a custom dataset: assign a role to its columns, and resolve its rows to image files."""

import re
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from derm_utils.core.errors import DermError
from derm_utils.core.tables import UnrecognizedTableError, normalize_column_name, read_table
from derm_utils.data.columns import (
    HEADER_NAMES,
    Role,
    find_column,
    find_split_columns,
    is_image_header,
    map_distinct,
    match_columns,
    match_id_columns,
    normalize_cell,
    normalize_header,
    parse_split_cell,
    unify_ids,
)
from derm_utils.data.image_lookup import ImageLookup
from derm_utils.data.label_columns import detect_labels, infer_label_kinds, read_label_column
from derm_utils.data.manifest import ColumnOptions, find_split_word, format_truncated_list, remove_image_suffix

MIN_GROUP_COUNT = 5
MAX_MEAN_GROUP_SIZE = 20  # an id with larger groups is more likely a clinic or a camera than a patient
_NUMBER_PATTERN = re.compile(r"[-+]?[\d.,]+(e[-+]?\d+)?", re.IGNORECASE)
_ID_HEADER_PATTERN = re.compile(r"(.*_)?(u{0,2}id|key)|.*[a-z](ID|Id)")
_UNUSED_SPLIT_HEADER_PATTERN = re.compile(r"(k|cv)?fold(id)?|(is|in)?(train|val|valid|validation|test)|.*split.*")


@dataclass
class LabelTable:
    """A table of a custom dataset.

    `rows` is indexed by row number. It has a text column for each role in `headers`, and with the "image" role also
    `path`, which is "" for a missing file.
    """

    name: str  # its path within the dataset
    rows: pd.DataFrame
    headers: dict[Role, str]
    all_headers: list[str]
    label_kinds: dict[str, str] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    group_candidates: list[str] = field(default_factory=list)  # headers of other ids that several rows share
    primary_keys: pd.Series | None = None  # its column `id`
    is_supplement: bool = False  # whether it only adds ids to a table that the user selected

    @property
    def has_ids(self) -> bool:
        """Whether it has a patient or a lesion column."""
        return "patient" in self.headers or "lesion" in self.headers

    @property
    def has_unmatched_names(self) -> bool:
        """Whether it has a column that is named as an image column, but no cell names a file."""
        return "image" not in self.headers and any(map(is_image_header, self.all_headers))

    def remove_role(self, role: Role) -> None:
        """Stop using the column of `role`, if there is one."""
        if self.headers.pop(role, None) is not None:
            self.rows = self.rows.drop(columns=role)


def read_label_table(path: Path, lookup: ImageLookup, options: ColumnOptions, *, search_cells: bool) -> LabelTable:
    """Read the table at `path`, whose images are in `lookup`. Columns that `options` do not name are detected.

    With `search_cells`, labels need no known header. Raises UnrecognizedTableError if a table is invalid and no header
    names labels or ids, as in a log of metrics or a list of duplicate pairs.
    """
    named_columns = [name for name in (options.image, options.label, options.group) if name]
    cells = read_table(path, [*HEADER_NAMES, *named_columns])
    if cells.empty:
        raise UnrecognizedTableError(f"{path} has a header but no rows.")
    table = LabelTable(lookup.index.get_relative_path(path), cells[[]], {}, list(cells.columns))
    cells = cells[[header for header in cells.columns if any(map(normalize_cell, cells[header].unique()))]]
    if id_header := find_column(cells.columns, "id"):
        table.primary_keys = cells[id_header]
    try:
        _assign_roles(table, cells, lookup, options)
        if "image" in table.headers or table.has_ids or match_columns(cells.columns, "label"):
            _assign_labels(table, cells, options.label, search_cells=search_cells)
        if "image" in table.headers:
            table.rows["path"] = _resolve_images(table.rows, path, lookup)
    except DermError as error:
        roles: tuple[Role, ...] = ("label", "patient", "lesion")
        is_required = any(match_columns(cells.columns, role) for role in roles) or any(
            find_column(cells.columns, name) for name in named_columns
        )
        raise (DermError if is_required else UnrecognizedTableError)(f"{table.name}: {error}") from error
    _report_unused_columns(table, cells)
    return table


def _assign_roles(table: LabelTable, cells: pd.DataFrame, lookup: ImageLookup, options: ColumnOptions) -> None:
    """Add every role but the label to `table`."""
    roles: tuple[Role, ...] = ("lesion", "patient", "age", "sex", "site")
    label_header = find_column(cells.columns, options.label) if options.label else None
    other_cells = cells.drop(columns=[label_header] if label_header else [])
    headers = {role: next(iter(match_id_columns(other_cells, role)), None) for role in roles}
    if options.group:
        headers["patient"] = find_column(cells.columns, options.group)
    image_header = find_column(cells.columns, options.image) if options.image else None
    headers["image"] = image_header or _detect_image_column(cells, lookup, table.warnings)
    headers["split"] = _detect_split_column(cells, table.warnings)
    for role, header in headers.items():
        if header is not None:
            table.headers[role] = header
            table.rows[role] = unify_ids(cells[header]) if role in ("patient", "lesion") else cells[header]
    if "split" in table.headers:
        table.rows["split"] = map_distinct(table.rows["split"], parse_split_cell)


def _assign_labels(table: LabelTable, cells: pd.DataFrame, name: str | None, *, search_cells: bool) -> None:
    if name:
        header = find_column(cells.columns, name)
        labels = read_label_column(cells, header) if header else None
    else:
        labels = detect_labels(cells.drop(columns=list(table.headers.values())), search_cells=search_cells)
    if labels:
        table.headers["label"] = labels.header
        table.rows["label"] = labels.values
        table.label_kinds = infer_label_kinds(cells, labels.values)
        table.warnings += labels.warnings


def _detect_image_column(cells: pd.DataFrame, lookup: ImageLookup, warnings: list[str]) -> str | None:
    """Return the header of the column whose cells name the most images. Its name only decides between such columns."""
    aliases = match_columns(cells.columns, "image")
    # Row numbers and ages match numbered files by chance, so numbers count only under an alias.
    others = [
        header
        for header in cells.columns
        if header not in aliases and not all(map(_NUMBER_PATTERN.fullmatch, filter(None, cells[header].iloc[:100])))
    ]
    matches = {
        header: {cell: paths[0] for cell in cells[header].unique() if cell and (paths := lookup.list_candidates(cell))}
        for header in [*aliases, *others]
    }
    best_count = max(map(len, matches.values()), default=0)
    min_count = min(len(cells), len(lookup.index.images)) / 10
    candidates = [
        header
        for header, path_by_cell in matches.items()
        if 2 * len(path_by_cell) > best_count and (header in aliases or len(path_by_cell) > min_count)
    ]
    with_extensions = [
        header for header in candidates if (cell := next(iter(matches[header]))) != remove_image_suffix(cell)
    ]
    named = [header for header in candidates if is_image_header(header)]
    preferred = named[:1] or with_extensions or [header for header in candidates if header in aliases][:1] or candidates
    if not preferred:
        return None
    selected = max(preferred, key=lambda header: "/" in next(iter(matches[header])).replace("\\", "/"))
    different = [
        header
        for header in with_extensions or preferred
        if header != selected and not cells[header].map(matches[header]).equals(cells[selected].map(matches[selected]))
    ]
    headers = format_truncated_list([selected, *different])
    if set(different) & set(preferred):
        raise DermError(f"the columns {headers} name different images. Select one with --image-column.")
    if different:
        warnings.append(
            f"Of the columns {headers}, the images are read from {selected}. --image-column selects another."
        )
    return selected


def _detect_split_column(cells: pd.DataFrame, warnings: list[str]) -> str | None:
    """Return the header of the column whose cells are train, validation and test."""
    for header in find_split_columns(cells):
        values = cells[header].drop_duplicates()
        is_split = values.map(parse_split_cell) != ""
        invalid_values = values[~is_split & (values.map(normalize_cell) != "")]
        if invalid_values.empty:
            return header
        examples = format_truncated_list(f"{cell!r} in row {row_number}" for row_number, cell in invalid_values.items())
        message = f"column {header} has splits other than train, validation and test: {examples}."
        if is_split.any() and match_columns([header], "split"):
            raise DermError(f"the {message}")
        warnings.append(f"The {message} It is not used.")
    return None


def _resolve_images(rows: pd.DataFrame, table_path: Path, lookup: ImageLookup) -> list[str]:
    table_split = find_split_word(table_path.stem) or lookup.index.get_split(table_path)
    columns = rows.reindex(columns=["image", "split", "patient", "lesion", "label"], fill_value="")
    paths = []
    for row_number, (cell, split, *row_values) in zip(rows.index, columns.to_numpy().tolist(), strict=True):
        try:
            path = lookup.find_image(cell, table_path=table_path, split=split or table_split, row_values=row_values)
        except DermError as error:
            raise DermError(f"row {row_number}: {error}") from error
        paths.append(str(path or ""))
    return paths


def _report_unused_columns(table: LabelTable, cells: pd.DataFrame) -> None:
    """Name the columns without a role that could hold ids or splits."""
    headers = [header for header in cells.columns if header not in table.headers.values()]
    roles: tuple[Role, ...] = ("patient", "lesion")
    id_headers = [
        header
        for header in headers
        for role in roles
        if match_columns([header], role)
        or (role not in table.headers and role in header.lower() and not match_columns([header], "age"))
    ]
    min_count = max(MIN_GROUP_COUNT, len(cells) / MAX_MEAN_GROUP_SIZE)
    label_count = table.rows["label"].nunique() if "label" in table.headers else 0
    table.group_candidates = [
        header
        for header in headers
        if (_ID_HEADER_PATTERN.fullmatch(header) or _ID_HEADER_PATTERN.fullmatch(normalize_column_name(header)))
        and min_count <= (count := cells[header][cells[header] != ""].nunique()) < (cells[header] != "").sum()
        and count != label_count  # such as class_id
    ]
    if "patient" not in table.headers:
        id_headers += table.group_candidates
    if id_headers:
        names = format_truncated_list(dict.fromkeys(id_headers))
        table.warnings.append(f"Images are not grouped by {names} of {table.name}. --group-column selects a column.")
    if split_headers := [
        header
        for header in headers
        if _UNUSED_SPLIT_HEADER_PATTERN.fullmatch(normalize_header(header)) and not match_columns([header], "split")
    ]:
        table.warnings.append(
            f"Images are not split by {format_truncated_list(split_headers)} of {table.name}: only a column whose "
            "cells are train, validation and test defines a split."
        )
