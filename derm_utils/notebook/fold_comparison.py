"""Report sections that compare variants of a model fold by fold: ablations, and label efficiency."""

from collections.abc import Mapping, Sequence

import matplotlib.pyplot as plt
import pandas as pd

from derm_utils import plots
from derm_utils.core.formatting import METRIC_TITLES, format_estimates, format_number, format_p_value
from derm_utils.notebook.classifiers import format_significant_methods
from derm_utils.notebook.display import escape_markdown, show_figure, show_markdown, show_table
from derm_utils.notebook.titles import get_title
from derm_utils.records.evaluation import compute_fold_metrics
from derm_utils.records.record import Evaluation, Record
from derm_utils.stats.folds import compare_folds

_ABLATION_METRICS = ["auc", "accuracy", "sensitivity", "gmean", "f1", "weighted_f1"]


def format_mean_and_sd(values: pd.Series) -> str:
    """The mean and standard deviation of `values`, as in "0.912 ± 0.010". A missing value makes both undefined."""
    return f"{format_number(values.mean(skipna=False))} ± {format_number(values.std(skipna=False))}"


def _find_ablation_evaluation(record: Record, components: Mapping[str, str]) -> Evaluation:
    return next(item for item in record.evaluations if components.keys() <= item.models.keys())


def format_significant_components(gains: pd.DataFrame, components: Mapping[str, str], sign: int) -> str:
    """The titles of the `components` (ablation name to title) whose gain has `sign` (1 or -1) and Holm's p < 0.05.

    `gains` comes from `compare_folds`.
    """
    return format_significant_methods(gains.loc[list(components)].rename(index=components), sign)


def show_fold_ablations(records: Sequence[Record], ablations: Sequence[str], components: Mapping[str, str]) -> None:
    """For each of `records`, show its ablations' metrics, a forest plot of AUC gains, and the significant components.

    `components` maps the name of each ablation that removes one component to that component's title. In the evaluation
    that has those, the first model is the full one, and it is compared with each of `ablations` that is present.
    """
    for record in records:
        evaluation = _find_ablation_evaluation(record, components)
        full_model, *other_models = evaluation.models
        names = [name for name in ablations if name in other_models]
        metrics = compute_fold_metrics(evaluation)
        fold_count = metrics["fold"].nunique()
        gains = compare_folds(metrics, full_model, names, "auc", fold_count)
        table = metrics.groupby("model")[_ABLATION_METRICS].agg(format_mean_and_sd).loc[[full_model, *names]]
        table["Holm p"] = gains["p_holm"].map(format_p_value)
        # A separate `*_folds` evaluation holds ablations that were not fine-tuned with the headline model.
        backbone = "a frozen" if evaluation.protocol.endswith("_folds") else "a fine-tuned"
        show_table(
            table.fillna("").rename(index=get_title).rename_axis("Model"),
            f"Ablations with {backbone} backbone: mean ± SD over {fold_count} folds. The p-value compares each AUC "
            f"with the first row's, corrected for {len(names)} tests.",
            source=record,
        )
        ax = plots.intervals(gains.rename(index=get_title).reset_index(), y="index")
        ax.axvline(0, **plots.REFERENCE_LINE_STYLE)
        ax.set_xlabel("AUC that the full model gains over it")
        show_figure(
            "The AUC that the full model gains over each ablation, with 95% intervals across folds. A component that "
            "mattered would lie clear of the grey line, on its right.",
            source=record,
        )
        show_markdown(
            f"On {escape_markdown(get_title(record.dataset))}, with {backbone} backbone, components that help: "
            f"**{format_significant_components(gains, components, 1)}**. That harm: "
            f"**{format_significant_components(gains, components, -1)}**. No component's interval reaches above a gain "
            f"of {format_number(gains.loc[list(components), 'ci_high'].max())} in AUC."
        )


def build_label_efficiency_table(metrics: pd.DataFrame, titles: Mapping[str, str], baseline: str) -> pd.DataFrame:
    """The AUC gain over `baseline` of each other model in `titles` (name to title), by fraction of labels.

    `metrics` has the columns model, fold, share (the fraction of training images with labels) and auc.
    """
    fold_count = metrics["fold"].nunique()
    rows = {
        f"{fraction:.0%}": {
            title: format_estimates(compare_folds(subset, model, [baseline], "auc", fold_count))[0]
            for model, title in titles.items()
            if model != baseline and model in subset["model"].to_numpy()
        }
        for fraction, subset in metrics.groupby("share")
    }
    return pd.DataFrame(rows).T.rename_axis("Labels")


def show_label_efficiency(records: Sequence[Record], titles: Mapping[str, str], baseline: str) -> None:
    """Plot the `fractions` table of each of `records`, and show `build_label_efficiency_table` for the first.

    `titles` maps model names to titles, and `baseline` names the supervised model.
    """
    figure, axes = plt.subplots(len(records), 2, figsize=(9, 3.3 * len(records)), squeeze=False)
    for record, row_axes in zip(records, axes, strict=True):
        means = record.tables["fractions"].groupby(["model", "share"], sort=False).mean().reset_index()
        means["model"] = means["model"].map(titles)
        for metric, ax in zip(["auc", "accuracy"], row_axes, strict=True):
            plots.lines(means, "share", metric, hue="model", log=True, ax=ax)
            ax.set_title(record.dataset, parse_math=False)
            ax.set(xlabel="Fraction of training images with labels", ylabel=METRIC_TITLES[metric])
    plots.share_legend(figure)
    show_figure("AUC and accuracy of each method against the fraction of labels, as means over the folds.")
    show_table(
        build_label_efficiency_table(records[0].tables["fractions"], titles, baseline),
        "Gain in AUC over the supervised network on the same labels, with 95% intervals across "
        "folds. They are not corrected for multiple comparisons, so expect one in twenty to exclude zero by chance.",
        source=records[0],
    )
