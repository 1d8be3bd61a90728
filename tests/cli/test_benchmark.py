"""`derm splits` and `derm compare --scoreboard`, on the book's own folds and record."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from derm_utils.cli import benchmark as benchmark_module
from derm_utils.cli.app import main
from derm_utils.cli.benchmark import load_benchmark, read_benchmark_scores
from derm_utils.cli.score_table import ScoreOptions
from derm_utils.core.errors import DermError
from derm_utils.records.evaluation import apply_threshold, build_evaluation
from derm_utils.records.fixed_folds import align_fold_table, load_scoreboard_records, read_fixed_folds
from tests.toy_records import make_dataset, make_record

DATA = make_dataset()
FOLDS = np.arange(40) // 2 % 5
ORDER = np.argsort(FOLDS, kind="stable")
SCORES = np.random.default_rng(0).random(40).astype(np.float32)


@pytest.fixture
def toy_benchmark(monkeypatch):
    models = {"method": apply_threshold(SCORES[ORDER], 0.5), "method_control": apply_threshold(SCORES, 0.5)}
    evaluation = build_evaluation(DATA, ORDER, "strict", models, FOLDS[ORDER])
    record = make_record([evaluation], tables={"entries": pd.DataFrame({"model": ["method"], "title": ["Method"]})})
    monkeypatch.setattr(benchmark_module, "load_scoreboard_records", lambda: [record])
    monkeypatch.setattr(benchmark_module, "read_fixed_folds", lambda _: DATA.cases.assign(fold=FOLDS))
    return load_benchmark("toy")


@pytest.fixture
def read_user_scores(toy_benchmark, tmp_path):
    def read_table(table):
        table.to_csv(tmp_path / "mine.csv", index=False)
        return read_benchmark_scores(tmp_path / "mine.csv", toy_benchmark, ScoreOptions())

    return read_table


def make_user_table(**columns):
    return pd.DataFrame({"image": DATA.cases["image"], **(columns or {"mine": SCORES})})


def test_splits_prints_fixed_folds_without_the_dataset(capsys):
    assert main(["splits", "ham10000"]) == 0
    header, *lines = capsys.readouterr().out.splitlines()
    table = pd.DataFrame([line.split(",") for line in lines], columns=header.split(","))
    assert list(table.columns) == ["image", "fold", "group"]
    assert table["image"].nunique() == len(table) == 10_015
    assert set(table["fold"]) == set("01234")
    assert table.groupby("group")["fold"].nunique().max() == 1


def test_fixed_folds_match_every_recorded_scoreboard():
    records = [record for record in load_scoreboard_records() if record.dataset == "ham10000"]
    assert records
    for record in records:
        assert align_fold_table(read_fixed_folds("ham10000"), record.evaluations[0]) is not None


def test_read_benchmark_scores_aligns_shuffled_paths_by_image_id(read_user_scores):
    table = make_user_table(fold=FOLDS + 1, mine=SCORES).assign(
        image="data/" + DATA.cases["image"].str.lower() + ".jpg"
    )
    actual = read_user_scores(table.sample(frac=1, random_state=0))
    assert list(actual.scores) == ["mine", "method"]
    np.testing.assert_allclose(actual.scores["mine"], actual.scores["method"], rtol=1e-6)


def test_read_benchmark_scores_removes_offsets_between_folds(read_user_scores):
    actual = read_user_scores(make_user_table(mine=DATA.labels + 10.5 * FOLDS))
    assert roc_auc_score(actual.label, actual.get_ranking_scores()["mine"]) == 1


@pytest.mark.parametrize(("negative", "positive"), [("p0", "p1"), ("NV", "MEL")])
def test_read_benchmark_scores_selects_melanoma_column(read_user_scores, negative, positive):
    actual = read_user_scores(make_user_table(**{negative: 1 - SCORES, positive: SCORES}))
    assert list(actual.scores) == [positive, "method"]


def test_read_benchmark_scores_renames_model_with_recorded_name(read_user_scores):
    assert list(read_user_scores(make_user_table(method=SCORES)).scores) == ["method (yours)", "method"]


def test_read_benchmark_scores_reports_different_labels(read_user_scores):
    labels = DATA.labels
    labels[3] = 0
    (note,) = read_user_scores(make_user_table(label=labels, mine=SCORES)).notes
    assert note.endswith("for 1 image: IMG_003.")


def test_read_benchmark_scores_names_missing_repeated_and_unknown_images(read_user_scores):
    table = make_user_table().replace({"IMG_003": "IMG_004", "IMG_005": "selfie"})
    expected = "2 images missing: IMG_003, IMG_005.\n1 image repeated: IMG_004.\n1 image not in toy: selfie."
    with pytest.raises(DermError, match=expected):
        read_user_scores(table)


def test_read_benchmark_scores_rejects_other_folds(read_user_scores):
    with pytest.raises(DermError, match="'kfold' differs from the scoreboard's folds.*derm splits toy"):
        read_user_scores(make_user_table(kfold=np.arange(40) % 5, mine=SCORES))


def test_load_benchmark_lists_recorded_datasets(toy_benchmark):
    with pytest.raises(DermError, match="No scoreboard is recorded on 'ph2'. Recorded datasets: toy"):
        load_benchmark("ph2")


@pytest.mark.slow
def test_compare_scoreboard_tests_user_model_and_saves_curves(toy_benchmark, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    make_user_table().to_csv("mine.csv", index=False)
    assert main(["compare", "mine.csv", "--scoreboard", "toy", "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert {name: model["recorded"] for name, model in result["models"].items()} == {"mine": False, "method": True}
    assert result["models"]["mine"]["pooled_auc"] == pytest.approx(roc_auc_score(DATA.labels, SCORES))
    assert [(pair["a"], pair["b"], pair["p"]) for pair in result["pairs"]] == [("mine", "method", 1)]
    assert Path(result["figure"]).read_bytes().startswith(b"\x89PNG")
