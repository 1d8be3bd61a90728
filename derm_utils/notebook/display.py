"""Display text, tables and figures, the same in Jupyter and on the site."""

import base64
import html
import io
import json
import re
from collections.abc import Iterable

import matplotlib.pyplot as plt
import pandas as pd
from IPython.display import HTML, Markdown, display
from matplotlib.figure import Figure
from PIL import Image

from derm_utils.core.formatting import METRIC_TITLES, UNDEFINED, format_number
from derm_utils.core.paths import get_book_directory
from derm_utils.core.settings import make_unknown_name_error
from derm_utils.notebook.exports import export_figure, export_table
from derm_utils.notebook.sources import SourceLike, format_source, is_synthetic_source, render_source_html
from derm_utils.notebook.titles import (
    format_diagnosis_key,
    list_figure_texts,
    replace_figure_names,
    replace_names,
    replace_table_names,
)
from derm_utils.plots.raster import find_panel_boxes, rasterize_figure

DISPLAY_SIZE = 224  # the side, in pixels, at which a lesion is decoded for a figure


def escape_markdown(text: object) -> str:
    """Escape `text` from a user, such as a directory name, so that `show_markdown` displays it literally."""
    return re.sub(r"([!-/:-@\[-`{-~])", r"\\\1", " ".join(str(text).split()))


def show_markdown(markdown: str) -> None:
    """Display `markdown`. Pass any text from a user through `escape_markdown` first."""
    display(Markdown(markdown))


def render_text_html(text: str) -> str:
    """`text` as HTML with display names. Spans in backticks, and other names with an underscore, are set as code."""
    escaped = html.escape(replace_names(text))
    return re.sub(r"`(.+?)`|[\w.]*\w_[\w.]*\w", lambda match: f"<code>{match[1] or match[0]}</code>", escaped)


def _prepare_table(table: pd.DataFrame) -> pd.DataFrame:
    """`table` with a single header row, and with its index as columns if the index is named."""
    table = table.rename(columns=METRIC_TITLES)
    if isinstance(table.columns, pd.MultiIndex):
        table = table.set_axis([", ".join(filter(None, map(str, levels))) for levels in table.columns], axis=1)
    table = table.reset_index() if any(table.index.names) else table.reset_index(drop=True)
    return table.rename_axis(columns=None)


def _move_verdict_forward(table: pd.DataFrame) -> pd.DataFrame:
    """`table` with its Verdict column second, where a narrow screen shows it beside the row's name."""
    order = sorted(range(table.shape[1]), key=lambda index: index > 0 and table.columns[index] != "Verdict")
    return table.iloc[:, order]


def render_caption_html(caption: str, source: SourceLike | None = None) -> str:
    """`caption` as HTML, after the label of `source` (default: the current source)."""
    return f"{render_source_html(source)} {html.escape(replace_names(caption))}".strip()


def _render_table(table: pd.DataFrame, caption_html: str) -> str:
    body = table.to_html(
        index=False, border=0, justify="left", na_rep=UNDEFINED, float_format=format_number, classes="derm"
    )
    body = re.sub(r"(?<=\d) to (?=-?\d)", "&nbsp;to&nbsp;", body)  # a cell may wrap, but not inside an interval
    # The caption is outside the scrolling box, so that it wraps at the width of the screen.
    return (
        f'<figure class="derm derm-table"><figcaption>{caption_html}</figcaption>'
        f'<div class="derm-scroll" style="overflow-x: auto">{body}</div></figure>'
    )


def render_table_html(table: pd.DataFrame, caption: str) -> str:
    """`table` with `caption` as escaped HTML, with no source label and no display names."""
    return _render_table(_prepare_table(table), html.escape(caption))


def show_table(table: pd.DataFrame, caption: str, *, source: SourceLike | None = None, name: str = "") -> None:
    """Display `table` with `caption`, and export it to the run's tables/ directory as CSV and LaTeX.

    The index is included only if it is named. Metrics, datasets and registered models get their display names, and
    diagnosis codes a key. `source` overrides the current source. `name` is the exported files' stem, by default the
    start of `caption`.
    """
    table = _move_verdict_forward(replace_table_names(_prepare_table(table)))
    caption = _append_diagnosis_key(caption, [*table.columns, *table.to_numpy(dtype=object).flat], source)
    display(HTML(_render_table(table, render_caption_html(caption, source))))
    export_table(table, _format_plain_caption(caption, source), name or _get_first_sentence(caption))


def _render_image(figure: Figure, alt: str) -> str:
    pixels = rasterize_figure(figure)
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "webp", lossless=True, quality=20, method=1)
    uri = f"data:image/webp;base64,{base64.b64encode(buffer.getvalue()).decode()}"
    panels = json.dumps(find_panel_boxes(figure), separators=(",", ":"))  # the site stacks them on a narrow screen
    return f'<img alt="{html.escape(replace_names(alt))}" data-panels="{panels}" style="max-width: 100%" src="{uri}">'


def render_figure_html(alt: str) -> str:
    """The current figure as an HTML image with `alt` text. It is closed, so that Jupyter does not show it as well."""
    figure = plt.gcf()
    plt.close(figure)
    replace_figure_names(figure)
    return _render_image(figure, alt)


def show_figure(caption: str, *, source: SourceLike | None = None, name: str = "") -> None:
    """Display the current figure with `caption`, and export it to the run's figures/ directory as PDF.

    The first sentence of `caption` says what is plotted, and is also the alt text. `source` and `name` are as for
    `show_table`.
    """
    figure = plt.gcf()
    alt = _get_first_sentence(caption)
    image = render_figure_html(alt)
    caption = _append_diagnosis_key(caption, [text.get_text() for text in list_figure_texts(figure)], source)
    display(
        HTML(f'<figure class="derm">{image}<figcaption>{render_caption_html(caption, source)}</figcaption></figure>')
    )
    export_figure(figure, _format_plain_caption(caption, source), name or alt)


def _get_first_sentence(caption: str) -> str:
    return caption.partition(". ")[0]


def _format_plain_caption(caption: str, source: SourceLike | None) -> str:
    return f"{format_source(source)} {replace_names(caption)}".strip()


def _append_diagnosis_key(caption: str, texts: Iterable[object], source: SourceLike | None) -> str:
    words = {word for text in texts if isinstance(text, str) for word in re.findall(r"\w+", text)}
    return f"{caption} {format_diagnosis_key(words, is_synthetic=is_synthetic_source(source))}".strip()


def show_entries(page: str, *keys: str) -> None:
    """Display the entries `keys` of `page`, which is "glossary" or "bibliography"."""
    entries = dict(
        re.findall(r"^(.+)\n: (.+)$", (get_book_directory() / "book" / f"{page}.md").read_text("utf-8"), re.MULTILINE)
    )
    if unknown := [key for key in keys if key not in entries]:
        raise make_unknown_name_error(f"entry in book/{page}.md named", unknown[0], list(entries))
    show_markdown(
        "\n".join(f"- **{key}:** {entries[key]}" if page == "glossary" else f"- {entries[key]}" for key in keys)
    )
