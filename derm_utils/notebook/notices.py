"""Notices on where a page's results come from, and on what limits them."""

from collections.abc import Sequence

import numpy as np
from IPython.display import Markdown, display

from derm_utils.core.settings import ChapterSettings
from derm_utils.data.dataset import Dataset
from derm_utils.notebook.display import escape_markdown, show_markdown
from derm_utils.notebook.sources import set_source
from derm_utils.notebook.titles import get_title
from derm_utils.records.record import Record
from derm_utils.stats.calibration import MIN_GROUPS_PER_CLASS
from derm_utils.stats.cases import count_groups_per_class


def show_small_sample_note(labels: np.ndarray, groups: np.ndarray) -> None:
    """Show a note if the validation cases' binary `labels` leave either class with too few `groups`."""
    negative_count, positive_count = count_groups_per_class(labels, groups)
    if min(negative_count, positive_count) < MIN_GROUPS_PER_CLASS:
        show_markdown(
            f"> **Too few validation groups**: this run's threshold, and any calibration, rest on {positive_count} "
            f"positive and {negative_count} negative, where each class needs at least {MIN_GROUPS_PER_CLASS}. Expect "
            "other probabilities, sensitivity and specificity on new cases. The AUC depends on neither."
        )


def show_problems(dataset: Dataset) -> None:
    """Display the problems that were found while loading `dataset`."""
    if dataset.problems:
        show_markdown(
            "The loader reports:\n\n" + "\n".join(f"- {escape_markdown(problem)}" for problem in dataset.problems)
        )


def select_reported_records(
    settings: ChapterSettings, this_run: Record, recorded: Sequence[Record | None]
) -> list[Record]:
    """The records to report: `this_run`, or `recorded` if this run is synthetic and `report_on` is "auto".

    They become the source of later tables and figures.
    """
    records = [record for record in recorded if record]
    if records and this_run.drawn and settings.report_on == "auto":
        datasets = ", ".join(escape_markdown(get_title(record.dataset)) for record in records)
        notice = (
            f"> **From here on, results are from recorded runs on real images**: {datasets}. "
            f"`derm verify {this_run.chapter}` runs them again. A notebook that you run reports its own results."
        )
        display(Markdown(notice), metadata={"reports_recorded_runs": True})  # the site then collapses demo outputs
        if unranked := [record for record in records if any(item.pools_raw_scores for item in record.evaluations)]:
            titles = ", ".join(escape_markdown(get_title(record.dataset)) for record in unranked)
            show_markdown(
                f"On {titles}, cross-validated AUCs pool the folds' scores without ranking them within folds."
            )
        set_source(records)
        return records
    show_markdown(f"> **From here on, results are from this run**, on {escape_markdown(get_title(this_run.dataset))}.")
    set_source(this_run)
    return [this_run]


def show_missing_record(chapter: str) -> None:
    """State that `chapter` has no recorded run to base a verdict on, and give the command that records one."""
    command = f"derm run {chapter} --profile laptop --record"
    show_markdown(f"No run of both protocols on real images is recorded. `{command}` records one.")


def show_missing_result(record: Record) -> None:
    """State that `record` lacks the result of the current section."""
    dataset = escape_markdown(get_title(record.dataset))
    show_markdown(f"*The run on {dataset} does not include this result. `derm run {record.chapter}` computes it.*")


def show_missing_samples() -> None:
    """State that the real sample images are not in DERM_DATA, and give the command that downloads them."""
    show_markdown("*To see this on real lesions, run `derm data get samples`, then build or run the chapter again.*")
