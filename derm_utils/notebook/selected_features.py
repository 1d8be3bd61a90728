"""Report sections on classifiers trained with and without feature selection.

Each takes `split_by_task` of records that hold the tables of `run_study`.
"""

from collections.abc import Mapping, Sequence

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import seaborn as sns

from derm_utils import plots
from derm_utils.core.formatting import METRIC_TITLES, format_estimates, format_metrics_table
from derm_utils.notebook.display import show_figure, show_table
from derm_utils.notebook.task_results import TaskResult, concat_task_tables, create_task_axes, filter_results


def show_task_classes(results: Sequence[TaskResult], caption: str) -> None:
    """Show the class counts and the majority class's prevalence in the `strict` test rows of each of `results`."""
    rows = []
    for result in results:
        evaluation = result.evaluations["strict"]
        counts = np.bincount(evaluation.label, minlength=len(evaluation.classes))
        classes = ", ".join(f"{name} {count:,}" for name, count in zip(evaluation.classes, counts, strict=True))
        rows.append((result.title, counts.sum(), classes, counts.max() / counts.sum()))
    show_table(pd.DataFrame(rows, columns=["Dataset", "Images", "Classes", "Majority class"]), caption)


def show_feature_counts(results: Sequence[TaskResult], published: pd.DataFrame, caption: str) -> None:
    """Show the class counts of the sample and of the dataset, and the feature counts before and after selection.

    `published` holds claims, of which those of the model `proposed` and the metric `n_features` are shown.
    """
    published_counts = published.query("model == 'proposed' and metric == 'n_features'").set_index("dataset")["value"]

    def format_class_counts(result: TaskResult, protocol: str) -> str:
        return " + ".join(f"{count:,}" for count in np.bincount(result.evaluations[protocol].label))

    rows = [
        {
            "Dataset": result.title,
            "Sample": format_class_counts(result, "paper"),
            "Whole dataset": format_class_counts(result, "strict"),
            "Features": int(result.tables["sizes"].set_index("selector").loc["all_features", "kept"]),
            "Selected, in each fold": ", ".join(
                map(str, result.tables["searches"].query("protocol == 'paper'")["kept"])
            ),
            "Published": f"{published_counts[result.dataset]:.0f}" if result.dataset in published_counts else "",
        }
        for result in results
    ]
    show_table(pd.DataFrame(rows), caption)


def show_paper_protocol_metrics(
    results: Sequence[TaskResult], models: Mapping[str, str], metrics: Sequence[str], published: pd.DataFrame
) -> None:
    """Show `metrics` of `models` (name to title) under `paper`, as a forest plot and a table.

    The plot marks the values in `published`, which has at most one claim for each dataset, task, model and metric.
    """
    table = concat_task_tables(results, "metrics").query("protocol == 'paper'")
    table = table[table["model"].isin(models) & table["metric"].isin(metrics)]
    key = ["dataset", "task", "model", "metric"]
    table = table.merge(published[key].assign(published=published["value"]), how="left", on=key)
    table["model"] = table["model"].map(models)
    for result, ax in create_task_axes(results):
        rows = table[table["title"] == result.title].replace({"metric": METRIC_TITLES})
        plots.intervals(rows, y="metric", hue="model", ax=ax)
    plots.share_legend(plt.gcf())
    show_figure("Each model's metrics on each dataset, with 95% intervals. A cross is a published value.")
    show_table(
        format_metrics_table(table, ["title", "model"], metrics).rename_axis(["Dataset", "Model"]),
        "The paper protocol, with 95% intervals.",
    )


def show_classifier_rates(
    result: TaskResult, models: Mapping[str, tuple[str, str]], rates: Sequence[str], selector_title: str
) -> None:
    """Show each classifier's `strict` accuracy with and without selection, and its `rates` with selection.

    `models` maps each classifier's title to its model names with selection and with all features.
    """
    metrics = result.tables["metrics"].query("protocol == 'strict'")
    selected_models, baseline_models = map(list, zip(*models.values(), strict=True))
    accuracy = format_metrics_table(metrics, ["model"], ["accuracy"])["accuracy"]
    table = metrics.pivot(index="model", columns="metric", values="value").loc[selected_models, list(rates)]
    table.insert(0, "Accuracy, no selection", accuracy[baseline_models].to_numpy())
    table.insert(1, f"Accuracy, {selector_title}", accuracy[selected_models])
    show_table(
        table.set_axis(list(models)).rename_axis(index="Classifier", columns=None),
        f"The classifiers on {result.title}, under strict. The rates on the right are with {selector_title}; "
        "derm results --csv gives their intervals.",
        source=result.record,
    )


def show_alternatives(
    results: Sequence[TaskResult], titles: Mapping[str, str], metric: str, controls: Sequence[str]
) -> None:
    """Show `metric` under `paper` for `proposed` and for each `proposed_NAME`, beside its `control_NAME`.

    `titles` maps each NAME to its description. `controls` names the control of `proposed` in each of `results`.
    """

    def get_estimates(result: TaskResult) -> dict[str, str]:
        rows = result.tables["metrics"].query("protocol == 'paper'")
        rows = rows[rows["metric"] == metric]
        return dict(zip(rows["model"], format_estimates(rows), strict=True))

    def list_names(result: TaskResult) -> list[str]:
        return [name for name in titles if f"proposed_{name}" in get_estimates(result)]

    control_by_title = {result.title: control for result, control in zip(results, controls, strict=True)}
    for result in filter_results(results, lambda result: bool(list_names(result))):
        estimates = get_estimates(result)
        rows = [("The main run", estimates["proposed"], estimates.get(control_by_title[result.title], ""))]
        for name in list_names(result):
            rows.append((titles[name], estimates[f"proposed_{name}"], estimates.get(f"control_{name}", "")))
        caption = f"{METRIC_TITLES[metric]} on {result.title} under the paper protocol, with 95% intervals."
        table = pd.DataFrame(rows, columns=["Choice", "Selected features", "All features"])
        show_table(table, caption, source=result.record)


def show_wrapper_gains(results: Sequence[TaskResult]) -> None:
    """Show the paired `strict` gains of the selected features over all features, for the search's k-NN classifier."""
    if results := filter_results(results, lambda result: "wrapper_gains" in result.tables):
        gains = concat_task_tables(results, "wrapper_gains")
        table = gains.assign(text=format_estimates(gains)).pivot(index="title", columns="metric", values="text")
        show_table(
            table.rename_axis(index="Dataset", columns=None),
            "The gain from selection for five nearest neighbours, under strict, with 95% intervals.",
            source=[result.record for result in results],
        )


def show_network_losses(results: Sequence[TaskResult]) -> None:
    """Plot the training and validation loss in the table `network_loss`, which has a row for each fold and epoch."""
    if results := filter_results(results, lambda result: len(result.tables.get("network_loss", ())) > 0):
        for result, ax in create_task_axes(results, row_height=2.6):
            losses = result.tables["network_loss"].melt("epoch", ["train_loss", "validation_loss"], "Rows")
            losses = losses.replace({"train_loss": "Training", "validation_loss": "Validation"})
            sns.lineplot(losses, x="epoch", y="value", hue="Rows", errorbar=("pi", 100), ax=ax)
            ax.set(xlabel="Epoch", ylabel="Cross-entropy")
            ax.locator_params("x", integer=True)
        plots.share_legend(plt.gcf())
        show_figure(
            "The network's training and validation loss by epoch. A line is the mean over the folds, in their range.",
            source=[result.record for result in results],
        )


def show_stage_times(results: Sequence[TaskResult], mask_name: str) -> None:
    """Show the table `seconds` from `time_stages`, and the time that the mask `mask_name` saves over the mask "all"."""
    results = [result for result in results if len(result.tables["seconds"])]
    seconds = concat_task_tables(results, "seconds")
    training_saving = 1 - seconds[f"fit_{mask_name}"] / seconds["fit_all"]
    inference_seconds = seconds["features_1000"] + seconds["predict_all"]
    inference_saving = (seconds["predict_all"] - seconds[f"predict_{mask_name}"]) / inference_seconds
    hardware = [result.record.provenance["hardware"] for result in results]
    table = {
        "Dataset": seconds["title"],
        "Device": [item["gpu"] or f"{item['cores']} CPU cores" for item in hardware],
        "Feature extraction": seconds["features"],
        "Search": seconds["search"],
        "Classifier, all features": seconds["fit_all"],
        "Classifier, selected": seconds[f"fit_{mask_name}"],
        "Saved in fitting the classifier": training_saving.map("{:.1%}".format),
        "Saved in inference": inference_saving.map("{:.1%}".format),
    }
    show_table(
        pd.DataFrame(table),
        "Seconds for one fold's training images. Inference runs the backbone and the classifier on a new image.",
    )
