import matplotlib.pyplot as plt
import numpy as np
import pytest

from derm_utils.plots.raster import find_panel_boxes, rasterize_figure


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def test_find_panel_boxes_covers_all_ink_without_overlap():
    figure, axes = plt.subplots(1, 3, figsize=(9, 2), layout="constrained")
    figure.suptitle("Title")
    figure.colorbar(axes[0].imshow([[0, 1]]))
    axes[1].set_ylabel("Label")
    pixels = rasterize_figure(figure)
    panels = find_panel_boxes(figure)
    coverage = np.zeros(pixels.shape[:2], int)
    for ((left, top, width, height),) in panels:
        coverage[top : top + height, left : left + width] += 1
    assert len(panels) == 4
    assert set(coverage[pixels.min(2) < 255]) == {1}


def test_find_panel_boxes_repeats_shared_tick_labels():
    figure, _ = plt.subplots(1, 2, figsize=(6, 1), sharey=True)
    rasterize_figure(figure)
    (first,), (tick_labels, _) = find_panel_boxes(figure)
    assert tick_labels[0] == first[0]
    assert 0 < tick_labels[2] < first[2] / 4


@pytest.mark.parametrize(("shape", "width"), [((2, 1), 9), ((1, 2), 4)])
def test_find_panel_boxes_leaves_single_column_and_narrow_figure(shape, width):
    figure, _ = plt.subplots(*shape, figsize=(width, 2))
    assert find_panel_boxes(figure) == []
