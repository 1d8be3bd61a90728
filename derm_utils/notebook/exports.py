"""Export each displayed table as CSV and LaTeX, and each figure as PDF, to the run's output directory."""

import itertools
import re
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import matplotlib as mpl
import pandas as pd
from matplotlib.figure import Figure

from derm_utils.core.errors import DermError
from derm_utils.core.formatting import format_csv, format_latex
from derm_utils.notebook.titles import replace_names
from derm_utils.records.export_index import INDEX_NAME, list_exported_files, save_export_index

MAX_STEM_LENGTH = 60


@dataclass
class _ExportState:
    directory: Path | None = None
    cell_key: str = ""
    captions_by_cell: dict[str, dict[str, str]] = field(default_factory=dict)  # cell, relative path, caption


_state = _ExportState()


def start_exports(output_directory: Path | None) -> None:
    """Export later tables and figures to `output_directory`, in place of an earlier run's. None disables exports."""
    _state.directory = None
    _state.captions_by_cell.clear()
    if output_directory is None:
        return
    for path in list_exported_files(output_directory):
        path.unlink()
    if (output_directory / INDEX_NAME).exists():
        raise DermError(f"output_dir={str(output_directory)!r} has a {INDEX_NAME} that no run wrote. Choose another.")
    _state.directory = output_directory.absolute()


def release_cell_exports(cell_key: str) -> None:
    """Delete the files that the cell `cell_key` exported before, and attribute the next exports to that cell."""
    _state.cell_key = cell_key
    if _state.directory and (captions := _state.captions_by_cell.pop(cell_key, None)):
        for name in captions:
            (_state.directory / name).unlink(missing_ok=True)
        _save_index(_state.directory)


def _save_index(directory: Path) -> None:
    captions = {name: caption for cell in _state.captions_by_cell.values() for name, caption in cell.items()}
    save_export_index(directory, captions)


def _reserve_paths(directory: Path, kind: str, title: str, suffixes: Sequence[str], caption: str) -> list[Path]:
    """Add to the index, and return, an unused path in `directory`/`kind` for each of `suffixes`, named by `title`."""
    words = " ".join(re.findall(r"[a-z0-9_]+", replace_names(title).lower()))
    stem = textwrap.wrap(words or kind, MAX_STEM_LENGTH)[0].replace(" ", "-")
    (directory / kind).mkdir(parents=True, exist_ok=True)
    stems = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
    candidates = ([f"{kind}/{candidate}{suffix}" for suffix in suffixes] for candidate in stems)
    names = next(names for names in candidates if not any((directory / name).exists() for name in names))
    _state.captions_by_cell.setdefault(_state.cell_key, {}).update(dict.fromkeys(names, caption))
    _save_index(directory)
    return [directory / name for name in names]


def export_table(table: pd.DataFrame, caption: str, title: str) -> None:
    """Write `table` with `caption` to tables/, in files named after `title`, if exports are enabled."""
    if _state.directory:
        csv_path, latex_path = _reserve_paths(_state.directory, "tables", title, [".csv", ".tex"], caption)
        csv_path.write_text(format_csv(table), "utf-8")
        latex_path.write_text(format_latex(table, caption), "utf-8")


def export_figure(figure: Figure, caption: str, title: str) -> None:
    """Write `figure` with `caption` to figures/, in a file named after `title`, if exports are enabled."""
    if _state.directory:
        (path,) = _reserve_paths(_state.directory, "figures", title, [".pdf"], caption)
        with mpl.rc_context({"pdf.fonttype": 42}):  # many journals reject Type 3 fonts
            figure.savefig(path, dpi=200, metadata={"Title": caption, "CreationDate": None})
