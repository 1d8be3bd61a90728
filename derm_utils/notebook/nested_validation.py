"""Report sections for a nested cross-validation with an optional holdout. Each reads only a record.

The record has the protocols `strict` and perhaps `holdout`, each with the model `proposed`, and the tables that each
function names.
"""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from derm_utils import plots
from derm_utils.core.formatting import METRIC_TITLES, format_estimate, format_estimates, format_metrics_table
from derm_utils.data.dataset import Dataset
from derm_utils.notebook.classifiers import show_classifier_panel
from derm_utils.notebook.display import escape_markdown, show_figure, show_markdown, show_table
from derm_utils.notebook.titles import get_title
from derm_utils.records.record import Prediction, Record
from derm_utils.stats.bootstrap import Interval

_PROTOCOL_TITLES = {"strict": "Nested cross-validation", "holdout": "Holdout"}
_BINARY_METRICS = ["auc", "sensitivity", "specificity", "precision", "brier", "ece"]
_MULTICLASS_METRICS = ["auc", "accuracy", "balanced_accuracy", "macro_f1", "brier", "ece"]
_SHORTCUT_GAIN_FRACTION = 0.5


def get_estimate(record: Record, protocol: str, model: str, metric: str) -> Interval:
    """The stored `metric` of `model` under `protocol` in `record`, with its interval."""
    row = record.metrics.set_index(["protocol", "model", "metric"]).loc[protocol, model, metric]
    return Interval(row["value"], row["ci_low"], row["ci_high"])


def has_holdout(record: Record) -> bool:
    """Whether `record` has an evaluation under the protocol `holdout`."""
    return any(evaluation.protocol == "holdout" for evaluation in record.evaluations)


def format_validation_summary(record: Record) -> str:
    """Markdown sentences that give the cross-validated AUC of `record`, and compare the holdout's with its interval."""
    estimate = get_estimate(record, "strict", "proposed", "auc")
    text = (
        f"On {len(record.evaluation('strict').label):,} images of {escape_markdown(get_title(record.dataset))}, nested "
        f"cross-validation estimates an AUC of **{format_estimate(*estimate)}**."
    )
    if not has_holdout(record):
        return text
    holdout = get_estimate(record, "holdout", "proposed", "auc")
    position = "inside" if estimate.ci_low <= holdout.value <= estimate.ci_high else "outside"
    return (
        f"{text} On {len(record.evaluation('holdout').label):,} held-out images, the saved model gets "
        f"**{format_estimate(*holdout)}**, which is {position} that interval."
    )


def build_performance_table(record: Record) -> pd.DataFrame:
    """The main metrics of the model `proposed` in `record` as text, with a column for each protocol."""
    is_binary = len(record.evaluation("strict").classes) == 2
    metrics = record.metrics[record.metrics["model"] == "proposed"]
    table = format_metrics_table(metrics, ["protocol"], _BINARY_METRICS if is_binary else _MULTICLASS_METRICS).T
    return table.rename(index=METRIC_TITLES, columns=_PROTOCOL_TITLES).rename_axis("Metric").reset_index()


def build_prediction_table(dataset: Dataset, prediction: Prediction) -> pd.DataFrame:
    """A row for each image of `dataset`, with its group, true class and `prediction`, in `derm predict`'s columns."""
    classes = np.array(dataset.classes, dtype=object)
    is_binary = prediction.score.ndim == 1
    columns = {
        "image": dataset.cases["image"].to_numpy(),
        "group": dataset.groups,
        "label": classes[dataset.labels],
        "probability": prediction.score if is_binary else prediction.score.max(1),
        "prediction": classes[prediction.predicted],
    }
    if not is_binary:
        columns |= {f"probability_{name}": scores for name, scores in zip(classes, prediction.score.T, strict=True)}
    return pd.DataFrame(columns)


def show_nested_performance(record: Record) -> None:
    """Show the table `classes`, the metrics, and the ROC, calibration and confusion plots of `record`."""
    show_markdown(format_validation_summary(record))
    evaluation = record.evaluation("strict")
    classes = record.tables["classes"].rename(columns=str.capitalize)
    if len(evaluation.classes) > 2:
        recalls = [get_estimate(record, "strict", "proposed", f"recall_{index}") for index in range(len(classes))]
        classes["Cross-validated recall"] = [format_estimate(*recall) for recall in recalls]
    show_table(classes, "The images and independent groups of each class.", name="classes")
    show_table(build_performance_table(record), "Performance, with 95% intervals.", name="performance")
    one_vs_rest = " The curves are for melanoma, or else the rarest class, against the rest."
    for evaluation in record.evaluations:
        title = _PROTOCOL_TITLES[evaluation.protocol]
        caption = f"{title}: ROC curve, calibration plot and confusion matrix."
        show_classifier_panel(evaluation, {"proposed": title}, caption + one_vs_rest * (len(evaluation.classes) > 2))


def show_model_selection(record: Record, titles: Mapping[str, str]) -> None:
    """Show the nested AUC of each model in `titles` (name to title), and the table `selection` of `record`."""
    aucs = record.metrics.query("protocol == 'strict' and metric == 'auc'").set_index("model").loc[list(titles)]
    table = pd.DataFrame({"Model": list(titles.values()), "AUC": format_estimates(aucs)})
    show_table(table, "Nested cross-validation of each kind of model, with 95% intervals.", name="models")
    columns = {"fold": "Test fold", "model": "Selected model", "inner_auc": "AUC that selected it"}
    show_table(
        record.tables["selection"].rename(columns=columns),
        "The model that each training set selected. Choices that vary between folds are about equally good.",
        name="selection",
    )


def show_threshold_table(record: Record) -> None:
    """Show the table `thresholds` of a binary `record`: target, threshold, metric, value, ci_low and ci_high."""
    if "thresholds" not in record.tables:
        show_markdown("With more than two classes there is no threshold: the most probable class is predicted.")
        return
    table = format_metrics_table(record.tables["thresholds"], ["target", "threshold"], ["sensitivity", "specificity"])
    show_table(
        table.rename_axis(["Target sensitivity", "Threshold"]),
        "Thresholds of the saved model, and what their rule achieved in nested cross-validation, with 95% intervals.",
        name="thresholds",
    )


def show_sample_size_curve(record: Record) -> None:
    """Plot the table `learning_curve` of `record`, and say whether the last increase in images raised the AUC.

    Its columns are images, value, ci_low and ci_high, and gain, gain_low and gain_high over the previous row.
    """
    curve = record.tables["learning_curve"]
    if len(curve) < 2:
        show_markdown("There are too few groups for a learning curve: half of them would lack a class.")
        return
    ax = plots.lines(curve.assign(model="Linear probes"), "images", "value", hue="model", log=True)
    ax.fill_between(curve["images"], curve["ci_low"], curve["ci_high"], alpha=0.15, linewidth=0)
    ax.set(xlabel="Training images", ylabel="Cross-validated AUC")
    show_figure("AUC against the number of training images, with its 95% interval.", name="learning curve")
    gain = Interval(*curve[["gain", "gain_low", "gain_high"]].iloc[-1])
    conclusion = "The curve is still rising, so **more images would probably help**."
    if not gain.ci_low > 0:
        conclusion = (
            "That is no clear gain, so **this run does not show that more images would help**. Each doubling usually "
            "gains less than the one before, so expect no more than the interval's upper end from the next."
        )
    previous_count, image_count = curve["images"].iloc[-2:]
    show_markdown(
        f"Going from {previous_count:,} to {image_count:,} training images changed the AUC by "
        f"{format_estimate(*gain)}. {conclusion}"
    )


def show_border_check(record: Record) -> None:
    """Compare the AUC of the model `border` in `record` with chance and with that of `proposed`."""
    border = get_estimate(record, "strict", "border", "auc")
    whole = get_estimate(record, "strict", "proposed", "auc")
    if not border.ci_low > 0.5:
        conclusion = "The border is **not clearly better than chance**, so this check finds no shortcut."
    elif border.value - 0.5 >= _SHORTCUT_GAIN_FRACTION * (whole.value - 0.5):
        conclusion = (
            "**The border alone gives at least half of the model's advantage over chance.** Find out whether the "
            "classes differ in camera, clinic, body site or magnification before you trust the score elsewhere."
        )
    else:
        conclusion = "**The border beats chance**, but gives less than half of the model's advantage over it."
    show_markdown(
        f"From the border alone the AUC is {format_estimate(*border)}, and from the whole image "
        f"{format_estimate(*whole)}. {conclusion}"
    )


def show_flag_table(record: Record) -> None:
    """Show the table `flags` of `record`, whose columns are input, images and flagged."""
    table = record.tables["flags"].rename(columns=str.capitalize)
    show_table(table, "Inputs that the saved model flags as unlike its training images.", name="flags")
