"""Controls that select among prerendered figures. They are linked in the browser, so they need no running kernel."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import matplotlib.pyplot as plt
from IPython.display import display
from ipywidgets import HTML, Layout, SelectionSlider, Stack, ToggleButtons, VBox, Widget, jsdlink
from matplotlib.transforms import Bbox

from derm_utils.notebook.display import render_caption_html, render_figure_html
from derm_utils.notebook.sources import SourceLike
from derm_utils.notebook.titles import replace_names

MAX_BUTTON_COUNT = 4


def _build_control(name: str, labels: Sequence[str], start: int) -> Widget:
    options = {"options": [replace_names(label) for label in labels], "index": start, "description": name}
    if len(labels) <= MAX_BUTTON_COUNT:
        return ToggleButtons(**options, style={"description_width": "10em", "button_width": "auto"})
    style = {"description_width": "initial", "handle_color": "#0173b2"}
    return SelectionSlider(**options, style=style, layout=Layout(width="min(30em, 95%)"))


def build_figure_selector(
    plot: Callable[..., str], choices: Mapping[str, Mapping[str, Any]], start: int = 0, *, reuse_layout: bool = False
) -> VBox:
    """A control for each of `choices`, which maps labels to values, above the figure for the values chosen.

    `plot(*values)` creates that figure and returns its alt text. The first control begins at the index `start`.
    With `reuse_layout`, every figure takes the first one's axes positions, which saves about a third of the time.
    """
    starts = [start, *[0] * (len(choices) - 1)]
    controls = [
        _build_control(name, list(values), index) for (name, values), index in zip(choices.items(), starts, strict=True)
    ]

    positions: list[Bbox] = []

    def render_frame(*selected: object) -> str:
        alt = plot(*selected)
        figure = plt.gcf()
        if positions:
            figure.set_layout_engine("none")
            for ax, position in zip(figure.axes, positions, strict=True):
                ax.set_position(position)
        image = render_figure_html(alt)
        if reuse_layout and not positions:
            positions.extend(ax.get_position(original=True) for ax in figure.axes)
        return image

    def build_frames(*selected: object) -> Widget:
        if len(selected) == len(choices):
            return HTML(render_frame(*selected))
        control = controls[len(selected)]
        values = list(choices.values())[len(selected)]
        stack = Stack([build_frames(*selected, value) for value in values.values()], selected_index=control.index)
        jsdlink((control, "index"), (stack, "selected_index"))
        return stack

    return VBox([*controls, build_frames()])


def show_figure_selector(
    caption: str,
    plot: Callable[..., str],
    choices: Mapping[str, Mapping[str, Any]],
    start: int = 0,
    *,
    source: SourceLike | None = None,
    reuse_layout: bool = False,
) -> None:
    """Display `caption`, labelled with `source`, under what `build_figure_selector` makes of the other arguments."""
    box = build_figure_selector(plot, choices, start, reuse_layout=reuse_layout)
    box.children += (HTML(f"<figcaption>{render_caption_html(caption, source)}</figcaption>"),)
    display(box)
