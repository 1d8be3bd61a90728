"""Split records by dataset and task, for report sections with one panel or table row for each."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import matplotlib.pyplot as plt
import pandas as pd
from matplotlib.axes import Axes

from derm_utils.notebook.notices import show_missing_result
from derm_utils.notebook.titles import get_title
from derm_utils.records.record import Evaluation, Record


@dataclass(frozen=True)
class TaskResult:
    """The part of a record that belongs to one task.

    Attributes:
        title: The dataset's display name, with the class count if the task is multiclass.
        dataset: The dataset's name.
        evaluations: The task's first evaluation under each protocol.
        tables: The task's rows of each of the record's tables, and of its `metrics`.
        record: The whole record.
    """

    title: str
    dataset: str
    evaluations: dict[str, Evaluation]
    tables: dict[str, pd.DataFrame]
    record: Record


def split_by_task(records: Sequence[Record]) -> list[TaskResult]:
    """One result for each task of each of `records`, with the tables that have a `task` column."""
    results = []
    for record in records:
        tables = record.tables | {"metrics": record.metrics}
        for task, classes in {evaluation.task: evaluation.classes for evaluation in record.evaluations}.items():
            evaluations = [evaluation for evaluation in record.evaluations if evaluation.task == task]
            result = TaskResult(
                title=get_title(record.dataset) + (f", {len(classes)} classes" if task == "multiclass" else ""),
                dataset=record.dataset,
                evaluations={evaluation.protocol: evaluation for evaluation in reversed(evaluations)},
                tables={name: table[table["task"] == task] for name, table in tables.items() if "task" in table},
                record=record,
            )
            results.append(result)
    return results


def filter_results(results: Sequence[TaskResult], has_result: Callable[[TaskResult], bool]) -> list[TaskResult]:
    """Those of `results` that pass `has_result`. A notice is shown for each record that has none of them."""
    passed = list(filter(has_result, results))
    for record in {id(result.record): result.record for result in results}.values():
        if not any(result.record is record for result in passed):
            show_missing_result(record)
    return passed


def concat_task_tables(results: Sequence[TaskResult], name: str) -> pd.DataFrame:
    """The table `name` of all `results`, with each one's title in the column `title`."""
    return pd.concat([result.tables[name].assign(title=result.title) for result in results], ignore_index=True)


def create_task_axes(results: Sequence[TaskResult], row_height: float = 3.2) -> list[tuple[TaskResult, Axes]]:
    """Create a figure of two columns, `row_height` inches a row, and pair each of `results` with titled axes."""
    column_count = min(2, len(results))
    row_count = math.ceil(len(results) / column_count)
    width = 9 if column_count == 2 else 6.4  # a single panel must still fit a shared legend
    _, grid = plt.subplots(row_count, column_count, figsize=(width, row_height * row_count), squeeze=False)
    pairs = list(zip(results, grid.flat, strict=False))
    for result, ax in pairs:
        ax.set_title(result.title, parse_math=False)
    for ax in grid.flat[len(results) :]:
        ax.remove()
    return pairs
