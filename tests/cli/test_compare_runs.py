import json
from dataclasses import replace

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from derm_utils.cli.app import main
from derm_utils.records.evaluation import apply_threshold, build_evaluation
from derm_utils.records.record import Prediction
from derm_utils.records.storage import RECORD_NAME, save_record
from tests.toy_records import make_dataset, make_record

DATA = make_dataset()
ROWS = np.arange(20)
LABELS = DATA.labels[ROWS]
SCORES = np.random.default_rng(0).random((2, 20))


def make_evaluation(scores, rows=ROWS, protocol="strict", model="proposed", fold=None):
    return build_evaluation(DATA, rows, protocol, {model: apply_threshold(scores, 0.9)}, fold)


@pytest.fixture
def compare_runs(tmp_path, capsys):
    def run_command(first, second, *options, names=("before", "after")):
        for name, record in zip(names, (first, second), strict=True):
            save_record(record if hasattr(record, "chapter") else make_record(record), tmp_path / name / RECORD_NAME)
        status = main(["compare", str(tmp_path / names[0]), str(tmp_path / names[1] / RECORD_NAME), "--json", *options])
        output = capsys.readouterr()
        return output.err if status else json.loads(output.out)

    return run_command


def test_compare_runs_pairs_proposed_models_under_strict(compare_runs):
    paper_evaluation = make_evaluation(LABELS * 1.0, protocol="paper")
    result = compare_runs(*([paper_evaluation, make_evaluation(scores)] for scores in SCORES))
    (pair,) = result["pairs"]
    assert (pair["a"], pair["b"]) == ("before", "after")
    assert [pair["auc_a"], pair["auc_b"]] == pytest.approx([roc_auc_score(LABELS, scores) for scores in SCORES])


def test_compare_runs_uses_recorded_decisions(compare_runs):
    result = compare_runs(*([make_evaluation(scores)] for scores in SCORES))
    assert result["models"]["before"]["accuracy"] == np.mean((SCORES[0] >= 0.9) == LABELS)


def test_compare_runs_selects_protocol_and_model(compare_runs):
    evaluations = [make_evaluation(SCORES[0]), make_evaluation(LABELS * 1.0, protocol="paper", model="control")]
    assert (
        compare_runs(evaluations, evaluations, "--protocol", "paper", "--models", "control")["pairs"][0]["auc_a"] == 1
    )


def test_compare_runs_ranks_within_folds(compare_runs):
    folds = ROWS // 10
    evaluations = [make_evaluation(0.1 * LABELS + 0.5 * folds, fold=folds)]
    assert compare_runs(evaluations, evaluations)["pairs"][0]["auc_a"] == 1


def test_compare_runs_scores_melanoma_against_other_classes(compare_runs):
    labels = ROWS % 3
    scores = np.random.default_rng(0).dirichlet([1, 1, 1], 20)
    models = {"proposed": Prediction(scores, scores.argmax(1))}
    evaluations = [replace(make_evaluation(SCORES[0]), classes=["bcc", "nv", "mel"], label=labels, models=models)]
    actual = compare_runs(evaluations, evaluations)["pairs"][0]["auc_a"]
    assert actual == pytest.approx(roc_auc_score(labels == 2, scores[:, 2]))


def test_compare_runs_distinguishes_equal_directory_names(compare_runs):
    evaluations = [make_evaluation(SCORES[0])]
    assert list(compare_runs(evaluations, evaluations, names=("a/run", "b/run"))["models"]) == ["a/run", "b/run"]


def test_compare_runs_rejects_other_images_with_equal_labels(compare_runs):
    error = compare_runs([make_evaluation(SCORES[0])], [make_evaluation(SCORES[1], rows=ROWS + 20)])
    assert "no test set in common" in error


@pytest.mark.parametrize(("seed", "is_paired"), [(0, True), (1, False)])
def test_compare_runs_without_case_hashes_requires_same_seed(compare_runs, seed, is_paired):
    evaluations = [replace(make_evaluation(SCORES[0]), case_hash=None)]
    result = compare_runs(make_record(evaluations), make_record(evaluations, seed=seed))
    assert isinstance(result, dict) == is_paired


def test_compare_runs_lists_shared_models_for_unknown_name(compare_runs):
    evaluations = [make_evaluation(SCORES[0])]
    assert "Shared models: proposed" in compare_runs(evaluations, evaluations, "--models", "other")
