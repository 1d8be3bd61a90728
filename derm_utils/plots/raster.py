"""Render a figure to pixels, and locate its panels in them."""

import math

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.transforms import Bbox

MIN_STACKED_WIDTH = 500  # in pixels; a narrower figure is legible on a phone as it is
_MARGIN = 2

type Box = tuple[int, int, int, int]  # left, top, width and height in pixels


def rasterize_figure(figure: Figure) -> np.ndarray:
    """Return the uint8 pixels [height, width, 3] of `figure`, and freeze its layout.

    `savefig` would traverse a figure that has a layout engine twice.
    """
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    figure.set_layout_engine("none")
    return np.asarray(canvas.buffer_rgba())[..., :3]


def _group_columns(figure: Figure) -> list[list[Axes]]:
    """The axes of `figure` that have content, in columns from left to right. A colour bar joins its left neighbour."""
    columns: list[list[Axes]] = []
    for ax in sorted(figure.axes, key=lambda ax: ax.bbox.x0):
        if not (ax.axison or ax.has_data() or ax.texts or ax.get_legend()):
            continue
        if columns and (ax.get_label() == "<colorbar>" or ax.bbox.x0 < max(other.bbox.x1 for other in columns[-1])):
            columns[-1].append(ax)
        else:
            columns.append([ax])
    return columns


def _convert_to_box(bounds: Bbox, figure: Figure) -> Box:
    left = max(0, math.floor(bounds.x0))
    right = min(int(figure.bbox.width), math.ceil(bounds.x1))
    top = max(0, math.floor(figure.bbox.height - bounds.y1))
    bottom = min(int(figure.bbox.height), math.ceil(figure.bbox.height - bounds.y0))
    return left, top, right - left, bottom - top


def find_panel_boxes(figure: Figure) -> list[list[Box]]:
    """Divide the rasterized `figure` into panels that can be stacked, or return [] if it is narrow or has one column.

    A panel is a list of boxes to be joined from left to right: a column of axes, after the tick labels of the first
    column if it shares those. The figure's titles and legends are panels too.
    """
    columns = _group_columns(figure)
    if figure.bbox.width < MIN_STACKED_WIDTH or len(columns) < 2:
        return []
    extents = [Bbox.union([bounds for ax in column if (bounds := ax.get_tightbbox())]) for column in columns]
    bottom, top = Bbox.union(extents).padded(_MARGIN).intervaly
    first_ax = columns[0][0]
    tick_labels = Bbox.from_extents(extents[0].x0 - _MARGIN, bottom, first_ax.bbox.x0 - _MARGIN, top)
    panels = []
    for column, extent in zip(columns, extents, strict=True):
        ax = column[0]
        shares_labels = (
            first_ax.get_shared_y_axes().joined(first_ax, ax) and not ax.yaxis.get_tick_params()["labelleft"]
        )
        bounds = Bbox.from_extents(extent.x0 - _MARGIN, bottom, extent.x1 + _MARGIN, top)
        panels.append([tick_labels, bounds] if shares_labels else [bounds])
    annotations = [artist.get_window_extent().padded(_MARGIN) for artist in (*figure.texts, *figure.legends)]
    headers = [[bounds] for bounds in annotations if bounds.y0 >= figure.bbox.height / 2]
    footers = [[bounds] for bounds in annotations if bounds.y0 < figure.bbox.height / 2]
    return [[_convert_to_box(bounds, figure) for bounds in panel] for panel in (*headers, *panels, *footers)]
