import pandas as pd
import pytest

from derm_utils.notebook import dataset_statistics


@pytest.fixture
def outputs(monkeypatch):
    """The tables and texts that the module shows."""
    outputs = []
    for name in ("show_table", "show_markdown"):
        monkeypatch.setattr(dataset_statistics, name, lambda content, *_, **__: outputs.append(content))
    return outputs


def test_show_dataset_summary_formats_prevalence_and_leakage(outputs):
    summary = pd.DataFrame({"name": ["a", "b"], "images": [2000, 10], "positives": [50, 5], "test_images": [1000, 0]})
    summary = summary.assign(positive="mel", groups=5, largest_group=2, test_with_relative=[7, 0])
    dataset_statistics.show_dataset_summary(summary, "Caption.")
    assert outputs[0]["Prevalence"].tolist() == ["2.5%", "50.0%"]
    assert outputs[0]["Test images whose group is in training"].tolist() == ["7 of 1,000", "no official split"]


def test_show_dataset_overlap_puts_counted_dataset_in_rows(outputs):
    overlap = pd.DataFrame({"name": ["a", "b"], "other": ["b", "a"], "images": [1200, 0], "positives": [3, 0]})
    dataset_statistics.show_dataset_overlap(overlap, ["b", "a"])
    assert outputs[0].to_numpy().tolist() == [["", "0"], ["1,200 (3)", ""]]


def test_show_class_distribution_names_diagnoses_as_escaped_text(outputs):
    counts = pd.DataFrame({"diagnosis": ["*x*", "mel"], "images": [6, 4], "lesions": [6, 2]})
    dataset_statistics.show_class_distribution(counts, "toy")
    assert r"“\*x\*” is correct for 60.0%" in outputs[0]
    assert "per lesion is “melanoma”" in outputs[0]
