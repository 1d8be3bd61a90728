"""Matplotlib figures in one style."""

lazy from derm_utils.plots.charts import (
    COLORS,
    LINE_STYLES,
    MARKERS,
    REFERENCE_LINE_STYLE,
    calibration,
    confusion_matrix,
    image_grid,
    intervals,
    learning_curves,
    lines,
    plot_convergence,
    precision_recall,
    roc,
    share_legend,
    use_style,
)
lazy from derm_utils.plots.lead_figure import save_lead_figure
lazy from derm_utils.plots.raster import find_panel_boxes, rasterize_figure

__all__ = [
    "COLORS",
    "LINE_STYLES",
    "MARKERS",
    "REFERENCE_LINE_STYLE",
    "calibration",
    "confusion_matrix",
    "find_panel_boxes",
    "image_grid",
    "intervals",
    "learning_curves",
    "lines",
    "plot_convergence",
    "precision_recall",
    "rasterize_figure",
    "roc",
    "save_lead_figure",
    "share_legend",
    "use_style",
]
