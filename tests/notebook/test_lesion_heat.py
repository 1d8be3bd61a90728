"""Grad-CAM against lesion masks, and over the sample images."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from derm_utils.data.catalog import SAMPLE_IDS
from derm_utils.data.drawn import drawn_folder
from derm_utils.data.load import load_dataset
from derm_utils.data.samples import load_sample_images
from derm_utils.models.explanations import build_sample_heatmap_table, measure_lesion_heat
from derm_utils.notebook import lesion_heat
from derm_utils.records.record import Record
from tests.sample_files import write_sample_files


@dataclass(frozen=True)
class DarknessModel:
    """Its map is the darkest tenth of the image, which is mostly the lesion."""

    image_size: int = 32
    threshold: float = 0.5

    def probabilities(self, pixels):
        return np.linspace(0, 1, len(pixels))

    def compute_grad_cam(self, image, is_positive):
        brightness = image.mean(2)
        return (brightness < np.quantile(brightness, 0.1)).astype(float)


@pytest.fixture
def outputs(monkeypatch, tmp_path):
    """The name of each display function that the module calls, with an empty DERM_DATA."""
    monkeypatch.setenv("DERM_DATA", str(tmp_path))
    outputs = []
    for name in ("show_figure", "show_table", "show_markdown", "show_missing_result", "show_missing_samples"):
        monkeypatch.setattr(lesion_heat, name, lambda *_, name=name, **__: outputs.append(name))
    return outputs


def make_record(**tables):
    return Record("chapter", "ph2", "laptop", False, [], {}, [], pd.DataFrame(), tables)


def test_measure_lesion_heat_on_worked_case():
    heatmaps = [np.array([[3.0, 1], [0, 0]]), np.array([[1.0, 1], [1, 1]]), np.zeros((2, 2))]
    masks = [np.array(mask, bool) for mask in ([[1, 0], [0, 0]], [[0, 1], [0, 1]], [[1, 1], [0, 0]])]
    expected = {"inside": [0.75, 0.5, np.nan], "area": [0.25, 0.5, 0.5], "shuffled": [0.25, 0.25, 0.75]}
    pd.testing.assert_frame_equal(measure_lesion_heat(heatmaps, masks), pd.DataFrame(expected))


def test_summarize_lesion_heat_matches_paired_t_interval_without_blank_maps():
    table = pd.DataFrame({"inside": [0.9, 0.5, 0.7, np.nan], "area": [0.3, 0.2, 0.1, 1], "shuffled": 0.5})
    low, high = stats.ttest_rel(table["inside"][:3], table["area"][:3]).confidence_interval()
    assert lesion_heat.summarize_lesion_heat(table).iloc[1, 2] == f"0.500 ({low:.3f} to {high:.3f})"


@pytest.mark.slow
def test_explain_model_finds_heat_in_lesions_above_chance(outputs):
    data = load_dataset(drawn_folder(lesions=40))
    table = lesion_heat.explain_model(DarknessModel(), data, np.arange(20))["lesion_heat"]
    assert len(table) == len(set(data.groups[:20]))
    assert table["inside"].mean() > table["area"].mean() + 0.2


@pytest.mark.slow
def test_build_sample_heatmap_table_leaves_out_seen_ids_and_duplicates(outputs, tmp_path):
    write_sample_files(tmp_path / "samples")
    mirrored = load_sample_images(32).thumbnails[1:2, :, ::-1].copy()
    table = build_sample_heatmap_table(DarknessModel(), [f"{SAMPLE_IDS[0]}_downsampled"], mirrored)
    assert table["image"].tolist() == list(SAMPLE_IDS[2:])
    assert list(table) == ["image", "score", "is_positive", "heat"]


@pytest.mark.parametrize(("has_samples", "expected"), [(True, "show_figure"), (False, "show_missing_samples")])
def test_show_explanations_overlays_maps_only_with_samples(outputs, tmp_path, has_samples, expected):
    if has_samples:
        write_sample_files(tmp_path / "samples")
    heatmaps = pd.DataFrame({"image": [SAMPLE_IDS[0]], "score": 0.1, "is_positive": False, "heat": [[[0, 1], [1, 0]]]})
    lesion_heat.show_explanations(make_record(sample_heatmaps=heatmaps))
    assert outputs[0] == expected


def test_show_explanations_reports_record_without_tables(outputs):
    lesion_heat.show_explanations(make_record())
    assert outputs == ["show_missing_result"]
