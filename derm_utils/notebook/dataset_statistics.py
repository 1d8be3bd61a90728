"""Report sections that describe datasets: their sources, sizes, classes, duplicates and overlap."""

import textwrap
from collections.abc import Sequence

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

from derm_utils.data.catalog import CATALOG, DIAGNOSIS_TITLES, SAMPLE_DATASET, SYNTHETIC_NAME
from derm_utils.data.dataset import Dataset
from derm_utils.data.drawn import CLASS_FRACTIONS, draw_view
from derm_utils.data.groups import find_cached_duplicates
from derm_utils.data.images import decode_image
from derm_utils.data.samples import SAMPLE_CREDIT, SampleImages
from derm_utils.notebook.display import DISPLAY_SIZE, escape_markdown, show_figure, show_markdown, show_table
from derm_utils.notebook.notices import show_missing_samples
from derm_utils.notebook.titles import get_title
from derm_utils.plots.charts import image_grid


def show_dataset_catalog() -> None:
    """Show the name, title, image count, citation and licence of each published dataset."""
    lines = ["| Dataset | Name in commands | Images | Credit | Licence |", "|---|---|--:|---|---|"]
    for name, entry in CATALOG.items():
        image_count = f"{entry.images:,}" if entry.images else ""
        lines.append(f"| {entry.title} | `{name}` | {image_count} | {entry.citation} | {entry.licence} |")
    show_markdown("\n".join(lines))


def show_sample_gallery(samples: SampleImages, column_count: int = 5) -> None:
    """Show a row of `column_count` of the real `samples` for each diagnosis, evenly spaced by id."""
    test_cases = samples.cases[samples.cases["split"] == "test"]  # the training images duplicate some of these
    rows = [
        cases.index[np.linspace(0, len(cases) - 1, column_count, dtype=int)]
        for _, cases in test_cases.groupby("diagnosis")
    ]
    cases = samples.cases.loc[np.concatenate(rows)]
    image_grid(samples.pixels[cases.index], (cases["diagnosis"] + "\n" + cases["image"]).tolist(), columns=column_count)
    show_figure(
        f"Dermoscopic photographs, each with its diagnosis and id. They are resized to a square. {SAMPLE_CREDIT}",
        source=SAMPLE_DATASET,
    )


def show_synthetic_gallery() -> None:
    """Show a synthetic lesion for each diagnosis that the synthetic dataset imitates."""
    titles = [textwrap.fill(f"imitates {DIAGNOSIS_TITLES[code].partition(' or ')[0]}", 22) for code in CLASS_FRACTIONS]
    image_grid([draw_view(code, seed=0, hairs=0).image for code in CLASS_FRACTIONS], titles, columns=4)
    show_figure("A lesion that imitates each diagnosis. None is a photograph.", source=SYNTHETIC_NAME)


def _plot_pairs(images: np.ndarray, cases: pd.DataFrame) -> None:
    """Plot `images` [2k, h, w, 3] of `cases` in two rows, so that image i is above image k + i."""
    titles = [f"{case.image}\n{case.split}".strip() for case in cases.itertuples()]
    image_grid(images, titles, columns=len(images) // 2)


def show_duplicate_examples(data: Dataset, samples: SampleImages | None, pair_count: int = 4) -> None:
    """Show up to `pair_count` matches of the duplicate search: among the real `samples`, or else in `data`."""
    caption = "Pairs that the duplicate search matches, one to a column, with their ids and any official split."
    if samples is not None and len(pairs := find_cached_duplicates(samples.thumbnails)[:pair_count]):
        _plot_pairs(samples.pixels[pairs.T.ravel()], samples.cases.iloc[pairs.T.ravel()])
        show_figure(f"{caption} {SAMPLE_CREDIT}", source=SAMPLE_DATASET)
    elif len(pairs := find_cached_duplicates(data.thumbnails)[:pair_count]):
        cases = data.cases.iloc[pairs.T.ravel()]
        _plot_pairs(np.stack([decode_image(path, DISPLAY_SIZE) for path in cases["path"]]), cases)
        show_figure(caption, source=data)
    else:
        show_markdown("The duplicate search finds no match in this dataset.")
    if samples is None and data.is_synthetic:
        show_missing_samples()


def show_dataset_summary(summary: pd.DataFrame, caption: str) -> None:
    """Show each dataset's size, prevalence and groups, and the leakage across its official split.

    `summary` has a row per dataset, with the columns name, images, positive (the class name), positives, groups,
    largest_group, test_images and test_with_relative (test images whose group is also in the training set).
    """
    columns = {
        "Dataset": summary["name"],
        "Images used": summary["images"].map("{:,}".format),
        "Positive class": summary["positive"],
        "Prevalence": (summary["positives"] / summary["images"]).map("{:.1%}".format),
        "Groups": summary["groups"].map("{:,}".format),
        "Largest group": summary["largest_group"],
        "Test images whose group is in training": [
            f"{leaked_count} of {test_count:,}" if test_count else "no official split"
            for leaked_count, test_count in zip(summary["test_with_relative"], summary["test_images"], strict=True)
        ],
    }
    show_table(pd.DataFrame(columns), caption, source=summary["name"].tolist())


def show_class_distribution(counts: pd.DataFrame, dataset: str) -> None:
    """Plot the images, and the images per lesion, of each diagnosis in `dataset`.

    `counts` has the columns diagnosis, images and lesions.
    """
    counts = counts.set_index("diagnosis").rename(index=lambda code: DIAGNOSIS_TITLES.get(code.lower(), code))
    images_per_lesion = counts["images"] / counts["lesions"]
    majority_fraction = counts["images"].max() / counts["images"].sum()
    show_markdown(
        f"In {escape_markdown(get_title(dataset))}, always predicting “{escape_markdown(counts['images'].idxmax())}” "
        f"is correct for {majority_fraction:.1%} of the images. The diagnosis with the most images per lesion is "
        f"“{escape_markdown(images_per_lesion.idxmax())}”, so a split by image leaks most there."
    )

    positions = np.arange(len(counts))
    panels = [("Images", counts["images"], "{:,.0f}"), ("Images per lesion", images_per_lesion, "{:.2f}")]
    _, axes = plt.subplots(1, 2, figsize=(7.5, 1 + 0.36 * len(counts)), sharey=True)
    for (title, values, number_format), ax in zip(panels, axes, strict=True):
        ax.bar_label(ax.barh(positions, values), fmt=number_format, padding=3)
        ax.set(xlabel=title, ylim=(len(counts) - 0.5, -0.5), xmargin=0.2)
    axes[0].set_yticks(positions, [textwrap.fill(name, 26) for name in counts.index], parse_math=False)
    diagnosis = "imitated diagnosis" if dataset == SYNTHETIC_NAME else "diagnosis"
    show_figure(f"Bar charts of the images of each {diagnosis}, and of the images per lesion.", source=dataset)


def show_duplicate_search_accuracy(planted: pd.DataFrame, counts: pd.Series, dataset: str) -> None:
    """Show the recall and false matches of the duplicate search on `dataset`.

    `planted` has a row per transformation, with the columns kind, copies, found and misjoined. `counts` has the keys
    pairs, published_pairs, published_found, repeat_views, repeat_views_found, other_lesion and contradicted.
    """
    headings = {"kind": "Copy", "copies": "Planted", "found": "Detected", "misjoined": "Matched to an unrelated image"}
    show_table(planted.rename(columns=headings), "Planted copies that the duplicate search detects.", source=dataset)

    lines = [f"The search makes {counts['pairs']:,} matches in {escape_markdown(get_title(dataset))} itself.", ""]
    if counts["published_pairs"]:
        lines.append(
            f"- **Published duplicates:** it detects {counts['published_found']} of the "
            f"{counts['published_pairs']} pairs."
        )
    if counts["repeat_views"]:
        lines += [
            f"- **Repeat images of a lesion:** it links {counts['repeat_views_found']:,} of "
            f"{counts['repeat_views']:,} to another image of their lesion. So it helps where there are no lesion ids, "
            "but does not replace them.",
            f"- **False matches:** {counts['other_lesion']} matches join different lesion ids, and in "
            f"{counts['contradicted']} of them the diagnosis, sex or age differs too. Those are false matches or "
            "errors in the metadata. The rest may be repeats that the ids miss. A false match costs little: it keeps "
            "two unrelated images on one side of a split.",
        ]
    show_markdown("\n".join(lines))


def show_dataset_overlap(overlap: pd.DataFrame, datasets: Sequence[str]) -> None:
    """Show a matrix of the images that each two of `datasets` have in common.

    `overlap` has a row per ordered pair, with the columns name, other, images and positives.
    """
    texts = [f"{row.images:,} ({row.positives:,})" if row.images else "0" for row in overlap.itertuples()]
    matrix = overlap.assign(text=texts).pivot(index="name", columns="other", values="text")
    show_table(
        matrix.loc[list(datasets), list(datasets)].fillna("").rename_axis(index="Images of", columns=None),
        "Images of the row's dataset that match an image of the column's, with the number that the row's dataset "
        "labels positive in brackets. A match is a duplicate or another image of the lesion. The search misses some, "
        "so these are lower bounds.",
        source=list(datasets),
    )
