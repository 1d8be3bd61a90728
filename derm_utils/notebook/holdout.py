"""Report sections for models with held-out images: data counts, hyperparameters, metrics and costs."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from derm_utils.core.formatting import format_metrics_table
from derm_utils.data.splits import Split
from derm_utils.notebook.display import show_table
from derm_utils.notebook.sources import PUBLISHED
from derm_utils.notebook.tuning import format_hyperparameter_name
from derm_utils.records.record import Record

_METRICS = ["auc", "sensitivity", "specificity", "f1", "weighted_f1"]


def _concatenate_tables(records: Sequence[Record], name: str) -> pd.DataFrame:
    tables = {record.dataset: record.tables[name] for record in records}
    return (
        pd.concat(tables, names=["Dataset", None]).droplevel(1).rename(columns={"protocol": "Protocol", "fold": "Fold"})
    )


def count_partitions(labels: np.ndarray, splits: Mapping[str, tuple[Split, np.ndarray]]) -> pd.DataFrame:
    """The `counts` table of binary `labels` [n]. `splits` maps a protocol to its split and its labelled indices."""
    rows = []
    for protocol, (split, labeled) in splits.items():
        parts = {"train": split.train, "of which labelled": labeled, "validation": split.validation, "test": split.test}
        rows += [(protocol, part, len(indices), int(labels[indices].sum())) for part, indices in parts.items()]
    return pd.DataFrame(rows, columns=["protocol", "part", "images", "positive"])


def summarize_fold_results(labels: np.ndarray, results: Mapping[str, Sequence[Any]]) -> dict[str, pd.DataFrame]:
    """The tables `counts` (of the first fold), `chosen`, `history` and `candidates`, for binary `labels` [n].

    `results` maps a protocol to its folds. Each has a `split`, its `ssl_data`, its `tuning`, and `histories`, of which
    "proposed" is stored. The candidates are those of the last protocol.
    """
    partitions = {protocol: (folds[0].split, folds[0].ssl_data.labeled) for protocol, folds in results.items()}
    rows = [(protocol, index, fold) for protocol, folds in results.items() for index, fold in enumerate(folds, 1)]
    return {
        "counts": count_partitions(labels, partitions),
        "chosen": pd.DataFrame({"protocol": protocol, "fold": i} | fold.tuning.best for protocol, i, fold in rows),
        "history": pd.concat(fold.histories["proposed"].assign(protocol=protocol) for protocol, _, fold in rows),
        "candidates": pd.concat(fold.tuning.candidates for fold in list(results.values())[-1]),
    }


def show_partition_counts(records: Sequence[Record], caption: str) -> None:
    """Show the `counts` table (protocol, part, images, positive) of each of `records`, under `caption`."""
    counts = _concatenate_tables(records, "counts").set_index(["Protocol", "part"], append=True)
    cells = counts.apply(lambda row: f"{row['images']:,} ({row['positive']})", axis=1)
    show_table(cells.unstack(sort=False).rename_axis(columns=None), caption)


def show_tuned_hyperparameters(records: Sequence[Record], caption: str) -> None:
    """Show the `chosen` table (protocol, any fold, and hyperparameters) of each of `records`, under `caption`."""
    for record in records:
        table = _concatenate_tables([record], "chosen")
        table = table.set_index([name for name in ("Protocol", "Fold") if name in table])
        cells = table.map(lambda value: f"{value:.3g}").rename(columns=format_hyperparameter_name)
        show_table(cells, caption, source=record)


def show_holdout_metrics(record: Record, titles: Mapping[str, str]) -> None:
    """Show the test metrics in `record` of the models in `titles` (name to title), under each protocol."""
    metrics = record.metrics[(record.metrics["dataset"] == record.dataset) & record.metrics["model"].isin(titles)]
    table = format_metrics_table(metrics, ["protocol", "model"], _METRICS)
    prevalence = record.evaluation(metrics["protocol"].iloc[-1]).label.mean()
    show_table(
        table.rename(index=titles).rename_axis(["Protocol", "Model"]),
        f"Test metrics with 95% intervals. {prevalence:.0%} of the test images are positive.",
        source=record,
    )


def show_external_metrics(records: Sequence[Record], protocol: str, titles: Mapping[str, str]) -> None:
    """Show the metrics of `records` on external datasets under `protocol`, if any, with models named by `titles`."""
    metrics = pd.concat([record.metrics.assign(trained_on=record.dataset) for record in records])
    metrics = metrics[(metrics["dataset"] != metrics["trained_on"]) & (metrics["protocol"] == protocol)]
    if metrics.empty:
        return
    table = format_metrics_table(metrics, ["trained_on", "dataset", "model"], _METRICS)
    show_table(
        table.rename(index=titles, level="model").rename_axis(["Trained on", "Tested on", "Model"]),
        f"External validation, with no retraining, under {protocol}. Read the specificity beside the AUC: under domain "
        "shift, such as the move to another clinic, a ranking can survive while the threshold does not.",
        source=list(metrics["dataset"].unique()),
    )


def show_f1_upper_bounds(prevalences: Mapping[str, float], accuracies: pd.Series, f1_scores: pd.Series) -> None:
    """Show published `f1_scores` beside the highest F1 that `prevalences` and `accuracies` allow, each by dataset."""
    table = pd.DataFrame({"Prevalence": dict(prevalences)})
    table["Published accuracy"] = accuracies
    table["Highest possible F1"] = 2 * table["Prevalence"] / (2 * table["Prevalence"] + 1 - accuracies)
    table["Published F1"] = f1_scores
    show_table(
        table.rename_axis("Dataset"),
        "The published F1 against the upper bound for the positive class.",
        source=PUBLISHED,
    )


def show_measured_costs(record: Record, published: pd.Series | None) -> None:
    """Show the `costs` of `record` beside any `published` latency_ms_min, latency_ms_max, runtime_s and gpu_gb."""
    other_columns = {}
    if published is not None:
        formats = ["{latency_ms_min:.0f} to {latency_ms_max:.0f}", "{runtime_s:,.0f}", "{gpu_gb:.1f}"]
        other_columns["Published, on a GPU"] = [text.format(**published.to_dict()) for text in formats]
    costs = record.tables["costs"].iloc[0]
    hardware = record.provenance["hardware"]
    parameters = record.provenance["parameters"]
    measured = [f"{costs['latency_ms']:.0f}", f"{costs['training_s']:,.0f}", f"{costs['memory_gb']:.1f}"]
    if "latency_low_ms" in costs:
        measured[0] += f" (90% within {costs['latency_low_ms']:.0f} to {costs['latency_high_ms']:.0f})"
    index = pd.Index(["One image, ms", "Training, s", "Memory, GB"], name="Cost")
    show_table(
        pd.DataFrame({"Measured": measured, **other_columns}, index),
        f"Measured on {hardware['gpu'] or 'a CPU'} (threads: {hardware['threads']}), with {parameters['image_size']}"
        f"-pixel images, {parameters['epochs']} epochs and {costs['trained_weights'] / 1e6:.1f} million trained "
        "weights. One image includes its preprocessing. Memory is the GPU's peak, or on a CPU all that the notebook "
        "holds.",
        source=[record, PUBLISHED] if other_columns else record,
    )
