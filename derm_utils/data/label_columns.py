"""Read a table's labels from a named column, one-hot columns, the levels of a taxonomy, or a column of diagnoses."""

import re
from dataclasses import dataclass, field

import pandas as pd

from derm_utils.core.errors import DermError
from derm_utils.core.tables import normalize_column_name
from derm_utils.data.columns import (
    decode_one_hot,
    find_one_hot_columns,
    holds_diagnoses,
    map_distinct,
    match_columns,
    normalize_cell,
)
from derm_utils.data.manifest import format_truncated_list
from derm_utils.data.tasks import get_label_kind, resembles_melanoma

# The ISIC Archive's taxonomy. Level 3 is the diagnosis, and levels 4 and 5 are its subtypes.
_LEVEL_PATTERN = re.compile(r"(diagnosis|iddx)_[123]")
_MALIGNANCY_VALUES = {"benign", "malignant", "indeterminate", "non-neoplastic", ""}
_CONTRADICTORY_KINDS = [{"melanoma", "negative"}, {"melanoma", "benign"}, {"positive", "benign"}]


@dataclass(frozen=True)
class Labels:
    """A table's normalised labels `values` [n], and the `header` that names their source in messages."""

    header: str
    values: pd.Series
    warnings: list[str] = field(default_factory=list)


def read_label_column(table: pd.DataFrame, header: str) -> Labels:
    """Return the labels in the column `header` of `table`."""
    return Labels(header, map_distinct(table[header], normalize_cell))


def detect_labels(table: pd.DataFrame, *, search_cells: bool) -> Labels | None:
    """Return the labels of `table`, or None if it has none. Raises DermError if two columns are equally plausible.

    With `search_cells`, a column of recognised diagnoses is accepted whatever its header.
    """
    named = [read_label_column(table, header) for header in match_columns(table.columns, "label")]
    named = [labels for labels in named if not _holds_scores(labels.values)]
    may_be_one_hot = not named or get_label_kind(named[0].header)  # `melanoma` may be one of several class columns
    if may_be_one_hot and (headers := find_one_hot_columns(table)):
        values = map_distinct(decode_one_hot(table[headers]), normalize_cell)
        if not named or (named[0].header in headers and (values != "").all()):
            return Labels("one-hot columns", values)
    if named:
        for other in named[1:]:
            check_agreement(named[0], other)
        if len(named) == 1 or normalize_column_name(named[0].header) == "label":
            return named[0]
        names = format_truncated_list(labels.header for labels in named)
        warning = f"Of the columns {names}, the labels are read from {named[0].header}. --label-column selects another."
        return Labels(named[0].header, named[0].values, [warning])
    return _read_taxonomy(table) or (_find_diagnosis_column(table) if search_cells else None)


def find_contradictions(first: pd.Series, second: pd.Series) -> pd.Series:
    """Return whether each pair of the labels `first` [n] and `second` [n] cannot describe one lesion."""
    pairs = pd.MultiIndex.from_arrays([first, second])
    contradictions = [pair for pair in pairs.unique() if set(map(get_label_kind, pair)) in _CONTRADICTORY_KINDS]
    return pd.Series(pairs.isin(contradictions), index=first.index)


def check_agreement(selected: Labels, other: Labels) -> None:
    """Raise DermError if a diagnosis in `other` contradicts `selected`.

    Class indices may be any encoding: numbers in `other`, and those in `selected` unless they are only 0 and 1. A
    column in which no label is a disease, as in "other" and "dermoscopy", describes something else.
    """
    names = other.values.mask(other.values.str.isdecimal(), "")
    has_class_indices = any(name.isdecimal() and not get_label_kind(name) for name in selected.values.unique())
    if has_class_indices or set(map(get_label_kind, names.unique())) <= {"negative", ""}:
        return
    is_contradicted = find_contradictions(selected.values, names)
    if is_contradicted.any():
        raise DermError(
            f"The columns {selected.header} and {other.header} both hold labels, and disagree on "
            f"{is_contradicted.sum():,} of {len(is_contradicted):,} images, as in "
            f"{selected.values[is_contradicted].iloc[0]!r} and {other.values[is_contradicted].iloc[0]!r}. "
            "Name the true labels with --label-column."
        )


def infer_label_kinds(table: pd.DataFrame, labels: pd.Series) -> dict[str, str]:
    """Return "benign" or "malignant" for each unrecognised one of `labels` [n] that a column of `table` calls so."""
    unknown_names = {name for name in labels.unique() if name and not get_label_kind(name) and not name.isdecimal()}
    for header in table.columns if unknown_names else ():
        if not all(normalize_cell(cell) in _MALIGNANCY_VALUES for cell in table[header].unique()):
            continue
        values = map_distinct(table[header], normalize_cell).replace("non-neoplastic", "benign")
        return {
            str(name): kinds[0]
            for name, kinds in values[values != ""].groupby(labels).unique().items()
            if name in unknown_names
            and list(kinds) in (["benign"], ["malignant"])
            and not resembles_melanoma(str(name))
        }
    return {}


def _holds_scores(values: pd.Series) -> bool:
    """Return whether `values` are predicted probabilities."""
    return bool(values.iloc[:1000].str.fullmatch(r"0[.,]\d+|\d(\.\d+)?e-\d+").mean() > 0.5)


def _read_taxonomy(table: pd.DataFrame) -> Labels | None:
    """Return the deepest level that each row fills."""
    headers = [header for header in table.columns if _LEVEL_PATTERN.fullmatch(normalize_column_name(header))]
    levels = [read_label_column(table, header) for header in sorted(headers, key=normalize_column_name)]
    if not levels:
        return None
    if len(levels) > 1 and not set(levels[0].values.unique()) <= _MALIGNANCY_VALUES:  # such as the opinions of readers
        raise DermError(f"Any of {format_truncated_list(headers)} could hold the labels. Name one with --label-column.")
    values = levels[0].values
    for level in levels[1:]:
        values = level.values.where(level.values != "", values)
    return Labels("/".join(headers), values)


def _find_diagnosis_column(table: pd.DataFrame) -> Labels | None:
    headers = [header for header in table.columns if holds_diagnoses(table[header])]
    if len(headers) > 1:
        raise DermError(f"Any of {format_truncated_list(headers)} could hold the labels. Name one with --label-column.")
    if not headers:
        return None
    warning = f"The labels are read from {headers[0]}, whose cells are diagnoses. --label-column selects another."
    return Labels(headers[0], read_label_column(table, headers[0]).values, [warning])
