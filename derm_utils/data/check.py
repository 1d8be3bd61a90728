"""Report a dataset's content, and the problems that would invalidate an experiment on it."""

from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from derm_utils.core.errors import DermError
from derm_utils.data.dataset import Dataset
from derm_utils.data.load import build_dataset, decode_and_group_cases, find_label_conflicts, read_source
from derm_utils.data.manifest import ColumnOptions, format_count, format_truncated_list
from derm_utils.data.splits import PROTOCOLS, split_dataset
from derm_utils.data.tasks import Task, label_cases

FOLD_COUNT = 5


@dataclass
class DatasetReport:
    """Counts and problems of a dataset. The field names are the keys of `derm data check --json`."""

    name: str
    usable: bool = False  # whether an experiment can run on it unchanged
    images: int = 0
    classes: dict[str, int] = field(default_factory=dict)  # by diagnosis
    task_classes: dict[str, int] = field(default_factory=dict)  # binary: the negative class first
    groups: int = 0
    duplicates: int = 0  # images that duplicate an earlier one
    masks: int = 0
    splits: dict[str, int] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)


def check_dataset(
    source: str | Path, task: Task | None = None, positive: str | None = None, columns: ColumnOptions | None = None
) -> DatasetReport:
    """Report on `load_dataset(source, task=task, positive=positive)`, with the table columns that `columns` names.

    An error that would stop a chapter from loading or splitting the dataset becomes the first problem.
    """
    try:
        name, manifest = read_source(source, columns)
        decoded = decode_and_group_cases(name, manifest, size=None, merge_duplicates=True)
    except DermError as error:
        return DatasetReport(Path(source).name, problems=[str(error)])
    cases = manifest.cases
    report = DatasetReport(
        name,
        images=len(cases),
        classes=_count_values(cases["diagnosis"]),
        groups=cases["group"].nunique(),
        duplicates=int(cases["duplicate"].duplicated().sum()),
        masks=int((cases["mask"] != "").sum()),
        splits=_count_values(cases["split"][cases["split"] != ""]),
        left_out=manifest.left_out,
    )
    try:
        task_labels = label_cases(cases, manifest.label_kinds, task, positive)
    except DermError as error:
        cases["class"] = cases["diagnosis"]
        errors = [str(error)]
    else:
        dataset = build_dataset(name, manifest, decoded, task_labels)
        cases["class"] = [task_labels.classes[label] for label in task_labels.labels]
        report.task_classes = {name: int((cases["class"] == name).sum()) for name in task_labels.classes}
        errors = _find_small_classes(cases) or _find_split_errors(dataset)
        manifest.problems += task_labels.warnings
    report.usable = not errors
    report.problems = errors + manifest.problems + find_label_conflicts(cases, "class") + _find_split_problems(cases)
    return report


def _count_values(values: pd.Series) -> dict[str, int]:
    return {str(name): int(count) for name, count in values.value_counts().sort_index().items()}


def _find_small_classes(cases: pd.DataFrame) -> list[str]:
    return [
        f"Too few groups for {FOLD_COUNT} folds: the class {name!r} has {format_count(len(rows), 'image')} in "
        f"{format_count(rows['group'].nunique(), 'group')} of patients, lesions and duplicates: "
        f"{format_truncated_list(rows['origin'])}."
        for name, rows in cases.groupby("class")
        if rows["group"].nunique() < FOLD_COUNT
    ]


def _find_split_errors(dataset: Dataset) -> list[str]:
    """Split `dataset` as a chapter does with the default seed, and return the error, if there is one."""
    try:
        for protocol in PROTOCOLS:
            split_dataset(dataset, protocol, seed=0)
    except DermError as error:
        return [f"The chapters cannot split it into training, validation and test images. {error}"]
    return []


def _find_split_problems(cases: pd.DataFrame) -> list[str]:
    """Report classes that a predefined split lacks, images without a split, and groups in more than one split."""
    assigned = cases[cases["split"] != ""]
    problems = [
        f"The {split} split has no image of: {format_truncated_list(sorted(missing_classes))}."
        for split, rows in assigned.groupby("split")
        if (missing_classes := set(cases["class"]) - set(rows["class"]))
    ]
    if 0 < len(assigned) < len(cases):
        problems.append(f"Some images are in no split: {format_truncated_list(cases['origin'][cases['split'] == ''])}.")
    leaking = assigned[assigned.groupby("group")["split"].transform("nunique") > 1].drop_duplicates(["group", "split"])
    lines = [format_truncated_list(rows["origin"] + " in " + rows["split"]) for _, rows in leaking.groupby("group")]
    if lines:
        problems.append(
            f"The given splits leak: they divide {format_count(len(lines), 'group')} of patients, lesions and "
            f"duplicates: {format_truncated_list(lines, limit=5, separator='; ')}."
        )
    return problems
