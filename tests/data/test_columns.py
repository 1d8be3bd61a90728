"""The column vocabulary and the treatment of ids, which label tables and prediction tables share."""

import pandas as pd
import pytest

from derm_utils.core.errors import DermError
from derm_utils.data.columns import (
    decode_one_hot,
    find_one_hot_columns,
    is_identifier_column,
    match_columns,
    normalize_cell,
    require_column,
)
from derm_utils.data.groups import label_components, link_ids


def make_table(**columns):
    return pd.DataFrame({header: cells.split(",") for header, cells in columns.items()}, dtype=str)


def test_match_columns_orders_aliases_by_preference():
    assert match_columns(["Group", "age", "Patient No.", "patient_id"], "patient") == [
        "patient_id",
        "Patient No.",
        "Group",
    ]


def test_is_identifier_column_accepts_ids_folds_and_seeds_only():
    identifiers = ["image_name", "Patient No.", "kfold", "Seed", "tfrecord", "Unnamed: 0", "study_id", "#"]
    assert list(filter(is_identifier_column, [*identifiers, "pred", "resnet50", "hybrid", "MEL"])) == identifiers


def test_require_column_ignores_case_and_separators():
    assert require_column(["Case Key", "x"], "case_key", "--group-column") == "Case Key"


def test_require_column_names_option_and_columns():
    with pytest.raises(DermError, match="--label-column 'dx' is not among the columns: a, b"):
        require_column(["a", "b"], "dx", "--label-column")


@pytest.mark.parametrize(
    ("cell", "expected"),
    [(" Benign. ", "benign"), ("1,00", "1"), ("1.000e+00", "1"), ("−1", "-1"), ("0.5", "0.5"), ("#REF!", "")],
)
def test_normalize_cell_gives_one_spelling(cell, expected):
    assert normalize_cell(cell) == expected


@pytest.mark.parametrize(
    ("patients", "lesions", "expected"),
    [
        (",n/a,?,", "a,A,,NaN", [0, 0, 1, 2]),
        ("007,7.0,8,8", ",,,", [0, 0, 1, 1]),
        ("p,q,q,r", "1,1,2,3", [0, 1, 1, 2]),
        ("p,q,,r", "1,1,1,3", [0, 0, 0, 1]),
    ],
)
def test_link_ids_groups_by_patient_and_lesion(patients, lesions, expected):
    table = make_table(patient=patients, lesion=lesions)
    assert label_components(4, link_ids(table["patient"], table["lesion"])).tolist() == expected


def test_find_one_hot_columns_excludes_other_binary_columns():
    table = make_table(biopsied="1,1,0,0", MEL="1.0,0,0,0", NV="0,1,0,1", UNK="0,0,1,0", fold="0,0,0,0")
    assert find_one_hot_columns(table) == ["MEL", "NV", "UNK"]


@pytest.mark.parametrize("columns", [{"male": "1,0,1", "female": "0,1,0"}, {"melanoma": "1,0,0", "sk": "0,1,0"}])
def test_find_one_hot_columns_rejects_other_attributes_and_incomplete_classes(columns):
    assert find_one_hot_columns(make_table(**columns)) == []


def test_find_one_hot_columns_allows_a_row_of_totals():
    assert find_one_hot_columns(make_table(MEL="1,0," * 6 + "6", NV="0,1," * 6 + "6")) == ["MEL", "NV"]


def test_decode_one_hot_leaves_rows_without_exactly_one_class_empty():
    assert decode_one_hot(make_table(a="1.0,,1,0", b="0,X,1,0")).tolist() == ["a", "b", "", ""]
