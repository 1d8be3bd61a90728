import shutil
import subprocess
from types import SimpleNamespace

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from derm_utils.core.cells import load_settings
from derm_utils.core.errors import DermError
from derm_utils.notebook import change_effect
from derm_utils.records import unedited
from derm_utils.records.evaluation import apply_threshold, build_evaluation
from derm_utils.records.method_hash import compute_method_hash
from derm_utils.records.storage import load_record, save_record
from tests.helpers import ROOT
from tests.tiny_book import SETTINGS, write_chapter
from tests.toy_records import make_dataset, make_record

DATA = make_dataset()
NOISE = np.random.default_rng(0).random(40)
METHOD = "SIGNAL = 0"
WORK = """from derm_utils.records.storage import save_record
from tests.toy_records import make_record
def finish_run():
    record = make_record([], parameters={"count": settings.count, "signal": SIGNAL})
    save_record(record, settings.output_dir / "record.json.gz")
finish_run()"""


def make_run(signal, rows=np.arange(40), **provenance):  # noqa: B008
    models = {"control": apply_threshold(NOISE[rows], 0.5)}
    models["proposed"] = apply_threshold((NOISE + signal * DATA.labels)[rows], 0.5)
    return make_record([build_evaluation(DATA, rows, "strict", models)], **provenance)


@pytest.fixture
def original_book(book, tmp_path, monkeypatch):
    """The book from which `book` was copied, as by `derm init`."""
    write_chapter(book, "tiny", WORK, method=METHOD)
    original = shutil.copytree(book, tmp_path / "original")
    monkeypatch.setattr(unedited, "get_original_book_directory", lambda: original)
    monkeypatch.setattr(unedited, "hash_software", lambda: "software")
    return original


@pytest.fixture
def page(book, original_book, monkeypatch):
    """`finish(method, signal)` ends a run whose kernel executed `method`. The unedited notebook has signal 0."""
    page = SimpleNamespace(texts=[], tables=[], executions=[], history=[])

    def execute_notebook(notebook_path, parameters, record_path):
        page.executions.append(parameters)
        save_record(make_run(0), record_path)

    def finish_run(method, signal, count=6, extra_cells=(), **options):
        page.history[:] = ["", f"count = {count}", SETTINGS, method, *extra_cells, WORK]
        method_hash = compute_method_hash(book / "notebooks" / "tiny.ipynb", page.history)
        settings = load_settings("tiny", {"count": count, "output_dir": "run"})
        change_effect.show_change_effect(settings, make_run(signal, method_hash=method_hash, **options))

    page.finish = finish_run
    monkeypatch.delenv("DERM_COMPARE_EDITS", raising=False)
    monkeypatch.setattr(unedited, "_execute_notebook", execute_notebook)
    monkeypatch.setattr(change_effect, "get_ipython", lambda: SimpleNamespace(user_ns={"In": page.history}))
    monkeypatch.setattr(change_effect, "show_markdown", lambda text: page.texts.append(text.replace("\\", "")))
    monkeypatch.setattr(change_effect, "show_table", lambda table, *_, **__: page.tables.append(table))
    return page


def test_show_change_effect_is_silent_for_unedited_method(page):
    page.finish("SIGNAL=0  # a comment", signal=0)
    assert (page.texts, page.executions) == ([], [])


@pytest.mark.parametrize(("signal", "answer"), [(1, "Yes"), (-1, "No,"), (0.01, "These cases cannot tell")])
def test_show_change_effect_reports_paired_auc_difference(page, signal, answer):
    page.finish("SIGNAL = 1", signal)
    expected = roc_auc_score(DATA.labels, NOISE + signal * DATA.labels) - roc_auc_score(DATA.labels, NOISE)
    assert page.texts[0].startswith(f"**Did my change help?** {answer}")
    assert page.tables[0]["Model"].tolist() == ["proposed"]
    assert float(page.tables[0]["Change in AUC"][0].split()[0]) == pytest.approx(expected, abs=6e-4)
    assert load_record("run/unedited.json.gz").evaluations


def test_show_change_effect_reuses_earlier_unedited_run(page):
    page.finish(METHOD, signal=0)
    page.finish("SIGNAL = 1", signal=1)
    assert (len(page.tables), page.executions) == (1, [])


@pytest.mark.parametrize("earlier_run", [{"count": 7}, {"extra_cells": ["labels = None"]}])
def test_show_change_effect_ignores_run_with_other_settings_or_code(page, earlier_run):
    page.finish(METHOD, signal=0, **earlier_run)
    page.finish("SIGNAL = 1", signal=1)
    page.finish("SIGNAL = 2", signal=2)
    assert page.executions == [{"count": "6", "dataset": "drawn", "profile": "demo", "seed": "0"}]


def test_show_change_effect_reports_edit_without_effect(page):
    page.finish("SIGNAL = 0.0", signal=0)
    assert "changed no prediction" in page.texts[0]


def test_show_change_effect_reports_different_test_cases(page):
    page.finish("SIGNAL = 1", signal=1, rows=np.arange(20))
    assert "no test set in common" in page.texts[0]


def test_show_change_effect_is_disabled_by_environment(page, monkeypatch):
    monkeypatch.setenv("DERM_COMPARE_EDITS", "0")
    page.finish("SIGNAL = 1", signal=1)
    assert (page.texts, page.executions) == ([], [])


@pytest.mark.parametrize("layout", ["initialized", "clone", "archive"])
def test_find_unedited_notebook_ignores_saved_edit(book, original_book, monkeypatch, layout):
    expected = (book / "notebooks" / "tiny.ipynb").read_bytes()
    if layout != "initialized":
        monkeypatch.setattr(unedited, "get_original_book_directory", lambda: book)
    if layout == "clone":
        for command in (["init"], ["add", "."], ["-c", "user.name=a", "-c", "user.email=a@b", "commit", "-m", "a"]):
            subprocess.run(["git", *command], check=True, capture_output=True)
    unedited.save_unedited_notebooks()
    write_chapter(book, "tiny", WORK, method="SIGNAL = 1")
    unedited.save_unedited_notebooks()
    assert unedited.find_unedited_notebook("tiny").read_bytes() == expected
    assert unedited.find_unedited_notebook("my_paper") is None


@pytest.mark.slow
def test_load_unedited_run_executes_original_notebook_with_same_settings(book, original_book, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    write_chapter(book, "tiny", WORK, method="SIGNAL = 1")
    notebook_path = unedited.find_unedited_notebook("tiny")
    actual = unedited.load_unedited_run(notebook_path, load_settings("tiny", {"count": 9}), make_run(1))
    assert actual.provenance["parameters"] == {"count": 9, "signal": 0}


def test_load_unedited_run_reports_cause_of_failure(original_book, monkeypatch):
    notebook_path = unedited.find_unedited_notebook("tiny")
    failure = SimpleNamespace(returncode=1, stderr="progress\nderm: out of memory\n")
    monkeypatch.setattr(unedited.subprocess, "run", lambda *_, **__: failure)
    with pytest.raises(DermError, match="The unedited tiny failed with the same settings: out of memory$"):
        unedited.load_unedited_run(notebook_path, load_settings("tiny", {}), make_run(1))
