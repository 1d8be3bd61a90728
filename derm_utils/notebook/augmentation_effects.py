"""Report sections on what a data augmentation changes: AUC by protocol, and predictions by diagnosis."""

from collections.abc import Mapping, Sequence

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

from derm_utils import plots
from derm_utils.core.formatting import format_estimate, format_number
from derm_utils.data.dataset import Dataset
from derm_utils.notebook.classifiers import build_model_table
from derm_utils.notebook.display import show_figure, show_table
from derm_utils.records.evaluation import compute_fold_metrics
from derm_utils.records.record import Evaluation, Record


def _select_aucs(record: Record) -> pd.DataFrame:
    return record.metrics.query("metric == 'auc'").set_index(["protocol", "model"])


def show_auc_intervals(record: Record, titles: Mapping[str, Mapping[str, str]], published: pd.Series) -> None:
    """Show a forest plot of the AUCs in `record`. `titles` maps a protocol to its model names and their titles.

    `published` is indexed by (model, metric), and its AUCs are marked on the rows of the `paper` protocol.
    """
    aucs = _select_aucs(record)
    rows = [
        {
            **aucs.loc[(protocol, model)],
            "title": f"{protocol}: {title}",
            "published": published.get((model, "auc")) if protocol == "paper" else None,
        }
        for protocol, models in titles.items()
        for model, title in models.items()
        if (protocol, model) in aucs.index
    ]
    _, ax = plt.subplots(figsize=(8, 1.2 + 0.27 * len(rows)))
    plots.intervals(pd.DataFrame(rows), y="title", ax=ax)
    ax.set_xlabel("AUC, with 95% interval")
    show_figure("AUC under each protocol and augmentation, with 95% intervals. A cross is a published value.")


def show_gain_fractions(
    record: Record, titles: Mapping[tuple[str, str], str], caption: str, *, baseline: str, published_gain: float
) -> None:
    """Show the AUC gain over `baseline` of each (protocol, model) in `titles`, also relative to `published_gain`."""
    aucs = _select_aucs(record)["value"]
    rows = []
    for (protocol, model), title in titles.items():
        if (protocol, model) not in aucs.index:
            continue
        gain = aucs[protocol, model] - aucs[protocol, baseline]
        evaluation = record.evaluation(protocol, model=model)
        is_paired = baseline in evaluation.models
        text = format_estimate(*evaluation.compute_auc_gain(model, baseline)) if is_paired else format_number(gain)
        rows.append((title, text, f"{gain / published_gain:z.0%}"))
    show_table(
        pd.DataFrame(rows, columns=["Protocol", "AUC gain", "Fraction of the published gain"]),
        f"{caption} The published gain is {format_number(published_gain)}. A gain between different test sets has no "
        "paired interval.",
    )


def show_augmentation_table(record: Record, titles: Mapping[str, str], *, baseline: str, samples_seen: int) -> None:
    """Show the `strict` metrics of the models in `titles` (name to title), and each one's AUC gain over `baseline`.

    Models that `record` lacks are left out. `samples_seen` is each model's number of training images, with repeats.
    """
    evaluation = record.evaluation("strict", model=baseline)
    titles = {model: title for model, title in titles.items() if model in evaluation.models}
    table = build_model_table(record, "strict", titles, ["auc", "pr_auc", "sensitivity", "specificity"])
    fold_aucs = compute_fold_metrics(evaluation).groupby("model")["auc"].agg(list)
    table.insert(1, "In each fold", [", ".join(map(format_number, fold_aucs[model])) for model in titles])
    table[f"AUC gain over {baseline}"] = [
        "" if model == baseline else format_estimate(*evaluation.compute_auc_gain(model, baseline)) for model in titles
    ]
    show_table(
        table.rename_axis("Augmentation"),
        f"Strict, on {len(evaluation.label):,} test images, after {samples_seen:,} training samples each. "
        "Intervals resample lesions. They do not include seed variance, the change from training again with another "
        "seed, so small differences mean little.",
    )


def count_positives_by_diagnosis(
    dataset: Dataset, evaluation: Evaluation, test_indices: Sequence[np.ndarray], model: str
) -> pd.DataFrame:
    """Columns protocol, diagnosis, size (test images) and sum (those that `model` predicts positive).

    `test_indices` gives each fold's test cases in `evaluation`. An index beyond `dataset` counts as synthetic.
    """
    diagnoses = dataset.cases["diagnosis"].reindex(np.concatenate(test_indices), fill_value="synthetic")
    predictions = pd.DataFrame(
        {
            "protocol": evaluation.protocol,
            "diagnosis": diagnoses.to_numpy(),
            "predicted": evaluation.models[model].predicted,
        }
    )
    return predictions.groupby(["protocol", "diagnosis"])["predicted"].agg(["size", "sum"]).reset_index()


def show_positives_by_diagnosis(counts: pd.DataFrame, caption: str) -> None:
    """Show `counts`, from `count_positives_by_diagnosis`, as percentages with a column for each protocol."""
    counts = counts.replace({"diagnosis": {"synthetic": "GAN-generated"}})
    texts = [f"{positives / size:.0%} of {size:,}" for positives, size in counts[["sum", "size"]].to_numpy()]
    table = counts.assign(text=texts).pivot(index="diagnosis", columns="protocol", values="text")
    show_table(table.fillna("").rename_axis(index="Diagnosis", columns=None), caption)
