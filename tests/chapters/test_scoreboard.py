import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.metrics import roc_auc_score, roc_curve

from derm_utils.core.cache import compute_cached_arrays
from derm_utils.core.cells import load_definitions, load_settings
from derm_utils.core.errors import DermError
from derm_utils.data.dataset import Dataset
from derm_utils.data.load import load_dataset
from derm_utils.data.splits import Split, split_dataset
from derm_utils.records.record import Evaluation, Prediction
from derm_utils.records.scoreboard import (
    ScoreboardMethod,
    load_scoreboard_data,
    load_scoreboard_methods,
    run_scoreboard_method,
)
from derm_utils.stats.metrics import Scorer
from tests.helpers import corrupt_test_rows

PAPERS = ["aquila", "bioskinnet", "hybrid_gan", "ssgan", "stacking"]
NO_INDICES = np.arange(0)
TOY_SPLITS = [
    Split(np.arange(4), np.arange(4, 8), np.arange(8, 12), NO_INDICES),
    Split(np.arange(8, 12), np.arange(4), np.arange(4, 8), NO_INDICES),
]


@pytest.fixture(scope="module")
def chapter():
    return load_definitions("scoreboard")


@pytest.fixture(scope="module")
def synthetic_data():
    return load_dataset("drawn", size=32)


@pytest.fixture
def toy_data(tmp_path, monkeypatch):
    """Twelve noise images, with an empty cache."""
    monkeypatch.setenv("DERM_CACHE", str(tmp_path / "cache"))
    cases = pd.DataFrame({"label": [0, 1] * 6, "diagnosis": ["nv", "mel"] * 6, "path": "", "mask": ""})
    pixels = np.random.default_rng(0).integers(0, 256, (12, 32, 32, 3), np.uint8)
    return Dataset("toy", "binary", ("nv", "mel"), cases, pixels, pixels)


def compute_brightness(pixels):
    return pixels.mean((1, 2, 3)) / 255


def yield_prepared_scores(scores, data, split):
    yield "proposed", scores[split.test]


def make_method(prepare=compute_brightness, fit=yield_prepared_scores):
    return ScoreboardMethod(title="Stub", network="none", image_size=32, prepare=prepare, fit=fit)


def append_to_log(log_path):
    with log_path.open("a") as file:
        file.write("called\n")
    return {"value": 1}


@pytest.mark.slow
def test_make_splits_keeps_groups_whole_and_tests_each_image_once(chapter, synthetic_data):
    splits = chapter.make_splits(synthetic_data, fold_count=5, seed=0)
    assert sorted(np.concatenate([split.test for split in splits])) == list(range(len(synthetic_data)))
    for split in splits:
        subsets = [split.train, split.validation, split.test]
        assert sum(len(set(synthetic_data.groups[indices])) for indices in subsets) == len(set(synthetic_data.groups))


@pytest.mark.slow
def test_make_splits_starts_with_holdout_test_set(chapter, synthetic_data):
    """The comparison with the fine-tuned model depends on this."""
    without_official_split = replace(synthetic_data, cases=synthetic_data.cases.assign(split=""))
    expected = split_dataset(without_official_split, "strict", 0).test
    np.testing.assert_array_equal(chapter.make_splits(synthetic_data, fold_count=5, seed=0)[0].test, expected)


@pytest.mark.slow
def test_load_scoreboard_data_samples_whole_groups_with_their_pixels(chapter, synthetic_data):
    actual = load_scoreboard_data(chapter.settings, max_images=120, size=32)
    is_sampled = np.isin(synthetic_data.groups, actual.groups)
    assert len(actual) == pytest.approx(120, abs=10)
    np.testing.assert_array_equal(actual.pixels, synthetic_data.pixels[is_sampled])


def test_run_scoreboard_method_masks_test_labels_and_diagnoses(toy_data):
    def yield_labels(_, data, split):
        yield "proposed", ((data.labels + (data.cases["diagnosis"] == "mel").to_numpy()) / 2)[split.test]

    (result,) = run_scoreboard_method(make_method(fit=yield_labels), toy_data, TOY_SPLITS[:1])
    assert result["proposed"].tolist() == [0, 1, 0, 1, 0, 0, 0, 0]


def test_run_scoreboard_method_returns_every_named_score(toy_data):
    def yield_two_models(brightness, data, split):
        yield "proposed", brightness[split.test]
        yield "control", 1 - brightness[split.test]

    (result,) = run_scoreboard_method(make_method(fit=yield_two_models), toy_data, TOY_SPLITS[:1])
    np.testing.assert_allclose(result["proposed"] + result["control"], 1)


def test_run_scoreboard_method_prepares_once_in_empty_cache(toy_data, tmp_path):
    log_path = tmp_path / "log"

    def prepare_with_cache(pixels):
        compute_cached_arrays(append_to_log, log_path)
        return compute_brightness(pixels)

    compute_cached_arrays(append_to_log, log_path)
    run_scoreboard_method(make_method(prepare_with_cache), toy_data, TOY_SPLITS)
    assert log_path.read_text().count("called") == 2


def test_run_scoreboard_method_restores_completed_folds(toy_data, tmp_path):
    log_path = tmp_path / "log"

    def prepare_with_cache(pixels):
        compute_cached_arrays(append_to_log, log_path)  # its files in the scratch cache are not inputs
        return compute_brightness(pixels)

    expected = run_scoreboard_method(make_method(prepare_with_cache), toy_data, TOY_SPLITS)
    actual = run_scoreboard_method(make_method(prepare_with_cache), toy_data, TOY_SPLITS)
    assert [result["fit_seconds"] for result in actual] == [result["fit_seconds"] for result in expected]
    assert log_path.read_text().count("called") == 1


@pytest.mark.parametrize("reader", ["prepare", "fit", "cached_function"])
def test_run_scoreboard_method_reruns_every_fold_when_input_file_changes(toy_data, tmp_path, reader):
    csv_path = tmp_path / "scores.csv"

    def read_scores():
        return {"score": pd.read_csv(csv_path)["score"].to_numpy()}

    def yield_file_scores(_, data, split):
        arrays = compute_cached_arrays(read_scores) if reader == "cached_function" else read_scores()
        yield "proposed", arrays["score"][split.test]

    method = (
        make_method(prepare=lambda _: read_scores()["score"])
        if reader == "prepare"
        else make_method(fit=yield_file_scores)
    )
    for expected in (0.25, 0.75):
        pd.DataFrame({"score": [expected] * len(toy_data)}).to_csv(csv_path)
        results = run_scoreboard_method(method, toy_data, TOY_SPLITS)
        assert [set(result["proposed"]) for result in results] == [{expected}, {expected}]


def test_run_scoreboard_method_gives_same_fold_result_with_unseeded_global_generator(toy_data, tmp_path, monkeypatch):
    def yield_random_scores(prepared, data, split):
        yield "proposed", prepared * np.random.random(len(split.test))  # noqa: NPY002

    method = make_method(prepare=lambda _: np.random.random(), fit=yield_random_scores)  # noqa: NPY002
    _, expected = run_scoreboard_method(method, toy_data, TOY_SPLITS)
    monkeypatch.setenv("DERM_CACHE", str(tmp_path / "other cache"))
    (actual,) = run_scoreboard_method(method, toy_data, TOY_SPLITS[1:])
    np.testing.assert_array_equal(actual["proposed"], expected["proposed"])


@pytest.mark.parametrize(
    ("name", "scores", "message"),
    [
        ("proposed", np.full(8, 2.0), "must yield a probability.*contains 2.0"),
        ("proposed", np.full(8, np.nan), "must yield a probability.*contains nan"),
        ("proposed", np.zeros(7), r"each of the 8 rows.*has shape \(7,\)"),
        ("mine", np.zeros(8), r"named 'proposed', but yields only \['mine'\]"),
    ],
)
def test_run_scoreboard_method_rejects_invalid_scores(toy_data, name, scores, message):
    with pytest.raises(DermError, match=f"Stub.*{message}"):
        run_scoreboard_method(make_method(fit=lambda *_: iter([(name, scores)])), toy_data, TOY_SPLITS)


@pytest.mark.slow
def test_scoreboard_methods_are_cacheable_with_same_key_in_every_process():
    code = """
from derm_utils.core import compute_hash
from derm_utils.records import scoreboard
key = compute_hash(scoreboard.load_scoreboard_methods("demo", 0), scoreboard._prepare_images, scoreboard._fit_fold)
assert not key.uncacheable_reason, key.uncacheable_reason
print(key)
"""
    command = [sys.executable, "-c", code]
    processes = [
        subprocess.Popen(command, env=os.environ | {"PYTHONHASHSEED": seed}, stdout=subprocess.PIPE) for seed in "12"
    ]
    first_key, second_key = (process.communicate()[0] for process in processes)
    assert first_key
    assert first_key == second_key


@pytest.mark.slow
@pytest.mark.parametrize("profile", ["demo", "laptop", "gpu", "paper"])
def test_load_scoreboard_methods_includes_every_paper(profile):
    assert set(PAPERS) <= set(load_scoreboard_methods(profile, 0))


def test_list_backbones_includes_selected_chapters():
    settings = load_settings("scoreboard", {"chapters": "bioskinnet", "probe_backbone": "vgg16.tv_in1k"})
    assert settings.list_backbones() == ["vgg16.tv_in1k", "resnet18.a1_in1k"]


def test_list_backbones_rejects_unknown_chapter():
    with pytest.raises(DermError, match="Did you mean 'aquila'"):
        load_settings("scoreboard", {"chapters": "aquilla"}).list_backbones()


@pytest.mark.slow
@pytest.mark.parametrize("paper", PAPERS)
def test_method_validation_scores_ignore_test_images(chapter, paper):
    definitions = load_definitions(
        paper,
        "scoreboard",
        gan_rounds=1,
        round_images=32,
        epochs=2 if paper == "aquila" else 1,
        evaluations=4 if paper == "ssgan" else 40,
        image_size=32,
        per_class=30,
    )
    method = definitions.scoreboard_entry(definitions.settings)
    sample = load_scoreboard_data(chapter.settings, chapter.settings.max_images, size=32)
    split = chapter.make_splits(sample, chapter.settings.folds, seed=0)[0]

    def score_validation_set(data):
        return next(method.fit(method.prepare(np.asarray(data.pixels)), data, replace(split, test=split.validation)))

    name, expected = score_validation_set(sample)
    _, actual = score_validation_set(corrupt_test_rows(sample, split.test))
    assert name == "proposed"
    assert len(set(expected)) > 1
    np.testing.assert_array_equal(actual, expected)


def test_pool_predictions_puts_folds_on_one_scale(chapter):
    rng = np.random.default_rng(0)
    labels = (rng.random(4000) < 0.2).astype(int)
    logits = 1.5 * labels + rng.normal(size=4000)
    blocks = np.split(np.arange(4000), 4)
    splits = [Split(NO_INDICES, blocks[index], blocks[index + 1], NO_INDICES) for index in (0, 2)]
    test_indices = np.r_[blocks[1], blocks[3]]
    test_labels = labels[test_indices]
    raw_scores = [expit(logits[:2000] - 3), expit(0.3 * logits[2000:] + 3)]
    expected_auc = roc_auc_score(test_labels, logits[test_indices])

    actual = chapter.pool_predictions(labels, splits, raw_scores)
    assert roc_auc_score(test_labels, np.concatenate(raw_scores)[test_indices]) < expected_auc - 0.1
    assert roc_auc_score(test_labels, actual.score) == pytest.approx(expected_auc, abs=0.003)
    assert actual.predicted[test_labels == 1].mean() == pytest.approx(0.95, abs=0.03)


def test_pool_predictions_preserves_auc_at_2_percent_prevalence(chapter):
    labels = (np.arange(600) % 50 == 0).astype(int)
    split = Split(NO_INDICES, np.arange(100), np.arange(100, 600), NO_INDICES)
    scores = expit(2 * labels + np.random.default_rng(0).normal(size=600))
    scores[split.validation] = 1 - scores[split.validation]  # makes the calibration nearly flat
    expected = roc_auc_score(labels[split.test], scores[split.test])
    actual = roc_auc_score(labels[split.test], chapter.pool_predictions(labels, [split], [scores]).score)
    assert actual == pytest.approx(expected, abs=1e-3)


def test_measure_subgroups_omits_unknown_and_small_subgroups(chapter):
    labels = np.arange(120) % 2
    scores = np.random.default_rng(0).random(120)
    ages = [39.0] * 40 + [40.0] * 40 + [np.nan] * 40
    cases = pd.DataFrame({"age": ages, "sex": ["female"] * 60 + [""] * 50 + ["male"] * 10, "site": ""})
    predictions = {"model": Prediction(scores, (scores > 0.5).astype(int))}
    evaluation = Evaluation("toy", "binary", "strict", ["no", "yes"], labels, np.arange(120), 0 * labels, predictions)
    subgroups = {"under 40": slice(40), "40–54": slice(40, 80), "female": slice(60)}
    expected = {level: roc_auc_score(labels[rows], scores[rows]) for level, rows in subgroups.items()}
    actual = chapter.measure_subgroups(cases, evaluation, ["model"]).query("metric == 'auc'")
    assert actual.set_index("level")["value"].to_dict() == pytest.approx(expected)


@pytest.mark.parametrize("seed", range(20))
def test_specificity_at_95_matches_scikit_learn_roc_curve(seed):
    rng = np.random.default_rng(seed)
    labels = np.r_[0, 1, rng.integers(2, size=rng.integers(5, 200))]
    scores = np.round(labels + rng.normal(size=len(labels)), seed % 3)
    weights = np.r_[1, 1, rng.poisson(1, len(labels) - 2)]
    false_positive_rates, sensitivities, _ = roc_curve(labels, scores, sample_weight=weights, drop_intermediate=False)
    expected = 1 - false_positive_rates[sensitivities >= 0.95 - 1e-12][0]
    actual = Scorer(labels, scores, labels).compute_weighted(weights[None], ["specificity_at_95"])["specificity_at_95"]
    assert actual == pytest.approx(expected)


@pytest.mark.parametrize("labels", [[0, 0], [1, 1]])
def test_specificity_at_95_is_undefined_for_single_class(labels):
    assert np.isnan(Scorer(labels, [0.1, 0.2], labels).compute(["specificity_at_95"])["specificity_at_95"])


def test_compute_net_benefit_on_worked_case(chapter):
    actual = chapter.compute_net_benefit(
        labels=np.array([1, 1, 0, 0, 0]),
        probabilities=np.array([0.9, 0.1, 0.2, 0.6, 0.1]),
        risks=np.array([0.1, 0.2, 0.5]),
    )
    assert actual == pytest.approx([(2 - 3 / 9) / 5, (1 - 2 / 4) / 5, (1 - 1) / 5])
