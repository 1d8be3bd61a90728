"""Report sections on Grad-CAM: maps over real lesions, and the fraction of their heat inside the lesion."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy import stats

from derm_utils.core.formatting import format_estimate
from derm_utils.data.catalog import SAMPLE_DATASET
from derm_utils.data.dataset import Dataset
from derm_utils.data.images import decode_image
from derm_utils.data.samples import SAMPLE_CREDIT, load_sample_images
from derm_utils.models.explanations import (
    Explainable,
    build_lesion_heat_table,
    build_sample_heatmap_table,
    explain_images,
    find_masked_cases,
    select_independent_cases,
)
from derm_utils.models.grad_cam import select_median_cases
from derm_utils.notebook.display import DISPLAY_SIZE, show_figure, show_markdown, show_table
from derm_utils.notebook.notices import show_missing_result, show_missing_samples
from derm_utils.notebook.titles import get_title
from derm_utils.plots.charts import image_grid
from derm_utils.records.record import Record

CASE_COUNT = 64
SYNTHETIC_CASE_COUNT = 12
_LAYOUT_NOTE = "The map is beneath its image, and yellow is the most evidence for the prediction."


def _select_displayed_cases(
    labels: np.ndarray, is_positive: np.ndarray, scores: np.ndarray, heatmaps: Sequence[np.ndarray]
) -> dict[str, int]:
    """The median case of each outcome among those whose map is not blank, or among all if every map is blank."""
    has_heat = np.array([heatmap.any() for heatmap in heatmaps])
    indices = np.flatnonzero(has_heat | ~has_heat.any())
    cases = select_median_cases(labels[indices], is_positive[indices], scores[indices])
    return {outcome: int(indices[case]) for outcome, case in cases.items()}


def _plot_overlays(images: np.ndarray, titles: Sequence[str], heatmaps: Sequence[np.ndarray]) -> None:
    map_titles = ["" if heatmap.any() else "no evidence" for heatmap in heatmaps]
    image_grid([*images, *images], [*titles, *map_titles], columns=len(images), heat=[*[None] * len(images), *heatmaps])


def explain_model(
    model: Explainable, data: Dataset, test_indices: np.ndarray, other_training_data: Sequence[Dataset] = ()
) -> dict[str, pd.DataFrame]:
    """Show Grad-CAM maps of `model` for held-out images, and return the tables that `show_explanations` reads.

    The model may have been fitted on any image of the binary `data` outside `test_indices`, and on
    `other_training_data`. The table lesion_heat measures maps against masks, and sample_heatmaps holds the maps of
    the real sample images that the model has not seen.
    """
    seen_indices = np.setdiff1d(np.arange(len(data)), test_indices)
    seen = np.concatenate([data.thumbnails[seen_indices], *(other.thumbnails for other in other_training_data)])
    masked_data, candidates = find_masked_cases(data, np.asarray(test_indices), seen)
    case_count = SYNTHETIC_CASE_COUNT if data.is_synthetic else CASE_COUNT
    indices = select_independent_cases(masked_data, candidates, case_count)
    paths = masked_data.cases["path"].to_numpy()[indices]
    explanations = explain_images(model, np.stack([decode_image(path, model.image_size) for path in paths]))

    heatmaps = explanations.heatmaps
    cases = _select_displayed_cases(
        masked_data.labels[indices], explanations.is_positive, explanations.scores, heatmaps
    )
    images = np.stack([decode_image(paths[case], DISPLAY_SIZE) for case in cases.values()])
    _plot_overlays(images, list(cases), [heatmaps[case] for case in cases.values()])
    show_figure(f"Grad-CAM maps for a typical held-out image of each outcome. {_LAYOUT_NOTE}", source=masked_data)

    tables = {"lesion_heat": build_lesion_heat_table(masked_data, indices, heatmaps)}
    if not data.is_synthetic:
        other_ids = [image for other in other_training_data for image in other.cases["image"]]
        seen_ids = [*data.cases["image"].iloc[seen_indices], *other_ids]
        tables["sample_heatmaps"] = build_sample_heatmap_table(model, seen_ids, seen)
    return {name: table for name, table in tables.items() if len(table)}


def _show_sample_heatmaps(record: Record) -> None:
    samples = load_sample_images(DISPLAY_SIZE)
    if samples is None:
        show_missing_samples()
        return
    table = samples.cases.reset_index(names="sample_index").merge(record.tables["sample_heatmaps"], on="image")
    heatmaps = [np.array(heatmap) for heatmap in table["heat"]]
    labels = (table["diagnosis"] == "melanoma").to_numpy()
    cases = _select_displayed_cases(labels, table["is_positive"].to_numpy(), table["score"].to_numpy(), heatmaps)
    rows = table.iloc[list(cases.values())].assign(outcome=list(cases))
    titles = rows["outcome"] + "\n" + rows["diagnosis"] + "\n" + rows["image"]
    _plot_overlays(samples.pixels[rows["sample_index"]], titles.tolist(), [heatmaps[case] for case in cases.values()])
    show_figure(
        f"Grad-CAM maps of the model that was trained on {get_title(record.dataset)}, over lesions that it has not "
        f"seen. Each has the median score of its outcome among {len(table)} sample images. {_LAYOUT_NOTE} "
        f"{SAMPLE_CREDIT}",
        source=SAMPLE_DATASET,
    )


def _format_mean(values: pd.Series) -> str:
    """The mean of `values` with its 95% t interval."""
    half_width = stats.t.ppf(0.975, values.count() - 1) * values.sem()
    return format_estimate(values.mean(), values.mean() - half_width, values.mean() + half_width)


def summarize_lesion_heat(lesion_heat: pd.DataFrame) -> pd.DataFrame:
    """The mean fraction of heat in the lesion, beside two chance levels, for a record's table `lesion_heat`."""
    measured = lesion_heat.dropna(subset="inside")
    controls = {"area": "Chance: a uniform map", "shuffled": "Chance: another image's map"}
    rows = [("The image's Grad-CAM map", _format_mean(measured["inside"]), "")]
    rows += [
        (title, _format_mean(measured[column]), _format_mean(measured["inside"] - measured[column]))
        for column, title in controls.items()
    ]
    return pd.DataFrame(rows, columns=["Map", "Heat inside the lesion", "Grad-CAM's excess"])


def show_explanations(record: Record) -> None:
    """Show the tables that `explain_model` added to `record`: maps over real lesions, and heat inside the masks."""
    if "sample_heatmaps" in record.tables:
        _show_sample_heatmaps(record)
    if "lesion_heat" in record.tables:
        lesion_heat = record.tables["lesion_heat"]
        map_count = lesion_heat["inside"].count()
        show_table(
            summarize_lesion_heat(lesion_heat),
            "The fraction of Grad-CAM's heat inside the lesion's mask, against chance. These are means over "
            f"{map_count} held-out lesions, with 95% intervals; {len(lesion_heat) - map_count} "
            "blank maps are left out. Lesions are usually central, so another image's map is the stricter control.",
            source=lesion_heat["dataset"].iloc[0],
        )
    elif "sample_heatmaps" in record.tables:
        show_markdown("*No held-out image of this run has a lesion mask. HAM10000 and PH2 have masks.*")
    else:
        show_missing_result(record)
