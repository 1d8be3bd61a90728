"""Display names for datasets, models and diagnosis codes, in text, tables and figures."""

import re
from collections.abc import Iterable, Mapping

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.text import Text

from derm_utils.data.catalog import DATASET_TITLES, DIAGNOSIS_TITLES

# A word with an underscore or a digit, which is not part of a path, a file name or a command.
_IDENTIFIER_PATTERN = re.compile(r"(?<![\w/\\.`=-])(?<!--dataset )(?<!data get )(?=\w*[_\d])\w+(?![\w/\\`-]|\.\w)")
_MIN_CODE_COUNT = 2  # a single match may be another abbreviation, such as "df" for degrees of freedom

_titles = dict(DATASET_TITLES)


def register_titles(titles: Mapping[str, str]) -> None:
    """Make later tables, figures and captions show each internal name in `titles` as its display name."""
    _titles.update(titles)


def get_title(name: str) -> str:
    """The display name of the dataset or registered model `name`, or `name` itself if it has none."""
    return _titles.get(name, name)


def replace_names(text: str) -> str:
    """`text` with display names. A name that is also an English word is replaced only if it is the whole text."""
    if text in _titles:
        return _titles[text]
    return _IDENTIFIER_PATTERN.sub(lambda match: get_title(match[0]), text)


def replace_table_names(table: pd.DataFrame) -> pd.DataFrame:
    """A copy of `table` with `replace_names` applied to its header and its text cells."""

    def replace_value(value: object) -> object:
        return replace_names(value) if isinstance(value, str) else value

    replaced = table.rename(columns=replace_value)
    for index, (_, column) in enumerate(table.items()):
        if not pd.api.types.is_numeric_dtype(column):
            replaced.isetitem(index, pd.array([replace_value(value) for value in column], dtype=object))
    return replaced


def list_figure_texts(figure: Figure) -> list[Text]:
    """The titles, axis labels, tick labels, annotations and legend entries of `figure`."""
    texts = list(figure.texts)
    legends = list(figure.legends)
    for ax in figure.axes:
        texts += [ax.title, *ax.texts]
        legends += filter(None, [ax.get_legend()])
        if ax.axison:
            texts += [ax.xaxis.label, ax.yaxis.label]
            texts += [tick.label1 for axis in (ax.xaxis, ax.yaxis) for tick in axis.majorTicks]
    return texts + [text for legend in legends for text in (legend.get_title(), *legend.texts)]


def replace_figure_names(figure: Figure) -> None:
    """Apply `replace_names` to every text of `figure`."""
    for axis in [axis for ax in figure.axes if ax.axison for axis in (ax.xaxis, ax.yaxis)]:
        # Tick labels are regenerated when the figure is drawn, so their formatter has to be replaced.
        locations = list(axis.get_majorticklocs())
        labels = axis.get_major_formatter().format_ticks(locations)
        if (titles := [replace_names(str(label)) for label in labels]) != list(map(str, labels)):
            axis.set_ticks(locations, titles, parse_math=False)
    for text in list_figure_texts(figure):
        text.set_text(replace_names(text.get_text()))


def format_diagnosis_key(codes: Iterable[str], *, is_synthetic: bool = False) -> str:
    """A sentence that spells out the diagnosis codes among `codes`, or "" if there are fewer than two."""
    spellings = {code.lower(): code for code in sorted(codes)}
    entries = [f"{spellings[code]}, {title}" for code, title in DIAGNOSIS_TITLES.items() if code in spellings]
    if len(entries) < _MIN_CODE_COUNT:
        return ""
    return f"{'Key to the imitated diagnoses' if is_synthetic else 'Key'}: {'; '.join(entries)}."
