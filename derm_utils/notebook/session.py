"""The first step of every chapter: check and display its settings, and configure the kernel."""

import html
from pathlib import Path
from types import TracebackType
from typing import Any

import pandas as pd
from IPython import get_ipython
from IPython.display import HTML, display

from derm_utils.core.memory import format_memory_advice, is_out_of_memory
from derm_utils.core.settings import ChapterSettings, format_parameter_value
from derm_utils.data.catalog import SYNTHETIC_NAME
from derm_utils.models.backbones import prepare_backbones
from derm_utils.models.features import set_frozen_batch_size
from derm_utils.notebook.display import escape_markdown, render_table_html, show_markdown
from derm_utils.notebook.exports import release_cell_exports, start_exports
from derm_utils.notebook.sources import DataSource, reset_sources, restore_cell_source
from derm_utils.notebook.titles import get_title
from derm_utils.records.output_directory import claim_output_directory


def _show_data_notice(settings: ChapterSettings) -> None:
    if settings.dataset != SYNTHETIC_NAME:
        dataset = escape_markdown(get_title(settings.dataset))
        show_markdown(f"> **The code on this page ran on {dataset}**, with the `{settings.profile}` profile.")
        return
    source = "this run" if settings.report_on == "this_run" else "recorded runs on real images, if there are any"
    show_markdown(
        "> **The code on this page ran on synthetic lesions**, made by a program, so that it runs anywhere in minutes. "
        f"Their numbers say nothing about melanoma and never feed a verdict. The results come from {source}."
    )


def _show_settings(settings: ChapterSettings) -> None:
    values = {name: format_parameter_value(value) for name, value in settings.model_dump().items()}
    table = render_table_html(pd.DataFrame(values.items(), columns=["Parameter", "Value"]), "The resolved settings.")
    summary = f"Settings of this run ({html.escape(settings.profile)} profile)"
    display(HTML(f'<details class="derm"><summary>{summary}</summary>{table}</details>'))


def _prepare_cell(info: Any) -> None:
    """Make a cell that is executed again keep its source label and replace its exported files."""
    cell_key = info.cell_id or info.raw_cell
    restore_cell_source(cell_key)
    release_cell_exports(cell_key)


def initialize_notebook(settings: ChapterSettings) -> None:
    """Check the backbones that `settings` name, display the settings, and add advice to out-of-memory errors.

    Later tables and figures are labelled with `settings.dataset`. They are exported to `settings.output_dir`, unless
    `settings.report_on` is "auto", as in `derm build`.
    """

    def show_error(shell: Any, kind: type, error: BaseException, traceback: TracebackType, **options: Any) -> None:
        if is_out_of_memory(f"{kind.__name__}: {error}"):
            error.add_note(format_memory_advice(type(settings).model_fields))
        shell.showtraceback((kind, error, traceback), **options)

    claim_output_directory(settings)
    for backbone in settings.list_backbones():
        prepare_backbones([backbone], settings.get_input_sizes().get(backbone))
    reset_sources(DataSource.from_name(Path(settings.dataset).name or settings.dataset))
    start_exports(settings.output_dir if settings.report_on == "this_run" else None)
    _show_data_notice(settings)
    _show_settings(settings)
    set_frozen_batch_size(settings.frozen_batch_size)
    if shell := get_ipython():
        shell.set_custom_exc((MemoryError, RuntimeError), show_error)
        shell.events.register("pre_run_cell", _prepare_cell)
