"""The scoreboard as an open benchmark: its folds, and a user's out-of-fold scores beside its recorded methods."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from derm_utils.cli.column_options import COLUMN_HELP
from derm_utils.cli.score_labels import Labels, find_label_columns
from derm_utils.cli.score_models import read_model_scores
from derm_utils.cli.score_table import (
    ScoreOptions,
    ScoreTable,
    find_id_columns,
    find_matching_images,
    list_unused_label_columns,
    prefix_errors,
    read_prediction_rows,
)
from derm_utils.core.errors import DermError
from derm_utils.data.columns import map_distinct, normalize_id
from derm_utils.data.dataset import Dataset
from derm_utils.data.manifest import format_count, format_truncated_list
from derm_utils.records.fixed_folds import (
    align_fold_table,
    build_fold_table,
    has_same_files,
    load_scoreboard_records,
    read_fixed_folds,
)
from derm_utils.records.record import Prediction, Record
lazy from derm_utils.data.load import load_dataset, read_source


@dataclass(frozen=True)
class Benchmark:
    """A scoreboard `record`, and the id in `images` [n] of each row of its evaluation."""

    record: Record
    images: pd.Series

    def get_titles(self) -> dict[str, str]:
        """The title of each recorded method, by model name."""
        return self.record.tables["entries"].set_index("model")["title"].to_dict()


def _load_dataset(source: str, options: Mapping[str, Any]) -> Dataset:
    arguments: dict[str, Any] = {name: options.get(name) for name in ["positive", *COLUMN_HELP]}
    return load_dataset(source, **arguments)


def _build_recorded_fold_table(data: Dataset, record: Record) -> pd.DataFrame:
    return build_fold_table(data, record.provenance["parameters"]["folds"], record.provenance["seed"])


def load_fold_table(source: str, options: Mapping[str, Any]) -> pd.DataFrame:
    """The image, fold and group of each image of the dataset `source`. `options` may give `positive` and columns.

    These are the book's fixed folds, or else those of its record of these files, or else those of a default run.
    """
    if (table := read_fixed_folds(source)) is not None:
        return table
    data = _load_dataset(source, options)
    record = next((record for record in load_scoreboard_records() if has_same_files(record, data)), None)
    return _build_recorded_fold_table(data, record) if record else build_fold_table(data)


def load_benchmark(source: str) -> Benchmark:
    """The book's scoreboard on the dataset `source`. Its images are read only if the book has no fixed folds for it."""
    all_records = load_scoreboard_records()
    is_name = read_fixed_folds(source) is not None or not Path(source).expanduser().exists()
    name = source.lower() if is_name else read_source(source)[0]
    fixed_table = read_fixed_folds(name)
    records = [record for record in all_records if record.dataset.lower() == name.lower()]
    if not records:
        datasets = format_truncated_list(sorted({record.dataset for record in all_records})) or "none"
        raise DermError(
            f"No scoreboard is recorded on {source!r}. Recorded datasets: {datasets}. "
            "`derm run scoreboard --dataset DATASET --record` records one."
        )
    for record in records:
        table = fixed_table
        if table is None:
            data = _load_dataset(source, record.provenance["parameters"])
            table = _build_recorded_fold_table(data, record) if has_same_files(record, data) else None
        if table is not None and (rows := align_fold_table(table, record.evaluations[0])) is not None:
            return Benchmark(record, rows["image"])
    raise DermError(f"The scoreboard of {name} was recorded on other files or folds than those of {source!r}.")


def _order_rows(table: pd.DataFrame, benchmark: Benchmark, image_column: str | None) -> tuple[pd.DataFrame, str]:
    """The row of `table` for each image of `benchmark`, and the column that names the images."""
    header, indices = find_matching_images(table, benchmark.images, image_column)
    dataset_name = benchmark.record.dataset
    if (indices < 0).all():
        raise DermError(
            f"no column names images of {dataset_name}, such as {benchmark.images.iloc[0]}. The columns are: "
            f"{format_truncated_list(table.columns, 30)}. Name one with --image-column."
        )
    row_counts = np.bincount(indices[indices >= 0], minlength=len(benchmark.images))
    images_by_problem = {
        "missing": sorted(benchmark.images[row_counts == 0]),
        "repeated": sorted(benchmark.images[row_counts > 1]),
        f"not in {dataset_name}": [
            image or f"(blank in row {row})" for row, image in table[header][indices < 0].items()
        ],
    }
    problems = [
        f"{format_count(len(images), 'image')} {problem}: {format_truncated_list(images, 20)}."
        for problem, images in images_by_problem.items()
        if images
    ]
    if problems:
        requirement = f"each of the {len(row_counts):,} images of `derm splits {dataset_name}` needs exactly one row."
        raise DermError("\n".join([requirement, *problems]))
    return table.iloc[np.argsort(indices)], header


def _check_folds(table: pd.DataFrame, benchmark: Benchmark) -> None:
    """Raise DermError if `table` has a fold column that partitions the images otherwise than `benchmark`."""
    folds = benchmark.record.evaluations[0].fold
    for header in find_id_columns(table, "fold"):
        user_folds = pd.factorize(map_distinct(table[header], normalize_id))[0]
        if "fold" in header.lower() and not np.array_equal(user_folds, pd.factorize(folds)[0]):
            usual_folds = pd.Series(folds).groupby(user_folds).transform(lambda values: values.mode().iloc[0])
            images = benchmark.images[usual_folds != folds]
            examples = f", for {format_truncated_list(images, 5)}" if len(images) else ""
            raise DermError(
                f"column {header!r} differs from the scoreboard's folds{examples}. Scores from other folds are not "
                f"comparable: train on those of `derm splits {benchmark.record.dataset}`."
            )


def _compare_labels(table: pd.DataFrame, labels: Labels, images: pd.Series) -> list[str]:
    """A note for each label column of `table` that contradicts the scoreboard's `labels`."""
    notes = []
    for header, names in find_label_columns(table).items():
        positive_names = labels.find_positive_names(names.unique())
        if positive_names and (differs := names.isin(positive_names).to_numpy() != labels.is_positive).any():
            notes.append(
                f"Column {header!r} differs from the scoreboard's labels, which are used, for "
                f"{format_count(int(differs.sum()), 'image')}: {format_truncated_list(images[differs], 5)}."
            )
    return notes


def read_benchmark_scores(path: Path, benchmark: Benchmark, options: ScoreOptions) -> ScoreTable:
    """The out-of-fold scores at `path`, followed by those of the methods of `benchmark`, on its cases.

    AUCs use each score's rank within its fold. Raises DermError unless each image has exactly one row.
    """
    evaluation = benchmark.record.evaluations[0]
    negative_name, positive_name = (name.lower() for name in evaluation.classes)
    labels = Labels(
        is_positive=evaluation.label == 1,
        positive_names=positive_name.split(" + "),
        negative_names=[negative_name],
        name_by_index={"0": negative_name, "1": positive_name},
    )
    table = read_prediction_rows(path, options)
    with prefix_errors(path):
        table, image_column = _order_rows(table, benchmark, options.image_column)
        _check_folds(table, benchmark)
        excluded = [image_column, *list_unused_label_columns(table, labels)]
        models = read_model_scores(table, labels, options.models, excluded)

    titles = benchmark.get_titles()
    scores = {f"{name} (yours)" if name in titles else name: score for name, score in models.scores.items()}
    scores |= {name: evaluation.models[name].score for name in titles}
    predictions = {name: Prediction(score, evaluation.label) for name, score in scores.items()}
    ranked = replace(evaluation, models=predictions).ranked_within_folds()
    return ScoreTable(
        label=evaluation.label,
        scores=scores,
        group=evaluation.group,
        group_column="group",
        positive_labels=labels.positive_names,
        negative_labels=labels.negative_names,
        ignored_columns=[header for header in table.columns if header not in (image_column, *models.columns)],
        notes=[*models.notes, *_compare_labels(table, labels, benchmark.images)],
        ranking_scores={name: prediction.score for name, prediction in ranked.models.items()},
    )
