"""Source labels, display names and exported files of `show_table` and `show_figure`."""

import json

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from bs4 import BeautifulSoup

from derm_utils.core.errors import DermError
from derm_utils.core.formatting import format_csv, format_latex
from derm_utils.notebook import display, exports, sources, titles

TABLE = pd.DataFrame({"Model": ["no_ao"], "auc": [0.5]})


@pytest.fixture(autouse=True)
def outputs(monkeypatch):
    """The parsed HTML of each output, in a session whose dataset is the synthetic one."""
    outputs = []
    monkeypatch.setattr(display, "display", lambda output: outputs.append(BeautifulSoup(output.data, "html.parser")))
    monkeypatch.setattr(sources, "_state", type(sources._state)())
    monkeypatch.setattr(exports, "_state", type(exports._state)())
    monkeypatch.setattr(titles, "_titles", titles._titles | {"no_ao": "All features", "proposed": "Ours"})
    sources.set_source("drawn")
    return outputs


def list_files(directory):
    return sorted(path.relative_to(directory).as_posix() for path in directory.glob("*/*"))


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        (None, "Synthetic lesions. Caption."),
        (["ph2", "ham10000", "ph2"], "Real images: PH2, HAM10000. Caption."),
        ([sources.PUBLISHED, "<b>mine"], "Real images: <b>mine. Published values. Caption."),
        (sources.TOY, "Synthetic toy problem. Caption."),
    ],
)
def test_show_table_labels_source(outputs, source, expected):
    display.show_table(TABLE, "Caption.", source=source)
    assert outputs[0].figcaption.text == expected


def test_use_source_ends_with_its_block():
    with sources.use_source("ph2"):
        assert sources.format_source() == "Real images: PH2."
    assert sources.format_source() == "Synthetic lesions."


def test_restore_cell_source_keeps_label_of_earlier_cell():
    sources.restore_cell_source("demo")
    sources.set_source("ph2")
    sources.restore_cell_source("demo")
    assert sources.format_source() == "Synthetic lesions."
    sources.restore_cell_source("results")
    assert sources.format_source() == "Real images: PH2."


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("drawn", "the synthetic dataset"),
        ("no_ao (AUC 0.9) on isic2017.", "All features (AUC 0.9) on ISIC 2017."),
        ("the proposed mask is drawn at random", "the proposed mask is drawn at random"),
        ("ph2.jpg in data/ph2, --dataset ph2", "ph2.jpg in data/ph2, --dataset ph2"),
    ],
)
def test_replace_names(text, expected):
    assert titles.replace_names(text) == expected


def test_show_figure_replaces_names_in_ticks_and_legend():
    figure, ax = plt.subplots(figsize=(2, 1))
    ax.barh(["proposed", "ph2"], [1, 2], label="no_ao")
    legend = ax.legend()
    display.show_figure("Caption.")
    assert [label.get_text() for label in ax.get_yticklabels()] == ["Ours", "PH2"]
    assert legend.texts[0].get_text() == "All features"
    assert not plt.fignum_exists(figure.number)


@pytest.mark.parametrize(
    ("cells", "source", "expected"),
    [
        (["nv", "MEL"], "ph2", "Caption. Key: MEL, melanoma; nv, nevus."),
        (["nv", "mel"], "drawn", "Caption. Key to the imitated diagnoses: mel, melanoma; nv, nevus."),
        (["df", "p"], "ph2", "Caption."),
    ],
)
def test_show_table_adds_key_to_diagnosis_codes(outputs, cells, source, expected):
    display.show_table(pd.DataFrame({"Class": cells}), "Caption.", source=source)
    assert outputs[0].figcaption.text.endswith(expected)


def test_show_table_puts_verdict_beside_row_name(outputs):
    display.show_table(TABLE.assign(Verdict="reproduced"), "Caption.")
    assert [cell.text for cell in outputs[0].select("td")] == ["All features", "reproduced", "0.500"]


def test_format_csv_escapes_formulas_in_text_only():
    table = pd.DataFrame({"=a": ["=1", " @b", "c-d", None], "n": [-1.5, 2, np.nan, 0]})
    assert format_csv(table) == "'=a,n\n'=1,-1.5\n' @b,2.0\nc-d,\n,0.0\n"


def test_format_latex_escapes_cells_and_caption():
    lines = format_latex(pd.DataFrame({"a_b": [r"[\x] & 5%"], "n": [0.25]}), "$1").splitlines()
    assert {r"\caption{\$1}", r"a\_b & n \\", r"{[}\textbackslash{}x{]} \& 5\% & 0.250 \\"} <= set(lines)


def test_outputs_are_exported_with_captions(tmp_path):
    exports.start_exports(tmp_path)
    display.show_table(TABLE, "The ../AUC. More.")
    plt.figure(figsize=(0.2, 0.2))
    display.show_figure("A curve.", name="roc")
    assert list_files(tmp_path) == ["figures/roc.pdf", "tables/the-auc.csv", "tables/the-auc.tex"]
    assert (tmp_path / "tables" / "the-auc.csv").read_text() == "Model,AUC\nAll features,0.5\n"
    assert (tmp_path / "figures" / "roc.pdf").read_bytes().startswith(b"%PDF")
    captions = json.loads((tmp_path / "captions.json").read_bytes())["exported"]
    assert captions["figures/roc.pdf"] == "Synthetic lesions. A curve."


def test_cell_executed_again_replaces_its_exports(tmp_path):
    exports.start_exports(tmp_path)
    for cell_key in ("first", "second", "first"):
        exports.release_cell_exports(cell_key)
        display.show_table(TABLE, "A.")
    assert list_files(tmp_path) == ["tables/a-2.csv", "tables/a-2.tex", "tables/a.csv", "tables/a.tex"]


def test_new_run_replaces_only_indexed_files(tmp_path):
    (tmp_path / "tables").mkdir()
    (tmp_path / "tables" / "a.csv").write_text("the user's")
    exports.start_exports(tmp_path)
    display.show_table(TABLE, "A.")
    exports.start_exports(tmp_path)
    assert list_files(tmp_path) == ["tables/a.csv"]
    assert (tmp_path / "tables" / "a.csv").read_text() == "the user's"


def test_start_exports_rejects_unrelated_captions_file(tmp_path):
    (tmp_path / "captions.json").write_text("[]")
    with pytest.raises(DermError, match="that no run wrote"):
        exports.start_exports(tmp_path)
