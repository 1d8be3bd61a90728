"""Report sections for a GAN that generates feature vectors."""

from collections.abc import Mapping, Sequence

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from sklearn.decomposition import PCA

from derm_utils import plots
from derm_utils.notebook.display import escape_markdown, show_figure, show_markdown, show_table
from derm_utils.notebook.fold_comparison import format_mean_and_sd
from derm_utils.notebook.titles import get_title
from derm_utils.records.record import Record
from derm_utils.stats.sample_distances import compute_sample_distances

_HISTORY_TITLES = {
    "discriminator": "Discriminator loss",
    "generator": "Generator loss",
    "validation_loss": "Validation loss",
    "validation_auc": "Validation AUC",
}


def plot_mode_coverage(
    real: np.ndarray, centers: np.ndarray, radius: float, panels: Mapping[str, Mapping[str, np.ndarray]]
) -> str:
    """Plot generated points over `real` [n, 2], and return the panels' titles as one string.

    `panels` maps each title to at most two labelled samples [m, 2]. A title counts, for each sample, the `centers`
    [clusters, 2] that have at least 2% of its points within `radius`.
    """
    limits = 1.6 * np.abs(centers).max() * np.array([-1, 1])
    figure, axes = plt.subplots(1, len(panels), figsize=(6.6, 4.2), sharey=True, squeeze=False, layout="compressed")
    for (title, samples), ax in zip(panels.items(), axes.flat, strict=True):
        ax.plot(*real.T, ".", color="0.8", markersize=3, label="real")
        mode_counts = []
        for (label, points), marker in zip(samples.items(), ".+", strict=False):
            ax.plot(*points.T, marker, markersize=3, alpha=0.6, label=label)
            is_within_radius = np.linalg.norm(points[:, None] - centers, axis=2) < radius
            mode_counts.append(str((is_within_radius.mean(0) >= 0.02).sum()))
        ax.set(title=f"{title}:\n{' and '.join(mode_counts)} clusters", xlim=limits, ylim=limits, aspect="equal")
        ax.legend(markerscale=3)
    plots.share_legend(figure)
    return ". ".join(ax.get_title().replace("\n", " ") for ax in axes.flat)


def _project_samples(samples: Mapping[str, np.ndarray]) -> pd.DataFrame:
    """Up to 400 vectors of each of `samples` [n, features], on two principal components of `samples["real"]`.

    The columns are x, y and model, which holds the sample's name.
    """
    pca = PCA(2, random_state=0).fit(samples["real"])
    tables = [
        pd.DataFrame(pca.transform(vectors[:400]).round(2), columns=["x", "y"], dtype=float).assign(model=name)
        for name, vectors in samples.items()
    ]
    return pd.concat(tables).round(2)


def summarize_generator_runs(
    folds: Sequence[Mapping[str, Mapping[str, np.ndarray]]], unsupervised: str
) -> dict[str, pd.DataFrame]:
    """The tables `generators` (distances), `long_runs` (validation AUCs) and `scatter` (the first fold's projections).

    `folds[fold][model]` holds the vectors `real`, `fake` and `training` [n, features], and `auc` [epochs]. The real and
    training vectors are the first model's. `unsupervised` names a model without labels, whose AUCs are left out.
    """
    distances = []
    curves = []
    tables = {}
    for fold, runs in enumerate(folds):
        first_run = next(iter(runs.values()))
        samples = {model: run["fake"] for model, run in runs.items()} | {"training": first_run["training"]}
        for model, vectors in samples.items():
            distances.append({"model": model, "fold": fold} | compute_sample_distances(first_run["real"], vectors))
        for model, run in runs.items():
            if model != unsupervised:
                curves.append(pd.DataFrame({"auc": run["auc"], "model": model, "epoch": range(1, len(run["auc"]) + 1)}))
        if fold == 0:
            tables["scatter"] = _project_samples({"real": first_run["real"]} | samples)
    return tables | {"generators": pd.DataFrame(distances), "long_runs": pd.concat(curves)}


def show_feature_projections(record: Record, titles: Mapping[str, str]) -> None:
    """Plot each model in `titles` (name to title) over the test images' vectors, from `scatter` in `record`."""
    projections = record.tables["scatter"]
    by_model = dict(list(projections.groupby("model")))
    limits = 1.3 * projections[["x", "y"]].quantile([0.005, 0.995])  # excludes a few outliers
    bins = np.histogram_bin_edges(limits["x"], 40)
    figure, axes = plt.subplots(
        2, len(titles), figsize=(4 * len(titles), 5.4), sharex=True, sharey="row", squeeze=False, height_ratios=[3, 1]
    )
    for (model, title), (scatter_ax, histogram_ax) in zip(titles.items(), axes.T, strict=True):
        for points, label, marker in [(by_model["real"], "test images", "."), (by_model[model], "generated", "+")]:
            scatter_ax.plot(points["x"], points["y"], marker, markersize=4, alpha=0.6, label=label)
            histogram_ax.hist(points["x"], bins, alpha=0.6)
        scatter_ax.set(title=title, xlim=limits["x"], ylim=limits["y"])
        scatter_ax.legend()
        histogram_ax.set_xlabel("First principal component")
    axes[0, 0].set_ylabel("Second principal component")
    axes[1, 0].set_ylabel("Vectors")
    plots.share_legend(figure)
    show_figure(
        "Test images' and generated feature vectors on the first two principal components. A good generator's "
        "vectors would cover those of the images.",
        source=record,
    )


def show_sample_distances(record: Record, titles: Mapping[str, str], caption: str) -> None:
    """Show the mean ± SD over folds of the `generators` table of `record`, under `caption`, with the row `titles`."""
    table = record.tables["generators"].drop(columns="fold").groupby("model", sort=False).agg(format_mean_and_sd)
    show_table(table.rename(index=titles).rename_axis("Vectors from"), caption, source=record)


def count_better_measures(distances: pd.DataFrame, model: str, control: str) -> int:
    """How many measures of `distances` (columns model, fold and measures) favour `model` over `control`."""
    means = distances.drop(columns="fold").groupby("model").mean()
    signs = np.where(means.columns == "Mode score", 1, -1)
    return int((signs * (means.loc[model] - means.loc[control]) > 0).sum())


def show_generator_gain(record: Record, model: str, control: str, component: str) -> None:
    """State whether the generator of `model` in `record` is better than that of `control`, which lacks `component`."""
    distances = record.tables["generators"]
    divergences = distances.groupby("model")["KL divergence"].mean()
    show_markdown(
        f"On {escape_markdown(get_title(record.dataset))}, {component} brings the generator nearer to the images' "
        f"features by {count_better_measures(distances, model, control)} of {distances.shape[1] - 2} measures. Its KL "
        f"divergence is {divergences[model]:.0f} with {component} and {divergences[control]:.0f} without."
    )


def show_adversarial_history(history: pd.DataFrame) -> None:
    """Plot the losses and the validation AUC in `history` by epoch and protocol, as means over any folds."""
    titles = {name: title for name, title in _HISTORY_TITLES.items() if name in history}
    means = history.groupby(["protocol", "epoch"], as_index=False).mean()
    figure, axes = plt.subplots(1, len(titles), figsize=(9, 2.8))
    for (column, title), ax in zip(titles.items(), axes, strict=True):
        plots.lines(means, "epoch", column, hue="protocol", ax=ax).set(title=title, xlabel="Epoch")
    plots.share_legend(figure)
    show_figure(
        "The losses and the validation AUC by epoch. Each network raises the other's loss, so only validation says "
        "whether training helps."
    )


def show_extended_training(record: Record, titles: Mapping[str, str], usual_epoch_count: int) -> None:
    """Plot the mean AUC by epoch in `long_runs` of `record`, named by `titles`, with a line at `usual_epoch_count`."""
    means = record.tables["long_runs"].groupby(["model", "epoch"], sort=False).mean().reset_index()
    ax = plots.lines(means.assign(model=means["model"].map(titles)), "epoch", "auc", hue="model")
    ax.axvline(usual_epoch_count, **plots.REFERENCE_LINE_STYLE)
    ax.set(xlabel="Epoch. The other experiments stop at the grey line", ylabel="Validation AUC, mean over folds")
    show_figure("Validation AUC by epoch in the longer runs.", source=record)
