"""Report sections that check a paper's published values against each other, or against a run's ranges."""

from collections.abc import Iterable, Mapping, Sequence

import pandas as pd

from derm_utils.claims.audit.published import AuditResult
from derm_utils.core.formatting import format_number
from derm_utils.notebook.display import show_table
from derm_utils.notebook.sources import PUBLISHED
from derm_utils.notebook.task_results import TaskResult

_RATES = ["accuracy", "sensitivity", "specificity"]


def _pivot_rates(published: pd.DataFrame, index: list[str]) -> pd.DataFrame:
    rates = published[published["metric"].isin(_RATES)]
    return rates.pivot(index=index, columns="metric", values="value")[_RATES].rename_axis(columns=None)


def _format_range(values: pd.Series) -> str:
    return f"{values.min():.2f} to {values.max():.2f}" if len(values) else ""


def show_published_ranges(results: Sequence[TaskResult], published: pd.DataFrame, caption: str) -> None:
    """Show the ranges of accuracy and feature reduction over the `strict` repeats, beside the published ranges.

    The bounds are the claims in `published` whose metric starts with `accuracy_m` or `reduction_typical`, and whose
    model is a selector. Nothing is shown if none of `results` has such claims.
    """
    bounds = published[published["metric"].str.startswith(("accuracy_m", "reduction_typical"))]
    rows = []
    for result in results:
        searches = result.tables["searches"].query("protocol == 'strict'")
        is_same_task = (bounds["dataset"] == result.dataset) & bounds["task"].isin(searches["task"])
        is_searched = bounds["model"].isin(searches["selector"])
        for selector, claims in bounds[is_same_task & is_searched].groupby("model", sort=False):
            values = claims.set_index("metric")["value"]
            repeats = searches[searches["selector"] == selector]
            row = {
                "Dataset": result.title,
                "Optimiser": selector,
                "Published accuracy": _format_range(values.filter(like="accuracy")),
                "Ours, in the search": _format_range(repeats["in_search"]),
                "Ours, held out": _format_range(repeats["held_out"]),
                "Published reduction": _format_range(values.filter(like="reduction")),
                "Our reduction": _format_range(repeats["reduction"]),
            }
            rows.append(row)
    if rows:
        show_table(pd.DataFrame(rows), caption, source=[*(result.record for result in results), PUBLISHED])


def show_implied_prevalence(published: pd.DataFrame, prevalences: Mapping[str, float]) -> None:
    """Show the test prevalence that each dataset's published accuracy, sensitivity and specificity imply.

    `published` has one claim of each for every key of `prevalences`, which gives each dataset's own prevalence.
    """
    table = _pivot_rates(published, ["dataset"]).loc[list(prevalences)]
    accuracy, sensitivity, specificity = (table[rate] for rate in _RATES)
    table["Implied prevalence"] = (specificity - accuracy) / (specificity - sensitivity)
    table["The dataset's prevalence"] = pd.Series(prevalences)
    show_table(table.rename_axis("Dataset"), "Three rates, and the test prevalence that they imply.", source=PUBLISHED)


def show_audited_rates(published: pd.DataFrame, audits: Iterable[AuditResult], caption: str) -> None:
    """Show one model's accuracy, sensitivity and specificity in `published`, with each result's finding in `audits`."""
    rates = _pivot_rates(published, ["dataset", "where"])
    rates["Mean of the two"] = rates[["sensitivity", "specificity"]].mean(axis=1)
    table = rates.map(format_number, digits=4)
    table["Finding"] = pd.Series({(audit.dataset, audit.where): audit.finding.verdict for audit in audits})
    show_table(table.rename_axis(["Dataset", "Published in"]), caption, source=PUBLISHED)


def show_quoted_rates(published: pd.DataFrame, caption: str) -> None:
    """Show the accuracy, sensitivity and specificity in `published`, whose models are named after their authors."""
    table = _pivot_rates(published, ["dataset", "model"])
    table = table.rename(lambda name: name.replace("_", " ").title(), level="model")
    show_table(table.rename_axis(["Dataset", "Authors"]), caption, source=PUBLISHED)
