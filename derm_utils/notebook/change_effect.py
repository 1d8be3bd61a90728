"""Compare a run of an edited method with a run of the unedited one, on the same cases."""

import os
import sys
from dataclasses import dataclass

import numpy as np
import pandas as pd
from IPython import get_ipython

from derm_utils.core.errors import DermError
from derm_utils.core.formatting import format_estimate, format_number
from derm_utils.core.settings import ChapterSettings
from derm_utils.notebook.display import escape_markdown, show_markdown, show_table
from derm_utils.notebook.titles import get_title
from derm_utils.records.method_hash import compute_method_hash, has_only_notebook_code
from derm_utils.records.paired_runs import pair_evaluations
from derm_utils.records.record import Evaluation, Record
from derm_utils.records.storage import save_record
from derm_utils.records.unedited import (
    COMPARE_EDITS_VARIABLE,
    UNEDITED_RECORD_NAME,
    find_unedited_notebook,
    load_unedited_run,
    store_unedited_run,
)
from derm_utils.stats.bootstrap import Interval, difference_interval
from derm_utils.stats.metrics import compute_auc

MAX_TABLE_ROWS = 12
_HEADING = "**Did my change help?**"


@dataclass(frozen=True)
class _ModelChange:
    """The predictions of `model` for the same cases in the `edited` and the `unedited` run."""

    model: str
    edited: Evaluation
    unedited: Evaluation

    def has_different_predictions(self) -> bool:
        edited = self.edited.models[self.model]
        unedited = self.unedited.models[self.model]
        has_same_scores = np.array_equal(edited.score.astype(np.float32), unedited.score)  # records store float32
        return not (has_same_scores and np.array_equal(edited.predicted, unedited.predicted))

    def compute_difference(self, metric: str) -> Interval:
        edited, unedited = (
            (evaluation.get_ranking_score(self.model), evaluation.models[self.model].predicted)
            for evaluation in (self.edited, self.unedited)
        )
        return difference_interval(self.edited.label, edited, unedited, metric, self.edited.group)

    def format_row(self) -> dict[str, str]:
        labels = self.edited.label
        return {
            "Model": self.model,
            "Test set": f"{get_title(self.edited.dataset)}, {self.edited.protocol}, {len(labels):,} images",
            "Unedited AUC": format_number(compute_auc(labels, self.unedited.get_ranking_score(self.model))),
            "Edited AUC": format_number(compute_auc(labels, self.edited.get_ranking_score(self.model))),
            "Change in AUC": format_estimate(*self.compute_difference("auc")),
            "Change in balanced accuracy": format_estimate(*self.compute_difference("balanced_accuracy")),
        }


def _list_changes(edited: Record, unedited: Record) -> list[_ModelChange]:
    """The models whose predictions differ between the runs, with `proposed` first."""
    shared_models = [
        _ModelChange(model, edited_evaluation, unedited_evaluation)
        for edited_evaluation, unedited_evaluation in pair_evaluations(edited, unedited)
        for model in edited_evaluation.models
        if model in unedited_evaluation.models
    ]
    if not shared_models:
        raise DermError("The runs have no model of the same name on the same test set.")
    changes = [change for change in shared_models if change.has_different_predictions()]
    return sorted(changes, key=lambda change: change.model != "proposed")


def _format_conclusion(change: _ModelChange) -> str:
    difference = change.compute_difference("auc")
    _, low, high = difference
    answer = "Yes" if low > 0 else "No, it made the model worse" if high < 0 else "These cases cannot tell"
    if low == high == 0:
        answer = "Not in AUC"
    return (
        f"{answer}: the AUC of {get_title(change.model)!r} under the {change.edited.protocol} protocol changes by "
        f"{format_estimate(*difference)}, against the unedited method on the same {len(change.edited.label):,} images."
    )


def _show_answer(text: str) -> None:
    show_markdown(f"{_HEADING} {escape_markdown(text)}")
    if "DERM_COMMAND" in os.environ:  # `derm run` forwards the kernel's standard error to the terminal
        print(_HEADING.strip("*"), text, file=sys.stderr)


def _show_comparison(this_run: Record, unedited_run: Record) -> None:
    changes = _list_changes(this_run, unedited_run)
    if not changes:
        _show_answer(
            "It changed no prediction: every score equals the unedited method's. In Jupyter, an edit takes effect "
            "once the cells that use it are run again."
        )
        return
    caveat = " The images are synthetic, so this says nothing about melanoma." if this_run.drawn else ""
    _show_answer(_format_conclusion(changes[0]) + caveat)
    omitted = f" The first {MAX_TABLE_ROWS} of {len(changes)} are listed." if len(changes) > MAX_TABLE_ROWS else ""
    show_table(
        pd.DataFrame([change.format_row() for change in changes[:MAX_TABLE_ROWS]]),
        f"The models whose predictions changed, with paired 95% intervals.{omitted} The intervals cover the sampling "
        "of test cases, not the seed. Choosing among many edits by this table is selection on the test set, so "
        "confirm the final one on other images.",
        source=this_run,
        name="change_effect",
    )


def show_change_effect(settings: ChapterSettings, this_run: Record) -> None:
    """If a method cell was edited, compare `this_run` with the unedited notebook's run under the same `settings`.

    That run is executed unless it is cached, and its record is saved in `settings.output_dir` as unedited.json.gz.
    For an unedited method nothing is displayed, and `this_run` is cached for later comparisons. The environment
    variable DERM_COMPARE_EDITS=0 disables both.
    """
    unedited_record_path = settings.output_dir / UNEDITED_RECORD_NAME
    unedited_record_path.unlink(missing_ok=True)  # it belongs to the record that `this_run` replaced
    method_hash = this_run.provenance.get("method_hash")
    if os.environ.get(COMPARE_EDITS_VARIABLE) == "0" or method_hash is None:
        return
    notebook_path = find_unedited_notebook(this_run.chapter)
    if notebook_path is None:
        return
    if method_hash == compute_method_hash(notebook_path):
        if (shell := get_ipython()) and has_only_notebook_code(notebook_path, shell.user_ns["In"]):
            store_unedited_run(notebook_path, settings, this_run)
        return
    try:
        unedited_run = load_unedited_run(notebook_path, settings, this_run)
        save_record(unedited_run, unedited_record_path)
        _show_comparison(this_run, unedited_run)
    except DermError as error:  # this run's record is written, so the rest of the page is still valid
        _show_answer(f"No comparison is possible. {error}")
