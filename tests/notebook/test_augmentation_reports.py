"""The report sections on image generation, augmentation effects and model ranking, on a hand-made record."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from derm_utils.notebook import augmentation_effects, model_ranking
from derm_utils.notebook.image_generation import build_quality_table, build_selection_table, check_selected_generators
from derm_utils.records.evaluation import apply_threshold, compute_metrics
from derm_utils.records.record import Evaluation, Record

TITLES = {"perfect": "Perfect", "weak": "Weak"}


@pytest.fixture(scope="module")
def record():
    """Two equal folds, in which `perfect` has AUC 1, and `weak` has AUC 0.75 and predicts no positive."""
    labels = np.tile([0, 0, 1, 1], 2)
    scores = {"perfect": [0.1, 0.2, 0.8, 0.9], "weak": [0.1, 0.3, 0.2, 0.4]}
    models = {name: apply_threshold(np.tile(score, 2), 0.5) for name, score in scores.items()}
    evaluation = Evaluation("toy", "binary", "strict", ["no", "yes"], labels, np.arange(8), np.arange(8) // 4, models)
    return Record("chapter", "toy", "demo", True, [], {}, [evaluation], compute_metrics([evaluation], 0), {})


@pytest.fixture
def tables(monkeypatch):
    displayed = []
    for module in (augmentation_effects, model_ranking):
        monkeypatch.setattr(module, "show_table", lambda table, caption: displayed.append(table))
    return displayed


def test_gain_fractions_skip_protocols_that_were_not_run(record, tables):
    titles = {("paper", "perfect"): "Pooled", ("strict", "perfect"): "Split"}
    augmentation_effects.show_gain_fractions(record, titles, "", baseline="weak", published_gain=0.5)
    ((title, gain, fraction),) = tables[0].to_numpy()
    assert (title, gain[:7], fraction) == ("Split", "0.250 (", "50%")


def test_augmentation_table_lists_fold_aucs(record, tables):
    augmentation_effects.show_augmentation_table(record, TITLES, baseline="weak", samples_seen=1)
    assert tables[0]["In each fold"].to_dict() == {"Perfect": "1.000, 1.000", "Weak": "0.750, 0.750"}


def test_positives_by_diagnosis_count_indices_beyond_dataset_as_synthetic(record, tables):
    dataset = SimpleNamespace(cases=pd.DataFrame({"diagnosis": ["nv", "nv", "mel", "nv", "mel", "mel"]}))
    test_indices = [np.array([0, 1, 2, 6]), np.array([3, 4, 5, 7])]
    counts = augmentation_effects.count_positives_by_diagnosis(dataset, record.evaluations[0], test_indices, "perfect")
    augmentation_effects.show_positives_by_diagnosis(counts, "")
    assert tables[0]["strict"].to_dict() == {"mel": "67% of 3", "nv": "0% of 3", "GAN-generated": "100% of 2"}


def test_significance_table_gives_first_models_gain_over_each_other(record, tables):
    model_ranking.show_significance_table(record, "strict", TITLES, "", fold_count=2, published=pd.Series())
    assert tables[0]["AUC gain"].str[:5].to_dict() == {"Perfect": "", "Weak": "0.250"}


def test_decision_matrix_replaces_undefined_precision_with_zero(record):
    matrix = model_ranking.build_decision_matrix(record, "strict", TITLES, ["precision", "auc"])
    assert matrix.T.to_dict("list") == {"Perfect": [1, 1], "Weak": [0, 0.75]}


def test_weighted_ranking_reports_sensitivity_to_weights(tables):
    matrix = pd.DataFrame([[0.1, 0.1], [1, 0.5], [0.4, 1]], index=["dominated", "first", "second"])
    model_ranking.show_weighted_ranking(matrix, np.matmul, "")
    actual = list(tables[0]["Ranks, other weights"].items())
    assert actual == [("first", "1 to 2"), ("second", "1 to 2"), ("dominated", "3 to 3")]


def test_quality_table_leaves_generator_only_metrics_blank_for_real_images():
    shared = {"fid": 12.4, "kid": 0.0123, "inception_score": np.nan, "nearest": 3.14, "copies": 0}
    generator = {"source": "gan", "auc": 0.9, "low": 0.8, "high": 1.0, "equivariance": 40.2}
    table = build_quality_table(pd.DataFrame([shared | generator, shared | {"source": "held_out"}]), {"gan": "GAN"})
    assert table.loc["GAN"].tolist() == ["12", "0.012", "undefined", "0.900 (0.800 to 1.000)", "3.1", 0, "40"]
    assert table.loc["Held-out images"].tolist() == ["12", "0.012", "undefined", "", "3.1", 0, ""]


def make_fid_history(second_fold_fids):
    rows = [
        (training_set, generator, epoch, fid, 10.0, 0.0)
        for training_set, final_fids in {"One": [50, 80], "Two": second_fold_fids}.items()
        for generator, final_fid in zip(TITLES, final_fids, strict=True)
        for epoch, fid in enumerate([300, final_fid])
    ]
    return pd.DataFrame(rows, columns=["training_set", "generator", "epoch", "fid", "floor", "copy_fraction"])


def test_selection_table_names_each_training_sets_generator():
    table = build_selection_table(make_fid_history([310, 70]), TITLES)
    expected = {"One": ["50", "80", "10", "Perfect"], "Two": ["310 (not valid)", "70", "10", "Weak"]}
    assert table.T.to_dict("list") == expected


@pytest.mark.parametrize(("second_fold_fids", "expected"), [([310, 70], True), ([310, 320], False)])
def test_generator_check_needs_a_valid_generator_in_every_training_set(second_fold_fids, expected):
    assert check_selected_generators(make_fid_history(second_fold_fids), TITLES).passed is expected
