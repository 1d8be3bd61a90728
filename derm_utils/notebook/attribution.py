"""Report sections that attribute predictions: Grad-CAM to pixels, and Shapley values to an ensemble's members."""

from collections.abc import Callable, Mapping

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

from derm_utils import plots
from derm_utils.models.grad_cam import select_median_cases
from derm_utils.notebook.display import show_figure
from derm_utils.notebook.widgets import show_figure_selector
from derm_utils.records.record import Evaluation

_COLOR_NOTE = "Yellow is the most evidence."


def show_member_grad_cam(
    compute_heatmap: Callable[[str, int, bool], np.ndarray],
    images: np.ndarray,
    evaluation: Evaluation,
    model: str,
    members: Mapping[str, str],
) -> None:
    """Show a selector of the maps of `members` (model name to title) for the median case of each outcome of `model`.

    `images` [n, size, size, 3] are the cases of `evaluation`. `compute_heatmap(title, case, is_positive)` gives a
    member's evidence for a prediction.
    """
    prediction = evaluation.models[model]
    cases = select_median_cases(evaluation.label, prediction.predicted, prediction.score)
    scores = evaluation.get_scores(members)
    heatmaps = {
        (outcome, title): compute_heatmap(title, case, bool(prediction.predicted[case]))
        for outcome, case in cases.items()
        for title in scores
    }

    def plot_case(outcome: str, title: str) -> str:
        case = cases[outcome]
        true_class = evaluation.classes[evaluation.label[case]]
        predicted_class = evaluation.classes[prediction.predicted[case]]
        titles = [f"Labelled {true_class}", f"Evidence for {predicted_class}\n{title} gives {scores[title][case]:.2f}"]
        plots.image_grid([images[case]] * 2, titles, heat=[None, heatmaps[outcome, title]]).set_size_inches(4.6, 2.7)
        return f"An image labelled {true_class}, beside the map of {title}'s evidence for {predicted_class}."

    show_figure_selector(
        f"For each outcome, the test image with the median score. {_COLOR_NOTE}",
        plot_case,
        {"Outcome": {outcome: outcome for outcome in cases}, "Network": {title: title for title in scores}},
    )


def show_shapley_values(shapley_values: pd.DataFrame, scores: Mapping[str, np.ndarray]) -> None:
    """Show each member's column of `shapley_values` [n, members] against its `scores` [n]."""
    _, axes = plt.subplots(1, len(scores), figsize=(3 * len(scores), 3), sharey=True, squeeze=False)
    for (name, score), ax in zip(scores.items(), axes.flat, strict=True):
        ax.scatter(score, shapley_values[name], s=6, alpha=0.4)
        ax.set_title(f"{name}\nmean magnitude {shapley_values[name].abs().mean():.3f}", parse_math=False)
        ax.set_xlabel("The network's probability")
    axes[0, 0].set_ylabel("Shapley value")
    show_figure("Each network's Shapley value against its own probability, with a dot for each test image.")
