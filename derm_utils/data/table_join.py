"""Combine the tables of a custom dataset into one row for each image.

One rule both joins complementary tables and concatenates those of different splits: every table contributes rows,
and each image takes each value from the column with the preferred header among those that state it.
"""

from dataclasses import replace
from itertools import groupby
from pathlib import Path

import pandas as pd

from derm_utils.core.errors import DermError
from derm_utils.data.columns import Role, get_alias_rank, map_distinct, match_columns, normalize_id, unify_ids
from derm_utils.data.label_columns import Labels, check_agreement
from derm_utils.data.label_table import LabelTable
from derm_utils.data.manifest import FileIndex, find_split_word, format_truncated_list

ROLES: tuple[Role, ...] = ("label", "patient", "lesion", "split", "age", "sex", "site")
# Two rows of one image may differ in the other roles.
_NOUN_BY_UNIQUE_ROLE = {"label": "labels", "patient": "patient ids", "lesion": "lesion ids", "split": "splits"}


def merge_tables(tables: list[LabelTable], warnings: list[str]) -> pd.DataFrame:
    """Return the text columns ROLES, indexed by the path of each image in `tables`. Appends to `warnings`."""
    paths = pd.Index([path for table in tables for path in table.rows["path"].tolist() if path], dtype=str).unique()
    return pd.DataFrame({role: _merge_role(tables, role, warnings).reindex(paths, fill_value="") for role in ROLES})


def assign_primary_key(table: LabelTable, tables: list[LabelTable]) -> None:
    """Read the column `id` of `table`, if it is named as in lesions.csv, as the ids that others of `tables` refer to.

    Its numbers may also be the names of image files, which would give each image another's lesion or patient.
    """
    roles: tuple[Role, ...] = ("lesion", "patient")
    for role in roles:
        if table.primary_keys is None or role in table.headers or not match_columns([Path(table.name).stem], role):
            continue
        ids = {normalize_id(cell) for other in tables if role in other.headers for cell in other.rows[role].unique()}
        has_image_column = table.headers.get("image", table.primary_keys.name) != table.primary_keys.name
        if not has_image_column and map_distinct(table.primary_keys, normalize_id).isin(ids).mean() > 0.5:
            table.remove_role("image")
            table.headers[role] = str(table.primary_keys.name)
            table.rows[role] = unify_ids(table.primary_keys)
            table.warnings.append(f"The column {table.headers[role]} of {table.name} is read as the {role} id.")


def join_on_ids(table: LabelTable, image_tables: list[LabelTable], index: FileIndex) -> LabelTable | None:
    """Return `table`, which lists lesions or patients, with a row for each of their images, or None if they have none.

    An image's ids come from `image_tables`, or else from the name of its directory in `index`.
    """
    key: Role = "lesion" if "lesion" in table.headers else "patient"
    ids = merge_tables(image_tables, [])[["patient", "lesion"]].apply(map_distinct, function=normalize_id)
    rows = table.rows.drop_duplicates([role for role in _NOUN_BY_UNIQUE_ROLE if role in table.headers])
    row_ids = rows.reindex(columns=ids.columns, fill_value="").apply(map_distinct, function=normalize_id)
    if (ids[key] == "").all():
        ids = _read_directory_ids(index, set(row_ids[key]) - {""}).to_frame(key)
    keys = [name for name in ids.columns if name in table.headers and (ids[name] != "").any()]
    if key not in keys:
        return None
    pairs = ids[ids[key] != ""].reset_index(names="path").merge(row_ids[keys].reset_index(names="row"), on=keys)
    if pairs.empty:
        return None
    joined_rows = rows.loc[pairs["row"]].assign(path=pairs["path"].to_numpy())
    return replace(table, rows=joined_rows.assign(image=joined_rows[key]))


def read_file_name_splits(tables: list[LabelTable], paths: pd.Index, warnings: list[str]) -> pd.Series:
    """Return the split of each of `paths` that the names of `tables`, such as train.csv and test.csv, denote, or "".

    The names define splits only if they give `paths` at least two, and no image more than one. Appends to `warnings`.
    """
    split_by_name = {table.name: split for table in tables if (split := find_split_word(Path(table.name).stem))}
    named_tables = [table for table in tables if table.name in split_by_name]
    pairs = [(path, split_by_name[table.name]) for table in named_tables for path in table.rows["path"].tolist()]
    rows = pd.DataFrame(pairs, columns=["path", "split"], dtype=str).drop_duplicates()
    splits = rows.set_index("path")["split"].loc[lambda values: values.index.isin(paths)]
    if splits.index.has_duplicates:
        names = format_truncated_list(split_by_name)
        warnings.append(f"The names of {names} are not read as splits, because they put some images in two.")
    elif splits.nunique() > 1:
        return splits.reindex(paths, fill_value="")
    return pd.Series("", index=paths, dtype=str)


def _read_directory_ids(index: FileIndex, ids: set[str]) -> pd.Series:
    """Return, by path, the one of `ids` that names a parent directory. Empty unless over half of `ids` name one."""
    id_by_path = {
        str(path): name
        for directory, paths in index.images_by_directory.items()
        for name in map(normalize_id, index.get_relative_parts(directory))
        if name in ids
        for path in paths
    }
    return pd.Series(id_by_path if 2 * len(set(id_by_path.values())) > len(ids) else {}, dtype=str)


def _merge_role(tables: list[LabelTable], role: Role, warnings: list[str]) -> pd.Series:
    """Return the non-empty values of `role`, by path."""

    def get_rank(table: LabelTable) -> tuple[bool, int]:
        return "image" not in table.headers, get_alias_rank(table.headers[role], role)

    merged = pd.Series(index=pd.Index([], dtype=str), dtype=str)
    sources: list[str] = []
    for _, equally_ranked in groupby(
        sorted((table for table in tables if role in table.headers), key=get_rank), get_rank
    ):
        ranked_tables = list(equally_ranked)
        rows = pd.concat(table.rows[["path", "image", role]].assign(table=table.name) for table in ranked_tables)
        rows = rows[(rows["path"] != "") & (rows[role] != "")].reset_index(names="row")
        sources.append(f"{ranked_tables[0].headers[role]} of {ranked_tables[0].name}")
        is_overridden = rows["path"].isin(merged.index)
        overridden = rows[is_overridden]
        selected = overridden["path"].map(merged).astype(str)
        if role == "label":
            check_agreement(Labels(sources[0], selected), Labels(sources[-1], overridden[role]))
        if role in _NOUN_BY_UNIQUE_ROLE:
            if (selected != overridden[role]).any():
                warnings.append(f"The {_NOUN_BY_UNIQUE_ROLE[role]} are read from {sources[0]}, not from {sources[-1]}.")
            _check_conflicts(rows[~is_overridden], role)
        merged = pd.concat([merged, rows[~is_overridden].drop_duplicates("path").set_index("path")[role]])
    return unify_ids(merged) if role in ("patient", "lesion") else merged


def _check_conflicts(rows: pd.DataFrame, role: Role) -> None:
    """Raise DermError if `rows` give one path more than one value of `role`."""
    rows = rows[rows["path"].duplicated(keep=False)]
    conflicts = rows[map_distinct(rows[role], normalize_id).groupby(rows["path"]).transform("nunique") > 1]
    if conflicts.empty:
        return
    table_names = conflicts["table"].unique()
    locations = (
        " in row " + conflicts["row"].astype(str) + (" of " + conflicts["table"] if len(table_names) > 1 else "")
    )
    statements = (conflicts[role].map(repr) + locations).groupby(conflicts["path"]).agg(format_truncated_list)
    lines = [f"{Path(str(path)).stem} is {statement}" for path, statement in statements.items()]
    option = {"label": "--label-column", "patient": "--group-column"}.get(role)
    remedies = [
        *(["Give the path of the one table to use."] if len(table_names) > 1 else []),
        *([f"If another column holds the {_NOUN_BY_UNIQUE_ROLE[role]}, name it with {option}."] if option else []),
        "If another column names the images, name it with --image-column.",
    ]
    details = format_truncated_list(lines, separator="; ")
    raise DermError(f"Conflicting {_NOUN_BY_UNIQUE_ROLE[role]}: {details}. {' '.join(remedies)}")
