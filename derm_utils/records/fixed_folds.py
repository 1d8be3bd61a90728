"""The scoreboard's folds and groups, fixed by image id.

Duplicate detection depends on pixels, so two copies of a dataset can get different groups, and hence different folds.
book/results/folds/DATASET.csv fixes both, with the columns image, fold and group, in the dataset's order.
"""

from dataclasses import replace

import numpy as np
import pandas as pd

from derm_utils.core.cells import read_tagged_cells
from derm_utils.core.errors import DermError
from derm_utils.core.paths import get_results_directory
from derm_utils.core.settings import PROFILES
from derm_utils.data.dataset import Dataset
from derm_utils.data.manifest import format_count, format_truncated_list
from derm_utils.records.record import Evaluation, Record
from derm_utils.records.storage import load_recorded_runs
lazy from derm_utils.data.splits import assign_folds

FOLD_COLUMNS = ["image", "fold", "group"]
FIXED_FOLD_COUNT = 5
FIXED_SEED = 0


def load_scoreboard_records() -> list[Record]:
    """The book's records of the chapter that runs the scoreboard's entries, the largest profile first."""
    records = [record for chapter in read_tagged_cells({"runs-entries"}) for record in load_recorded_runs(chapter)]
    return sorted(records, key=lambda record: -PROFILES.index(record.profile))


def read_fixed_folds(dataset_name: str) -> pd.DataFrame | None:
    """The book's table of FOLD_COLUMNS for the dataset `dataset_name`, or None if it has none."""
    paths = {path.stem.lower(): path for path in (get_results_directory() / "folds").glob("*.csv")}
    if (path := paths.get(dataset_name.lower())) is None:
        return None
    try:
        types = {"image": str, "fold": np.int64, "group": np.int64}
        return pd.read_csv(path, usecols=FOLD_COLUMNS, dtype=types, keep_default_na=False)
    except ValueError as error:
        raise DermError(f"{path} is not a table of {', '.join(FOLD_COLUMNS)}: {error}") from error


def select_fixed_rows(data: Dataset) -> pd.DataFrame | None:
    """The row of `read_fixed_folds` for each image of `data`, or None unless every image has one."""
    table = read_fixed_folds(data.name)
    if table is None or not data.cases["image"].isin(table["image"]).all():
        return None
    return table.set_index("image").loc[data.cases["image"]].reset_index()


def has_same_files(record: Record, data: Dataset) -> bool:
    """Whether `record` was made from the files and labels of `data`."""
    return bool(record.provenance["data"][record.dataset]["fingerprint"] == data.fingerprint)


def has_same_images(record: Record, data: Dataset) -> bool:
    """Whether `record` was made from the images of `data`: the same files, or all the ids of its fixed folds."""
    table = read_fixed_folds(data.name) if record.dataset == data.name else None
    return has_same_files(record, data) or (
        table is not None and table["image"].tolist() == data.cases["image"].tolist()
    )


def apply_fixed_groups(data: Dataset) -> Dataset:
    """`data` with the groups that the book fixes for its image ids, if it fixes any. Differences become `problems`."""
    rows = select_fixed_rows(data)
    if rows is None:
        if read_fixed_folds(data.name) is None:
            return data
        problem = f"Some images have no fixed fold in {data.name}, so folds and groups are computed from these files."
        return replace(data, problems=(*data.problems, problem))
    is_divided = rows["fold"].groupby(data.groups).transform("nunique") > 1
    problems = data.problems
    if is_divided.any():
        problems += (
            f"In these files, duplicates link {format_count(int(is_divided.sum()), 'image')} across the fixed folds, "
            f"which are used unchanged: {format_truncated_list(rows['image'][is_divided])}.",
        )
    return replace(data, cases=data.cases.assign(group=pd.factorize(rows["group"])[0]), problems=problems)


def assign_scoreboard_folds(data: Dataset, fold_count: int = FIXED_FOLD_COUNT, seed: int = FIXED_SEED) -> np.ndarray:
    """The test fold [n] of each image of `data`, which has had `apply_fixed_groups`.

    The default `fold_count` and `seed` give the book's fixed folds, if it has them for these images. Otherwise the
    folds are stratified by class, with each group in one fold.
    """
    rows = select_fixed_rows(data) if (fold_count, seed) == (FIXED_FOLD_COUNT, FIXED_SEED) else None
    # A small sample of the dataset can leave a fixed fold without a class.
    if rows is not None and len(set(zip(rows["fold"], data.labels, strict=True))) == fold_count * len(data.classes):
        return rows["fold"].to_numpy()
    return assign_folds(data, np.arange(len(data)), "strict", fold_count, seed)


def build_fold_table(data: Dataset, fold_count: int = FIXED_FOLD_COUNT, seed: int = FIXED_SEED) -> pd.DataFrame:
    """The FOLD_COLUMNS of each image of `data` in a scoreboard run with `fold_count` and `seed`."""
    data = apply_fixed_groups(data)
    return data.cases.assign(fold=assign_scoreboard_folds(data, fold_count, seed))[FOLD_COLUMNS]


def align_fold_table(table: pd.DataFrame, evaluation: Evaluation) -> pd.DataFrame | None:
    """`table`, of FOLD_COLUMNS, in the order of the rows of `evaluation`. None if their folds or groups differ."""
    rows = table.sort_values("fold", kind="stable", ignore_index=True)
    has_same_groups = np.array_equal(pd.factorize(rows["group"])[0], evaluation.group)
    return rows if has_same_groups and np.array_equal(rows["fold"], evaluation.fold) else None
