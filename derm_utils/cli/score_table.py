"""Read a user's predictions: a row for each case, with its ids, its label and each model's score."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pandas as pd

from derm_utils.cli.score_cells import expand_arrays, has_fractions, reject_cells
from derm_utils.cli.score_labels import Labels, read_labels
from derm_utils.cli.score_models import check_labels_are_not_predictions, list_score_columns, read_model_scores
from derm_utils.core.errors import DermError
from derm_utils.core.tables import normalize_column_name, read_table
from derm_utils.data.columns import (
    HEADER_NAMES,
    Role,
    find_column,
    find_split_columns,
    is_group_id_header,
    is_image_header,
    map_distinct,
    match_columns,
    match_id_columns,
    normalize_header,
    normalize_id,
    require_column,
)
from derm_utils.data.groups import label_components, link_equal_values, link_ids
from derm_utils.data.manifest import format_count, format_truncated_list, remove_image_suffix

MAX_FILE_BYTES = 64 * 2**20
_MODEL_NAME_HEADERS = {"model", "modelname", "method", "classifier", "algorithm", "architecture", "arch", "backbone"}


@dataclass(frozen=True)
class ScoreOptions:
    """The options of `derm compare` that say how to read a table. What is None is detected."""

    positive: str | None = None
    labels_path: Path | None = None
    image_column: str | None = None
    label_column: str | None = None
    group_column: str | None = None
    models: str | None = None


@dataclass(frozen=True)
class ScoreTable:
    """Binary `label` [n], each model's `scores` [n] and optional `group` indices [n], and how they were read."""

    label: np.ndarray
    scores: dict[str, np.ndarray]
    group: np.ndarray | None
    group_column: str | None
    positive_labels: list[str]
    negative_labels: list[str]
    ignored_columns: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    ranking_scores: dict[str, np.ndarray] = field(default_factory=dict)  # replace `scores` in AUCs and their tests
    decisions: dict[str, np.ndarray] = field(default_factory=dict)  # replace the default threshold

    def get_ranking_scores(self) -> dict[str, np.ndarray]:
        """The scores [n] that AUCs and ROC curves use, by model."""
        return self.scores | self.ranking_scores


@contextmanager
def prefix_errors(path: Path) -> Iterator[None]:
    """Start the message of any DermError inside the block with `path`."""
    try:
        yield
    except DermError as error:
        raise DermError(f"{path}: {error}") from None


def _read_rows(path: Path, options: ScoreOptions) -> pd.DataFrame:
    if path.is_file() and (byte_count := path.stat().st_size) > MAX_FILE_BYTES:
        raise DermError(f"{path} holds {byte_count >> 20:,} MB; the limit for scores is {MAX_FILE_BYTES >> 20} MB.")
    named_columns = [options.image_column, options.label_column, options.group_column]
    table = read_table(path, [*HEADER_NAMES, *filter(None, named_columns)])
    keys = table.columns.map(normalize_column_name)
    if keys.has_duplicates:
        raise DermError(f"{path}: more than one column is named {table.columns[keys.duplicated()][0]!r}.")
    if table.empty:
        raise DermError(f"{path}: there are no rows below the header.")
    return table


def find_id_columns(table: pd.DataFrame, role: Role) -> list[str]:
    """The columns of `table` with a header of `role`, best first. A model may be named `image`: scores are no ids.

    A column of image file names has the role "image" whatever its header.
    """
    headers = match_id_columns(table, role)
    if role == "image":
        headers += [header for header in table.columns.drop(headers) if _holds_file_names(table[header])]
    return [header for header in headers if is_group_id_header(header) or not has_fractions(table[header])]


def _holds_file_names(cells: pd.Series) -> bool:
    return all(cell != remove_image_suffix(cell) for cell in cells.iloc[:100])


def _find_image_column(table: pd.DataFrame, options: ScoreOptions) -> str | None:
    if options.image_column is not None:
        return require_column(table.columns, options.image_column, "--image-column")
    return next((header for header in find_id_columns(table, "image") if table[header].nunique() > 1), None)


def _normalize_image_paths(cells: pd.Series) -> pd.Series:
    return map_distinct(cells, lambda cell: normalize_id(remove_image_suffix(cell.replace("\\", "/"))))


def _index_by_suffix(paths: Iterable[str]) -> dict[str, str | None]:
    """The one of `paths` that ends in each sequence of components, or None if several do."""
    path_by_suffix: dict[str, str | None] = {}
    for path in filter(None, dict.fromkeys(paths)):
        parts = list(map(normalize_id, path.split("/")))
        for start in range(len(parts)):
            suffix = "/".join(parts[start:])
            path_by_suffix[suffix] = None if suffix in path_by_suffix else path
    return path_by_suffix


def match_images(images: pd.Series, known_images: pd.Series) -> np.ndarray:
    """The index into `known_images` [m] of the first match of each of `images` [n], or -1.

    Letter case and extensions are ignored. So are leading directories, where the rest is unique on both sides.
    """
    paths = _normalize_image_paths(images).tolist()
    known_paths = _normalize_image_paths(known_images).tolist()
    index_by_path = {path: index for index, path in reversed(list(enumerate(known_paths))) if path}
    known_path_by_suffix = _index_by_suffix(known_paths)
    for suffix, path in _index_by_suffix(paths).items():
        if path and (known_path := known_path_by_suffix.get(suffix)):
            index_by_path.setdefault(path, index_by_path[known_path])
    return np.array([index_by_path.get(path, -1) for path in paths], dtype=np.int64)


def _rank_join(cells: pd.Series, indices: np.ndarray) -> tuple[bool, int]:
    """How well the column `cells` joins by `indices`. Row numbers under `id` match by chance, so they rank last."""
    match_count = len(set(indices) - {-1})
    return match_count > 0 and (is_image_header(str(cells.name)) or not cells.str.isdecimal().all()), match_count


def find_matching_images(
    table: pd.DataFrame, known_images: pd.Series, image_column: str | None
) -> tuple[str, np.ndarray]:
    """`image_column`, or else the column of `table` that names most of `known_images`, and its `match_images`."""
    if image_column is not None:
        headers = [require_column(table.columns, image_column, "--image-column")]
    else:
        headers = find_id_columns(table, "image") or list(table.columns)
    matches = {header: match_images(table[header], known_images) for header in headers}
    return max(matches.items(), key=lambda item: _rank_join(table[item[0]], item[1]))


def _pivot_models(table: pd.DataFrame, options: ScoreOptions) -> pd.DataFrame:
    """Give each model its own columns, if `table` has a row for each image and model."""
    headers = [header for header in table.columns if normalize_header(header) in _MODEL_NAME_HEADERS]
    name_column = next((header for header in headers if not has_fractions(table[header])), None)
    if name_column is None or table[name_column].nunique() == 1 or table[name_column].str.isdigit().all():
        return table
    score_columns = [header for header in table.columns if has_fractions(table[header])]
    score_columns = list_score_columns(table[score_columns], None, ())
    if not score_columns:
        return table
    image_column = _find_image_column(table, options)
    if image_column is None:
        raise DermError(f"column {name_column!r} names several models, so --image-column must pair their rows.")
    images = _normalize_image_paths(table[image_column])
    if images.is_unique:  # each fold's model scored its own images
        return table
    keys = images + "\n" + images.groupby([images, table[name_column]]).cumcount().astype(str)
    wide_table = table[~keys.duplicated()].drop(columns=[name_column, *score_columns])
    # A column that differs between the models, such as the predicted class, describes none of them as a whole.
    wide_table = wide_table.loc[:, lambda rows: table[rows.columns].groupby(keys).nunique().max() == 1]
    wide_table[image_column] = table[image_column]
    for model, rows in table.groupby(name_column, sort=False):
        for header in score_columns:
            cells = keys[wide_table.index].map(rows[header].set_axis(keys[rows.index]))
            wide_table[f"{model}_{header}" if len(score_columns) > 1 else str(model)] = cells.fillna("")
    return wide_table


def read_prediction_rows(path: Path, options: ScoreOptions) -> pd.DataFrame:
    """The table at `path` as text, with one number a cell and separate columns for each model."""
    table = _read_rows(path, options)
    with prefix_errors(path):
        return _pivot_models(expand_arrays(table), options)


def _join_label_file(table: pd.DataFrame, path: Path, options: ScoreOptions) -> tuple[pd.DataFrame, Labels, list[str]]:
    """The row of the label file at `path` for each row of `table`, its labels, and notes on the join."""
    label_rows = _read_rows(path, options)
    image_columns = find_id_columns(label_rows, "image") or [label_rows.columns[0]]
    if options.image_column and (named_column := find_column(label_rows.columns, options.image_column)):
        image_columns = [named_column]
    joins = {header: find_matching_images(table, label_rows[header], options.image_column) for header in image_columns}
    key_column = max(joins, key=lambda header: _rank_join(label_rows[header], joins[header][1]))
    image_column, indices = joins[key_column]
    if (indices < 0).any():
        images = table[image_column][indices < 0].unique()
        raise DermError(
            f"{path} has no label for {format_count(len(images), 'image')} of column {image_column!r}: "
            f"{format_truncated_list(images)}. Its ids are read from {key_column!r}; --image-column names others. "
            "A file name that several images share must have the same directory in both tables."
        )

    first_indices = match_images(label_rows[key_column], label_rows[key_column])
    is_scored = np.isin(first_indices, indices)
    scored_rows = label_rows[is_scored]
    other_columns = label_rows.columns.drop(key_column)
    label_column = options.label_column or (other_columns[0] if len(other_columns) == 1 else None)
    with prefix_errors(path):
        labels = read_labels(scored_rows, label_column, options.positive)
        is_positive = pd.Series(labels.is_positive, first_indices[is_scored]).groupby(level=0)
        reject_cells(scored_rows[key_column], is_positive.transform("nunique") > 1, "has conflicting labels")
    unscored_images = label_rows[key_column][~is_scored].unique()
    notes = [
        f"{path.name} labels {format_count(len(unscored_images), 'image')} without scores: "
        f"{format_truncated_list(unscored_images, 5)}."
    ]
    labels = replace(labels, is_positive=is_positive.first()[indices].to_numpy(), columns=[])
    return label_rows.iloc[indices], labels, notes if len(unscored_images) else []


def _link_rows(table: pd.DataFrame, group_column: str | None) -> tuple[list[np.ndarray], list[str]]:
    """Index pairs [m, 2] that link the rows of `table` by patient and lesion, and the columns that they come from."""
    patient_columns = find_id_columns(table, "patient")
    patient_columns.sort(key=lambda header: not normalize_header(header).startswith("group"))
    if group_column is not None:
        patient_columns = list(filter(None, [find_column(table.columns, group_column)]))
    # A column such as `lesion` or `case` may hold a category, which has no digits.
    lesion_columns = [
        header
        for header in find_id_columns(table, "lesion")
        if is_group_id_header(header) or table[header].str.contains(r"\d").any()
    ]
    blanks = pd.Series("", index=range(len(table)))
    patients = [table[header].reset_index(drop=True) for header in patient_columns] or [blanks]
    lesions = table[lesion_columns[0]].reset_index(drop=True) if lesion_columns else blanks
    links = [link_ids(patients[0], lesions), *(link_ids(cells, blanks) for cells in patients[1:])]
    return links, patient_columns + lesion_columns[:1]


def _compute_groups(
    tables: list[pd.DataFrame], options: ScoreOptions
) -> tuple[np.ndarray | None, str | None, list[str]]:
    """The group [n] of each row from the ids in `tables`, which are aligned, the main id column, and notes."""
    if options.group_column is not None:
        require_column([header for table in tables for header in table.columns], options.group_column, "--group-column")
    links = []
    headers = []
    notes = []
    has_id = np.zeros(len(tables[0]), dtype=bool)
    for table in tables:
        table_links, table_headers = _link_rows(table, options.group_column)
        links += table_links
        headers += table_headers
        for header in table_headers:
            has_id |= (map_distinct(table[header], normalize_id) != "").to_numpy()
    if headers and not has_id.all():
        row_numbers = format_truncated_list(tables[0].index[~has_id], 5)
        notes.append(f"No id in {headers[0]!r} for row {row_numbers}: each such row is a group of its own.")

    if image_column := _find_image_column(tables[0], options):
        paths = _normalize_image_paths(tables[0][image_column])
        if (is_repeat := paths.duplicated() & (paths != "")).any():
            images = tables[0][image_column][is_repeat].unique()
            links.append(link_equal_values(paths))
            headers.append(image_column)
            notes.append(
                f"Several rows have the same image, for {format_count(len(images), 'image')}: "
                f"{format_truncated_list(images, 5)}. An image's rows are one group."
            )
    return (label_components(len(has_id), *links), headers[0], notes) if headers else (None, None, notes)


def _describe_splits(table: pd.DataFrame) -> list[str]:
    """A note for a split column of `table` that has training rows beside others."""
    return [
        f"Column {header!r} has {format_truncated_list(table[header].unique(), 5)}. All rows are compared together, "
        "and scores of training images overstate a model."
        for header in find_split_columns(table)
        if table[header].nunique() > 1 and table[header].str.contains("train", case=False).any()
    ]


def read_scores(path: Path, options: ScoreOptions) -> ScoreTable:
    """Read the predictions at `path`, as `options` direct. Raises DermError if the table is invalid or ambiguous."""
    table = read_prediction_rows(path, options)
    tables = [table]
    notes: list[str] = []
    if options.labels_path is not None:
        label_rows, labels, notes = _join_label_file(table, options.labels_path, options)
        tables.append(label_rows)
    with prefix_errors(path):
        if options.labels_path is None:
            list_score_columns(table, options.models, match_columns(table.columns, "label"))  # checks their number
            labels = read_labels(table, options.label_column, options.positive)
        tables[0] = table.drop(columns=labels.columns)
        group, group_column, group_notes = _compute_groups(tables, options)
        named_columns = [find_column(table.columns, name) for name in (group_column, options.image_column) if name]
        excluded = [*labels.columns, *filter(None, named_columns), *list_unused_label_columns(table, labels)]
        models = read_model_scores(table, labels, options.models, excluded)
        if options.label_column is None and options.labels_path is None:
            notes += check_labels_are_not_predictions(table, labels, models.scores)
    used_columns = {*labels.columns[:1], group_column, *models.columns}
    return ScoreTable(
        label=labels.is_positive.astype(np.int64),
        scores=models.scores,
        group=group,
        group_column=group_column,
        positive_labels=labels.positive_names,
        negative_labels=labels.negative_names,
        ignored_columns=[header for header in table.columns if header not in used_columns],
        notes=[*notes, *models.notes, *group_notes, *_describe_splits(table)],
    )


def list_unused_label_columns(table: pd.DataFrame, labels: Labels) -> list[str]:
    """The columns of `table` with a label's header and no scores, unless they are its only predictions of `labels`."""
    headers = [
        header
        for header in match_columns(table.columns, "label")
        if header not in labels.columns and not has_fractions(table[header])
    ]
    return headers if any(has_fractions(cells) for _, cells in table.items()) else []
