"""Report sections on image generators: equivariance, training progress, memorization and image quality."""

from collections.abc import Callable, Mapping

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
lazy from torch import Tensor

from derm_utils import plots
from derm_utils.core.formatting import format_estimate, format_number
from derm_utils.models.generator_selection import MAX_COPY_FRACTION, rank_generators
from derm_utils.notebook.display import show_figure, show_markdown, show_table
from derm_utils.notebook.notices import show_missing_result
from derm_utils.notebook.sources import NO_DATA, TOY
from derm_utils.notebook.titles import get_title
from derm_utils.notebook.widgets import show_figure_selector
from derm_utils.records.conditions import ValidityCheck
from derm_utils.records.image_tables import decode_images
from derm_utils.records.record import Record

_HELD_OUT_TITLE = {"held_out": "Held-out images"}
_MAX_SELECTOR_EPOCHS = 12
_GRID_COLUMNS = 8


def show_equivariance(
    pairs: Mapping[str, tuple[Tensor, Tensor]], compute_decibels: Callable[[Tensor, Tensor], float]
) -> None:
    """Plot the first image of each of `pairs`, and label its row with `compute_decibels(*pair)`.

    `pairs` maps a generator's title to images [n, 3, h, w] from a shifted input, and the images shifted afterwards.
    """
    _, axes = plt.subplots(len(pairs), 3, figsize=(6.6, 2.27 * len(pairs)), squeeze=False)
    for (title, pair), row_axes in zip(pairs.items(), axes, strict=True):
        actual, expected = (images[0, 0].numpy() for images in pair)
        limit = 2.5 * expected.std()
        panels = [actual - expected.mean(), expected - expected.mean(), actual - expected]
        for panel, ax in zip(panels, row_axes, strict=True):
            ax.imshow(panel, cmap="RdBu_r", vmin=-limit, vmax=limit)
            ax.set(xticks=[], yticks=[])
        row_axes[0].set_ylabel(f"{title}: {compute_decibels(*pair):.0f} dB")
    for title, ax in zip(["Input shifted", "Image shifted", "Difference"], axes[0], strict=True):
        ax.set_title(title)
    show_figure(
        "Each generator's image with the input shifted, with the image shifted, and their difference. A blank "
        "difference is perfect equivariance.",
        source=TOY,
    )


def show_training_samples(
    histories: Mapping[str, pd.DataFrame], training_images: np.ndarray, titles: Mapping[str, str]
) -> None:
    """Show a slider over training epochs, with each generator's samples above some of `training_images`.

    `histories` maps each name in `titles` to a row per epoch, with the columns shown (training samples seen) and
    samples (a list of one uint8 tensor [n, size, size, 3]).
    """

    def plot_epoch(epoch: int) -> str:
        strips = {titles[name]: history["samples"][epoch][0].numpy() for name, history in histories.items()}
        strips["Training images"] = training_images
        _, axes = plt.subplots(len(strips), figsize=(6.4, 0.95 * len(strips)), layout="compressed")
        for (title, images), ax in zip(strips.items(), axes, strict=True):
            ax.imshow(np.hstack(list(images[:6])))
            ax.set(xticks=[], yticks=[])
            ax.set_ylabel(title.replace(" ", "\n"), rotation=0, ha="right", va="center")
        return f"Images from each generator after epoch {epoch + 1}, above training images."

    samples_seen = next(iter(histories.values()))["shown"]
    epochs = np.unique(np.linspace(0, len(samples_seen) - 1, _MAX_SELECTOR_EPOCHS).astype(int))
    show_figure_selector(
        "The generators as they train. A column keeps its latent vector, so you can follow one image as it forms.",
        plot_epoch,
        {"Training samples seen": {f"{samples_seen[epoch]:,}": epoch for epoch in epochs}},
        len(epochs) - 1,
    )


def _rank_in_each_training_set(fid_history: pd.DataFrame) -> pd.DataFrame:
    groups = fid_history.groupby("training_set", sort=False)
    return pd.concat(rank_generators(history) for _, history in groups).reset_index()


def _format_range(values: pd.Series) -> str:
    return " to ".join(dict.fromkeys(format_number(value, digits=0) for value in (values.min(), values.max())))


def check_selected_generators(fid_history: pd.DataFrame, titles: Mapping[str, str]) -> ValidityCheck:
    """Check that each training set has a valid generator to select. `titles` maps generator names to titles.

    `fid_history` concatenates tables of `compute_fid_history`, which the column training_set tells apart.
    """
    selected = _rank_in_each_training_set(fid_history).drop_duplicates("training_set")
    counts = ", ".join(f"{titles[name]} in {count}" for name, count in selected["generator"].value_counts().items())
    return ValidityCheck(
        "in each training set, the selected generator has the lowest FID of those that closed half of the gap to the "
        f"training images' FID, and that copy one in at most {MAX_COPY_FRACTION:.0%} of their samples",
        passed=bool(selected["is_valid"].all()),
        detail=f"{counts} of {len(selected)}; FID {_format_range(selected['fid'])}, from "
        f"{_format_range(selected['initial_fid'])} untrained; training images score {_format_range(selected['floor'])}",
    )


def build_selection_table(fid_history: pd.DataFrame, titles: Mapping[str, str]) -> pd.DataFrame:
    """The final FID of the generators in `titles`, and the selected one, for each training set in `fid_history`."""
    ranking = _rank_in_each_training_set(fid_history)
    ranking["text"] = ranking["fid"].map(format_number, digits=0) + np.where(ranking["is_valid"], "", " (not valid)")
    selected = ranking.drop_duplicates("training_set").set_index("training_set")
    table = ranking.pivot(index="training_set", columns="generator", values="text").loc[selected.index, list(titles)]
    table["Floor"] = selected["floor"].map(format_number, digits=0)
    table["Selected"] = selected["generator"].map(titles)
    return table.rename(columns=titles).rename_axis(index="Training set", columns=None)


def _show_fid_curves(fid_history: pd.DataFrame, titles: Mapping[str, str]) -> None:
    history = fid_history[fid_history["training_set"] == fid_history["training_set"].iloc[0]]
    curves = history.assign(generator=history["generator"].map(titles))
    floor = curves.drop_duplicates("epoch").assign(generator="Floor", fid=history["floor"].iloc[0])
    ax = plots.lines(pd.concat([curves, floor]), "samples_seen", "fid", hue="generator")
    ax.set(xlabel="Training samples seen", ylabel="FID", ylim=(0, None))
    show_figure("FID against training samples seen, for the generators of the first training set.")


def _show_stored_samples(samples: Mapping[str, np.ndarray], titles: Mapping[str, str], dataset: str) -> None:
    _, axes = plt.subplots(len(samples), figsize=(6.4, 1.9 * len(samples)), layout="compressed", squeeze=False)
    for (name, images), ax in zip(samples.items(), axes.flat, strict=True):
        padded = np.pad(images, [(0, -len(images) % _GRID_COLUMNS), (0, 0), (0, 0), (0, 0)], constant_values=255)
        ax.imshow(np.vstack([np.hstack(list(row)) for row in padded.reshape(-1, _GRID_COLUMNS, *images.shape[1:])]))
        ax.set_title(titles[name])
        ax.set_axis_off()
    show_figure(
        f"GAN-generated images, not photographs, after training on {get_title(dataset)}. These are each generator's "
        "first samples that are no closer to a training image than held-out images get, stored with lossy compression.",
        source=NO_DATA,
    )


def show_generator_selection(record: Record, titles: Mapping[str, str]) -> None:
    """Show the tables gan_samples and fid_history of `record`. `titles` maps generator names to titles."""
    if "fid_history" not in record.tables:
        show_missing_result(record)
        return
    if len(record.tables["gan_samples"]):
        _show_stored_samples(decode_images(record.tables["gan_samples"]), titles, record.dataset)
    _show_fid_curves(record.tables["fid_history"], titles)
    show_table(
        build_selection_table(record.tables["fid_history"], titles),
        "The final FID of each generator against three quarters of its training images. The floor is the FID of the "
        "other quarter, and each generator's sample has as many images.",
    )


def show_nearest_neighbors(pairs: Mapping[str, tuple[np.ndarray, np.ndarray]], titles: Mapping[str, str]) -> None:
    """Plot `pairs`, the `nearest_pairs` of a `GeneratorEvaluation`. `titles` maps generator names to titles."""
    source_titles = [{**titles, **_HELD_OUT_TITLE}[source] for source in pairs]
    images, neighbors = zip(*pairs.values(), strict=True)
    plots.image_grid(
        images + neighbors, source_titles + ["its nearest\ntraining image"] * len(pairs), columns=len(pairs)
    )
    show_figure("The image from each source that is closest to any training image, above that training image.")


def build_quality_table(metrics: pd.DataFrame, titles: Mapping[str, str]) -> pd.DataFrame:
    """Format the `metrics` of a `GeneratorEvaluation`, which also has the column equivariance, a row per source."""
    metrics = metrics.set_index("source").rename(index={**titles, **_HELD_OUT_TITLE})
    detection = metrics[["auc", "low", "high"]].to_numpy(float)
    columns = {
        "FID": metrics["fid"].map(format_number, digits=0),
        "KID": metrics["kid"].map(format_number),
        "IS": metrics["inception_score"].map(format_number, digits=2),
        "Detection AUC": ["" if np.isnan(auc) else format_estimate(auc, low, high) for auc, low, high in detection],
        "Distance to nearest": metrics["nearest"].map(format_number, digits=1),
        "Copies": metrics["copies"],
        "Equivariance, dB": metrics["equivariance"].map(format_number, na_action="ignore", digits=0).fillna(""),
    }
    return pd.DataFrame(columns).rename_axis("Images")


def _show_power_spectra(spectra: pd.DataFrame, titles: Mapping[str, str]) -> None:
    powers = np.array(spectra["power"].tolist())
    low, high = np.percentile(powers, [0, 99])
    figure, axes = plt.subplots(1, len(powers), figsize=(9, 2.5), sharey=True)
    for source, power, ax in zip(spectra["source"], powers, axes, strict=True):
        image = ax.imshow(power, vmin=low, vmax=high, extent=(-0.5, 0.5, -0.5, 0.5))
        ax.set(title=titles[source], xlabel="Cycles per pixel", xticks=[-0.5, 0, 0.5], yticks=[-0.5, 0, 0.5])
        ax.grid(False)
    figure.colorbar(image, ax=axes, label="Mean power, dB", shrink=0.8)
    show_figure("The mean power spectrum of each GAN's images and of held-out ones. Low frequencies are in the middle.")


def _show_gan_losses(history: pd.DataFrame, titles: Mapping[str, str]) -> None:
    history = history.assign(gan=history["gan"].map(titles))
    figure, axes = plt.subplots(1, 2, figsize=(9, 3))
    for network, ax in zip(["discriminator", "generator"], axes, strict=True):
        plots.lines(history, "shown", network, hue="gan", ax=ax)
        ax.set(xlabel="Training samples seen", ylabel=f"{network.capitalize()} loss")
    plots.share_legend(figure)
    show_figure("The discriminator's and the generator's loss in each GAN during training.")


def show_image_quality(record: Record, titles: Mapping[str, str]) -> None:
    """Show the quality metrics, power spectra and losses of the GANs in `titles` (name to title).

    `record` has the parameters gan_size, extractor and extractor_size, and the tables quality (see
    `build_quality_table`), spectra, and gan_history with the columns gan, shown, discriminator and generator.
    """
    tables = record.tables
    parameters = record.provenance["parameters"]
    extractor = parameters["extractor"].partition(".")[0].replace("_", "-")
    metrics = tables["quality"]
    show_table(
        build_quality_table(metrics, titles),
        f"{metrics['images'].iloc[0]} images of {parameters['gan_size']} pixels from each source, against the GANs' "
        f"{metrics['reference'].iloc[0]:,} training images, through {extractor} at "
        f"{parameters['extractor_size']} pixels. Each GAN was trained on "
        f"{tables['gan_history']['shown'].max():,} samples, with repeats. The last row is the best that a generator "
        "could do without copying. The distance is a median; one below the last row's would suggest memorisation.",
    )
    generated = metrics.set_index("source").loc[list(titles)]
    show_markdown(
        f"By KID our best generator is **{titles[generated['kid'].idxmin()]}**. A short run ranks how fast "
        "generators learn, not how good they can become. The *detection AUC* says how "
        "well logistic regression tells generated images from held-out ones, and 0.5 would mean not at all. The lowest "
        f"here is {format_number(generated['auc'].min())}."
    )
    _show_power_spectra(tables["spectra"], {**titles, **_HELD_OUT_TITLE})
    _show_gan_losses(tables["gan_history"], titles)
