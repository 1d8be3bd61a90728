"""Fixed folds, and the reuse of recorded scoreboard entries."""

import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from derm_utils.core.settings import ChapterSettings
from derm_utils.data.splits import Split, assign_folds
from derm_utils.records import recorded_entries
from derm_utils.records.evaluation import apply_threshold, build_evaluation
from derm_utils.records.fixed_folds import apply_fixed_groups, assign_scoreboard_folds
from derm_utils.records.recorded_entries import (
    build_entry_result,
    build_entry_tables,
    describe_entries,
    load_recorded_entries,
)
from derm_utils.records.scoreboard import ScoreboardMethod
from derm_utils.records.storage import save_record
from tests.tiny_book import write_chapter
from tests.toy_records import make_dataset, make_record

DATA = make_dataset()
FOLDS = np.arange(40) // 2 % 5
SPLITS = [Split(*[np.flatnonzero(fold == FOLDS)] * 4) for fold in range(5)]
METHOD = ScoreboardMethod("Stub", "none", 32, prepare=len, fit=len)
METHODS = dict.fromkeys(["probe", "first", "second"], METHOD)
SETTINGS = ChapterSettings(profile="laptop", dataset="toy")


@pytest.fixture
def fixed_folds(book):
    directory = book / "book" / "results" / "folds"
    directory.mkdir(parents=True)
    DATA.cases.assign(fold=FOLDS)[["image", "fold", "group"]].to_csv(directory / "toy.csv", index=False)


@pytest.fixture(params=[True, False], ids=["with code hashes", "without code hashes"])
def recorded_book(book, fixed_folds, request, tmp_path, monkeypatch):
    write_chapter(book, "board", "run = 1", ["runs-entries"], method="pool = 1")
    for name in ("first", "second"):
        write_chapter(book, name, "entry = 1", ["scoreboard"], method="scale = 1")
    shutil.copytree(book / "notebooks", tmp_path / "unedited")
    monkeypatch.setattr(
        recorded_entries, "find_unedited_notebook", lambda name: tmp_path / "unedited" / f"{name}.ipynb"
    )

    predictions = dict.fromkeys(["proposed", "control"], apply_threshold(np.linspace(0, 1, 40), 0.5))
    fold_results = [{"prepare_seconds": 1, "fit_seconds": 2}] * 5
    results = [build_entry_result(name, METHOD, name != "probe", predictions, fold_results) for name in METHODS]
    tables = build_entry_tables(results)
    if not request.param:
        tables["entries"] = tables["entries"].drop(columns=["code_hash", "is_reused"])
    models = {name: prediction for result in results for name, prediction in result.predictions.items()}
    evaluation = build_evaluation(DATA, np.argsort(FOLDS, kind="stable"), "strict", models, np.sort(FOLDS))
    record = make_record([evaluation], chapter="board", tables=tables)
    save_record(record, book / "book" / "results" / "board" / "toy-laptop.json.gz")
    return book


def test_fixed_folds_ignore_groups_and_order_of_other_files(fixed_folds):
    cases = DATA.cases.assign(group=np.arange(40) // 4)[::-1].reset_index(drop=True)
    data = apply_fixed_groups(replace(DATA, cases=cases))
    np.testing.assert_array_equal(assign_scoreboard_folds(data), FOLDS[::-1])
    assert len(set(data.groups)) == 40
    assert "duplicates link 40 images across the fixed folds" in data.problems[0]


@pytest.mark.parametrize(("image_count", "fold_count", "seed"), [(40, 5, 1), (40, 4, 0), (42, 5, 0)])
def test_assign_scoreboard_folds_computes_other_folds(fixed_folds, image_count, fold_count, seed):
    data = apply_fixed_groups(make_dataset(image_count))
    expected = assign_folds(data, np.arange(image_count), "strict", fold_count, seed)
    np.testing.assert_array_equal(assign_scoreboard_folds(data, fold_count, seed), expected)


def test_load_recorded_entries_omits_only_new_entry_on_other_files(recorded_book):
    write_chapter(recorded_book, "third", "entry = 1", ["scoreboard"])
    actual = load_recorded_entries(SETTINGS, make_dataset(fingerprint="originals"), SPLITS, METHODS | {"third": METHOD})
    assert list(actual) == ["probe", "first", "second"]
    assert list(actual["first"].predictions) == ["first", "first_control"]


@pytest.mark.parametrize(("chapter", "expected"), [("first", ["probe", "second"]), ("board", [])])
def test_load_recorded_entries_omits_edited_methods(recorded_book, chapter, expected):
    path = recorded_book / "notebooks" / f"{chapter}.ipynb"
    path.write_text(path.read_text().replace("scale = 1", "scale = 2").replace("pool = 1", "pool = 2"))
    assert list(load_recorded_entries(SETTINGS, DATA, SPLITS, METHODS)) == expected


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"rerun": ["first"]}, ["probe", "second"]),
        ({"settings": SETTINGS.model_copy(update={"profile": "paper"})}, ["probe"]),
        ({"settings": SETTINGS.model_copy(update={"profile": "gpu"}), "methods": {"first": METHOD}}, ["second"]),
        ({"settings": SETTINGS.model_copy(update={"seed": 1})}, []),
        ({"methods": METHODS | {"probe": replace(METHOD, image_size=64)}}, ["first", "second"]),
        ({"baseline_parameters": ["dataset"]}, ["first", "second"]),
        ({"splits": SPLITS[1:]}, []),
        ({"data": replace(DATA, cases=DATA.cases.assign(label=1 - DATA.labels))}, []),
        ({"data": replace(DATA, name="other", fingerprint="other")}, []),
    ],
)
def test_load_recorded_entries_requires_same_conditions(recorded_book, changes, expected):
    arguments = {"settings": SETTINGS, "data": DATA, "splits": SPLITS, "methods": METHODS}
    assert list(load_recorded_entries(**arguments | changes)) == expected


def test_load_recorded_entries_is_disabled_by_environment(recorded_book, monkeypatch):
    monkeypatch.setenv("DERM_REUSE_ENTRIES", "0")
    assert load_recorded_entries(SETTINGS, DATA, SPLITS, METHODS) == {}


def test_describe_entries_keeps_provenance_of_reused_entry(recorded_book):
    reused = load_recorded_entries(SETTINGS, DATA, SPLITS, METHODS)["first"]
    computed = build_entry_result("second", METHOD, True, {}, [{"prepare_seconds": 1, "fit_seconds": 2}])
    record = make_record([], profile="gpu", tables=build_entry_tables([reused, computed]), date="2028-05-06")
    expected = pd.DataFrame(
        {"profile": ["laptop", "gpu"], "date": ["2027-01-02", "2028-05-06"], "is_reused": [True, False]}
    )
    assert describe_entries(record)[expected.columns].to_dict("list") == expected.to_dict("list")
