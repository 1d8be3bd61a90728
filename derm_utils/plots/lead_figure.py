"""The book's opening figure: each paper's leading claim beside the recorded runs."""

from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd
from matplotlib.figure import Figure

from derm_utils.claims.headlines import get_lead_claims
from derm_utils.core.cells import read_chapter_title
from derm_utils.core.files import write_atomically
from derm_utils.core.formatting import METRIC_TITLES
from derm_utils.core.paths import get_book_directory
from derm_utils.data.catalog import DATASET_TITLES
from derm_utils.plots import charts


def plot_lead_figure(leads: pd.DataFrame) -> Figure:
    """A forest plot of `leads`, the table of `get_lead_claims`."""
    datasets = leads["dataset"].replace(DATASET_TITLES)
    titles = leads["paper"].map(read_chapter_title) + "\n" + leads["metric"].map(METRIC_TITLES) + " on " + datasets
    figure, ax = plt.subplots(figsize=(7.5, 1.2 + 0.28 * len(leads)), layout="constrained")
    table = leads.assign(title=titles)
    charts.intervals(table.drop(columns="published"), y="title", hue="protocol", ax=ax)
    first_rows = table.drop_duplicates("title")
    published = ax.plot(first_rows["published"], range(len(first_rows)), "x", color="black", mew=2, markersize=8)[0]
    legend = ax.get_legend()
    assert legend is not None
    ax.legend(
        [published, *filter(None, legend.legend_handles)],
        ["published", "ours, paper protocol", "ours, strict protocol"],
    )
    charts.share_legend(figure)
    ax.set(xlim=(None, 1.005), xlabel="Score, with 95% interval")
    return figure


def get_lead_figure_path() -> Path:
    """The SVG file that the README and the front page show."""
    return get_book_directory() / "book" / "figures" / "findings.svg"


def save_lead_figure() -> None:
    """Redraw the figure from the recorded runs. The file's description holds the plotted values."""
    leads = get_lead_claims()
    if leads.empty:
        return
    charts.use_style()
    figure = plot_lead_figure(leads)
    metadata = {"Description": leads.round(3).to_csv(index=False, lineterminator=";"), "Date": None, "Creator": None}
    with write_atomically(get_lead_figure_path()) as temporary, plt.rc_context({"svg.hashsalt": "derm"}):
        figure.savefig(temporary, metadata=metadata)
    plt.close(figure)
