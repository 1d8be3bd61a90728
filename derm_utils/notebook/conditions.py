"""Report sections on what limits a run's verdicts: its deviations from the paper, and its validity checks."""

import html
from collections.abc import Sequence

from IPython.display import HTML, display

from derm_utils.notebook.display import render_text_html
from derm_utils.notebook.titles import get_title
from derm_utils.records.conditions import DEVIATION_KINDS, Deviation, get_deviations, get_validity_checks
from derm_utils.records.record import Record


def _show_list(record: Record, predicate: str, items: Sequence[str]) -> None:
    """Show a sentence about `record` that ends with `predicate`, and a list of the HTML `items`."""
    sentence = html.escape(f"The run on {get_title(record.dataset)}{predicate}")
    list_items = "".join(f"<li>{item}</li>" for item in items)
    display(HTML(f'<div class="derm"><p>{sentence}</p><ul>{list_items}</ul></div>'))


def _render_deviation(deviation: Deviation) -> str:
    suffix = " (a second, more favourable choice was also run)" if deviation.alternative else ""
    return render_text_html(deviation.description) + suffix


def show_deviations(records: Sequence[Record]) -> None:
    """Show how each of `records` deviates from its paper, grouped by the kind of deviation."""
    headings = {kind: f"<b>{kind.capitalize()}</b> ({meaning}): " for kind, meaning in DEVIATION_KINDS.items()}
    for record in records:
        deviations = get_deviations(record)
        items = [
            f"{heading}{'; '.join(map(_render_deviation, matches))}."
            for kind, heading in [*headings.items(), (None, "")]
            if (matches := [deviation for deviation in deviations if deviation.kind == kind])
        ]
        _show_list(record, " deviates in these ways:" if items else " lists no deviation.", items)


def show_validity_checks(records: Sequence[Record]) -> None:
    """Show each validity check of `records`, with its outcome and measured values."""
    for record in records:
        items = []
        for check in get_validity_checks(record):
            failure = "Failed, as follows from the printed equations" if check.follows_from_equations else "Failed"
            name, detail = (render_text_html(text.removesuffix(".")) for text in (check.name, check.detail))
            items.append(f"<b>{'Passed' if check.passed else failure}</b>: {name} ({detail}).")
        if items:
            _show_list(record, ", checked on training and validation data only:", items)
        else:
            _show_list(record, " has no validity check, so it supports no verdict against the paper.", [])
