"""Find the true labels in a user's table, and reduce them to a positive and a negative class."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from itertools import combinations

import numpy as np
import pandas as pd

from derm_utils.cli.score_cells import has_fractions, reject_cells
from derm_utils.core.errors import DermError
from derm_utils.data.columns import (
    decode_one_hot,
    find_one_hot_columns,
    map_distinct,
    match_columns,
    normalize_cell,
    require_column,
)
from derm_utils.data.manifest import format_truncated_list
from derm_utils.data.tasks import get_label_kind, parse_positive_names

MAX_CLASSES = 100


@dataclass(frozen=True)
class Labels:
    """`is_positive` [n], the label names in each class, and the table's `columns` that hold labels."""

    is_positive: np.ndarray
    positive_names: list[str]
    negative_names: list[str]
    columns: list[str] = field(default_factory=list)  # the first is the one that was read
    name_by_index: Mapping[str, str] = field(default_factory=dict)  # if "0" and "1" are known to denote two names

    def find_positive_names(self, class_names: Iterable[str]) -> set[str] | None:
        """Those of a model's `class_names` that denote the positive class, or None if that is ambiguous."""
        class_names = set(class_names)
        aliases = self.name_by_index if len(class_names) <= 2 else {}
        matches = [
            {name for name in class_names if _is_same_class(aliases.get(name, name), label)}
            for label in self.positive_names
        ]
        if all(matches):
            return set().union(*matches)
        # "benign" and "malignant" decide a 0/1 label. The converse fails: a library may number classes alphabetically.
        positive_name = _find_disease_name(class_names)
        disease_label = _find_disease_name([*self.positive_names, *self.negative_names])
        if positive_name is None or positive_name.isdigit() or disease_label is None:
            return None
        return {positive_name} if [disease_label] == self.positive_names else class_names - {positive_name}


def _is_same_class(first: str, second: str) -> bool:
    is_melanoma = get_label_kind(first) == get_label_kind(second) == "melanoma"
    return is_melanoma or first.replace("_", " ") == second.replace("_", " ")


def _find_disease_name(names: Iterable[str]) -> str | None:
    """The positive one of `names`, if they are one recognised positive name and one recognised negative name."""
    kinds = {name: get_label_kind(name) for name in names}
    positive_names = [name for name, kind in kinds.items() if kind in ("positive", "melanoma", "malignant")]
    negative_names = [name for name, kind in kinds.items() if kind in ("negative", "benign")]
    return positive_names[0] if len(kinds) == 2 and len(positive_names) == len(negative_names) == 1 else None


def _normalize_label(cell: str) -> str:
    """`normalize_cell`, except that "unknown" is a class: it is the diagnosis of most benign images in ISIC 2020."""
    return "unknown" if cell.casefold() == "unknown" else normalize_cell(cell)


def read_classes(cells: pd.Series) -> pd.Series | None:
    """The normalised class names [n] in `cells` [n], with "" for a missing one. None if they are scores or ids."""
    if cells.nunique() > MAX_CLASSES or has_fractions(cells):
        return None
    return map_distinct(cells, _normalize_label)


def _format_labels(names: pd.Series) -> str:
    return format_truncated_list(f"{name!r} (first in row {row})" for row, name in names.drop_duplicates().items())


def _select_positive_names(names: pd.Series, positive: str | None) -> list[str]:
    distinct_names = sorted(names.unique())
    if len(distinct_names) == 1:
        raise DermError(f"there is only one class: every label is {distinct_names[0]!r}. An AUC needs both classes.")
    if positive is not None:
        positive_names = parse_positive_names(positive, distinct_names, _normalize_label)
        if len(positive_names) == len(distinct_names):
            raise DermError("--positive names every label, which leaves only one class.")
        return positive_names
    if disease_name := _find_disease_name(distinct_names):
        return [disease_name]
    problem = "the positive class is unclear" if len(distinct_names) == 2 else "there are more than two labels"
    raise DermError(
        f"{problem} in column {names.name!r}: {_format_labels(names)}. "
        "Name those that high scores predict with --positive NAME[,NAME]."
    )


def _binarize_labels(cells: pd.Series, positive: str | None, columns: list[str]) -> Labels:
    names = map_distinct(cells, _normalize_label)
    reject_cells(
        cells, names == "", "is a missing value. Every row needs a label; --label-column or --labels selects others"
    )
    positive_names = _select_positive_names(names, positive)
    negative_names = sorted(set(names.unique()) - set(positive_names))
    return Labels(names.isin(positive_names).to_numpy(), positive_names, negative_names, columns)


def _are_nested(first: pd.Series, second: pd.Series) -> bool:
    """Whether one column of class names determines the other, as a diagnosis determines benign or malignant."""
    pairs = pd.DataFrame({"first": first.to_numpy(), "second": second.to_numpy()}).drop_duplicates()
    pairs = pairs[~pairs.isin(["", "unknown"]).any(axis=1)]
    return pairs["first"].is_unique or pairs["second"].is_unique


def make_ambiguous_label_error(first: str, second: str) -> DermError:
    """The error for two columns, `first` and `second`, that could each hold the true labels."""
    return DermError(
        f"the columns {first!r} and {second!r} both hold labels, and they disagree. One may hold predictions. "
        "Name the true labels with --label-column."
    )


def find_label_columns(table: pd.DataFrame) -> dict[str, pd.Series]:
    """The class names [n] in each column of `table` that has a label's header and no scores, best first."""
    columns = {header: read_classes(table[header]) for header in match_columns(table.columns, "label")}
    return {header: names for header, names in columns.items() if names is not None}


def read_labels(table: pd.DataFrame, label_column: str | None, positive: str | None) -> Labels:
    """The labels in `label_column` of `table`, or else in its label columns, which must agree, or one-hot columns.

    `positive` lists the positive labels, separated by commas, and is inferred from two known names if it is None.
    """
    if label_column is not None:
        header = require_column(table.columns, label_column, "--label-column")
        if has_fractions(table[header]):
            raise DermError(f"--label-column {header!r} holds fractions, such as scores, and not classes.")
        return _binarize_labels(table[header], positive, [header])
    candidates = find_label_columns(table)
    if not candidates:
        if headers := find_one_hot_columns(table):
            return _binarize_labels(decode_one_hot(table[headers]).rename(", ".join(headers)), positive, headers)
        raise DermError(
            f"no column holds true labels. The columns are: {format_truncated_list(table.columns, 30)}. "
            "Name one with --label-column, or join a file of labels with --labels FILE."
        )

    # A column such as `category` competes with the best match only if it shares a name with it or has a known one.
    best_names = set(next(iter(candidates.values())).unique())
    headers = [
        header
        for header, names in candidates.items()
        if any(name in best_names or get_label_kind(name) for name in names.unique())
    ]
    for first, second in combinations(headers, 2):
        if not _are_nested(candidates[first], candidates[second]):
            raise make_ambiguous_label_error(first, second)
    results = []
    errors = []
    for header in headers:
        try:
            results.append(_binarize_labels(table[header], positive, list(dict.fromkeys([header, *headers]))))
        except DermError as error:
            errors.append(error)
    if not results:
        raise errors[0]
    for other in results[1:]:
        if not np.array_equal(other.is_positive, results[0].is_positive):
            raise make_ambiguous_label_error(results[0].columns[0], other.columns[0])
    return results[0]
