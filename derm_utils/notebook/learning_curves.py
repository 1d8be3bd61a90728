"""Report sections that plot training and validation metrics by epoch."""

import matplotlib.pyplot as plt
import pandas as pd

from derm_utils import plots
from derm_utils.notebook.display import escape_markdown, show_figure, show_markdown


def show_network_learning_curves(history: pd.DataFrame, introduction: str) -> None:
    """Show the Markdown `introduction`, then the loss and AUC by epoch of each network.

    `history` has the columns of `TrainingResult.history`, plus network and best_epoch.
    """
    best_epochs = history.groupby("network", sort=False)["best_epoch"].first()
    epoch_list = ", ".join(f"{epoch} for {escape_markdown(network)}" for network, epoch in best_epochs.items())
    show_markdown(f"{introduction} Early stopping selects the weights of epoch {epoch_list}.")
    _, axes = plt.subplots(1, 2, figsize=(9, 3.5))
    for metric, ax in zip(["loss", "auc"], axes, strict=True):
        plots.learning_curves(history, metric, hue="network", ax=ax)
    show_figure(
        "Loss and AUC of each network by epoch. A widening gap between a dashed line and its solid one is overfitting."
    )
