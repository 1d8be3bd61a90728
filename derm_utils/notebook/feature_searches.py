"""Report sections on a feature-selection study's searches and selectors.

Each takes `results`: `split_by_task` of records that hold the tables of `run_study`.
"""

from collections.abc import Sequence

import matplotlib.pyplot as plt
import pandas as pd
import seaborn as sns

from derm_utils import plots
from derm_utils.core.formatting import METRIC_TITLES, format_estimates, format_metrics_table
from derm_utils.notebook.display import escape_markdown, show_figure, show_markdown, show_table
from derm_utils.notebook.task_results import TaskResult, concat_task_tables, create_task_axes, filter_results
from derm_utils.notebook.titles import get_title

_MEASURE_TITLES = {
    "in_search": "Accuracy in the search",
    "held_out": "Held-out accuracy",
    "reduction": "Fraction of features removed",
}


SELECTOR_TITLES = {
    "genetic": "Genetic algorithm",
    "particle_swarm": "Particle swarm",
    "grey_wolf": "Grey wolf",
    "random_search": "Random search",
    "all_features": "All features",
    "random_mask": "Random mask",
    "pca": "PCA",
    "l1": "L1 penalty",
}


def _get_strict_rows(results: Sequence[TaskResult], table_name: str) -> pd.DataFrame:
    return concat_task_tables(results, table_name).query("protocol == 'strict'")


def show_mask_convergence(results: Sequence[TaskResult]) -> None:
    """Plot each optimiser's convergence curve under `strict`, in one panel for each of `results`."""
    for result, ax in create_task_axes(results):
        plots.plot_convergence(_get_strict_rows([result], "curves"), hue="selector", ax=ax)
    plots.share_legend(plt.gcf())
    show_figure(
        "Each optimiser's best cost against the number of masks evaluated. Lower is better. A line is the median over "
        "the repeats, in a band between the quartiles."
    )


def show_search_histograms(results: Sequence[TaskResult], selectors: Sequence[str]) -> None:
    """Plot histograms over the `strict` repeats of the accuracy and feature reduction of `selectors`."""
    figure, grid = plt.subplots(len(results), 3, figsize=(9, 0.4 + 1.9 * len(results)), squeeze=False)
    for result, axes in zip(results, grid, strict=True):
        searches = _get_strict_rows([result], "searches")
        searches = searches[searches["selector"].isin(selectors)]
        for (measure, label), ax in zip(_MEASURE_TITLES.items(), axes, strict=True):
            sns.histplot(searches, x=measure, hue="selector", bins=8, multiple="dodge", shrink=0.85, ax=ax)
            ax.set(xlabel=label, ylabel="")
        axes[0].set_ylabel(f"{result.title}\nrepeats", parse_math=False)
    plots.share_legend(figure)
    show_figure(
        f"Histograms, over the repeats, of the accuracy of {' and '.join(map(get_title, selectors))} and of the "
        "fraction of features that they remove."
    )


def show_search_box_plots(results: Sequence[TaskResult]) -> None:
    """Plot box plots over the `strict` repeats of every optimiser's accuracy and feature reduction."""
    _, grid = plt.subplots(len(results), 3, figsize=(9, 0.2 + 2 * len(results)), sharey=True, squeeze=False)
    for result, axes in zip(results, grid, strict=True):
        searches = _get_strict_rows([result], "searches")
        for (measure, label), ax in zip(_MEASURE_TITLES.items(), axes, strict=True):
            sns.boxplot(searches, x=measure, y="selector", color=plots.COLORS[4], ax=ax)
            ax.set(xlabel=label, ylabel="")
        axes[0].set_ylabel(result.title, parse_math=False)
    show_figure("Box plots, over the repeats, of every optimiser's accuracy and of the fraction of features removed.")


def show_readings(results: Sequence[TaskResult]) -> None:
    """Show the table `readings`, from `compare_readings`, of each of `results`."""
    for result in filter_results(results, lambda result: len(result.tables.get("readings", ())) > 0):
        readings = result.tables["readings"].eval("is_better = cost < random_cost").groupby("reading", sort=False)
        table = {
            "Final cost": readings["cost"].mean(),
            "Random search's cost": readings["random_cost"].mean(),
            "Beats random search": readings["is_better"].agg(lambda wins: f"{wins.sum()} of {len(wins)}"),
            "Accuracy in the search": readings["in_search"].mean(),
            "Features removed": readings["reduction"].mean().map("{:.0%}".format),
        }
        show_table(
            pd.DataFrame(table).rename_axis("Reading"),
            f"Each reading of the search on {result.title}: means over the training sets. A lower cost is better.",
            source=result.record,
        )


def show_search_optimism(results: Sequence[TaskResult]) -> None:
    """Show each optimiser's accuracy in the search beside its held-out accuracy, under `strict`."""
    searches = _get_strict_rows(results, "searches").groupby(["title", "selector"], sort=False)
    table = {
        "In the search": searches["in_search"].mean(),
        "Held out": searches["held_out"].mean(),
        "Held out, SD": searches["held_out"].std(),
        "Features selected": searches["kept"].agg(lambda sizes: f"{sizes.mean():.0f} ({sizes.min()} to {sizes.max()})"),
    }
    show_table(
        pd.DataFrame(table).rename_axis(["Dataset", "Optimiser"]),
        "Accuracy of the search's k-NN classifier under strict: means over the repeats, and the range of mask sizes.",
    )


def show_selector_comparison(results: Sequence[TaskResult], proposed_selector: str) -> None:
    """Show the paired gains of `proposed_selector` over every other selector, and each selector's test metrics."""
    title = get_title(proposed_selector)
    for result, ax in create_task_axes(results):
        plots.intervals(result.tables["gains"].replace({"metric": METRIC_TITLES}), y="selector", hue="metric", ax=ax)
        ax.axvline(0, **plots.REFERENCE_LINE_STYLE)
        ax.set_xlabel(f"Gain of {title}, with 95% interval")
    plots.share_legend(plt.gcf())
    show_figure(
        f"The gain of {title} over each other selector, with 95% intervals. An interval that crosses the "
        "grey line cannot tell the two apart."
    )

    sizes = concat_task_tables(results, "sizes")
    metrics = sizes.merge(_get_strict_rows(results, "metrics"), on=["title", "model"])
    table = format_metrics_table(metrics, ["title", "selector"], ["accuracy", "macro_f1", "auc"])
    table.insert(0, "Features", sizes.set_index(["title", "selector"])["kept"].round().astype(int))
    show_table(table.rename_axis(["Dataset", "Selector"]), "One classifier after each selector, under strict.")

    gains = concat_task_tables(results, "gains")
    show_markdown(
        f"Of these {len(gains)} comparisons, {escape_markdown(title)} is significantly better in "
        f"**{(gains['ci_low'] > 0).sum()}** and significantly worse in **{(gains['ci_high'] < 0).sum()}**. With "
        "multiple comparisons, about one interval in twenty excludes zero even between equal methods."
    )


def show_leakage_gaps(results: Sequence[TaskResult]) -> None:
    """Show each model's metrics after a nested search and after a search on all rows, with their difference."""
    gaps = concat_task_tables(results, "gaps")
    table = {
        "Dataset": gaps["title"],
        "Model": gaps["model"],
        "Metric": gaps["metric"].map(METRIC_TITLES),
        "Nested": gaps["nested"],
        "On all rows": gaps["all_rows"],
        "Gap": format_estimates(gaps),
    }
    show_table(
        pd.DataFrame(table), "The same folds, test images and classifiers. Only the rows that the search saw differ."
    )


def show_mask_stability(results: Sequence[TaskResult], selector: str) -> None:
    """Show the mean Jaccard index between the masks that `selector` finds in different runs, and its chance level."""
    differences = {"all_rows": "the seed", "strict": "the seed and the training fold"}
    stability = concat_task_tables(results, "stability")
    stability = stability[(stability["selector"] == selector) & stability["protocol"].isin(differences)]
    table = {
        "Dataset": stability["title"],
        "Runs differ in": stability["protocol"].map(differences),
        "Jaccard index": stability["overlap"],
        "By chance": stability["chance"],
    }
    show_table(
        pd.DataFrame(table),
        "Of the features that either of two masks selects, the fraction that both select, averaged over all pairs of "
        "runs.",
    )
