from dataclasses import replace

import numpy as np
import pytest
from sklearn.neighbors import KNeighborsClassifier

from derm_utils.core.errors import DermError
from derm_utils.data.load import load_dataset
from derm_utils.selection.controls import CONTROLS
from derm_utils.selection.experiment import evaluate_seeds, run_study
from derm_utils.selection.search import BASELINE_OPTIMIZERS, run_random_search
from derm_utils.selection.study import Study, round_scores
from tests.selection.helpers import compute_error_rate, make_dataset

OPTIMIZERS = {"random_search": run_random_search, "genetic": BASELINE_OPTIMIZERS["genetic"]}
MODELS = {"proposed": ("genetic", KNeighborsClassifier(5))}
PROTOCOLS = ["paper", "strict", "all_rows"]


def make_study(data, features):
    indices = np.arange(len(features))
    return Study(
        data=data,
        features=features,
        task_indices=indices,
        sample_indices=indices[::4],
        objective=compute_error_rate,
        evaluation_budget=400,
        max_search_rows=1000,
        fold_count=3,
        seed=0,
    )


def run_proposed_study(study, optimizers=OPTIMIZERS, repeat_count=3):
    return run_study(
        study,
        optimizers,
        repeat_count=repeat_count,
        paper_models=MODELS,
        strict_models=MODELS,
        reference_model="proposed",
    )


@pytest.fixture(scope="module")
def study():
    """A study of pure noise features."""
    data = load_dataset("drawn")
    features = np.random.default_rng(0).normal(size=(len(data), 30)).astype(np.float32)
    return make_study(data, features)


@pytest.fixture(scope="module")
def noise_result(study):
    return run_proposed_study(study)


@pytest.mark.slow
@pytest.mark.parametrize("protocol", ["paper", "strict"])
def test_each_partition_tests_every_image_once(study, protocol):
    expected = study.task_indices if protocol == "strict" else study.sample_indices
    test_indices = [study.make_split(protocol, repeat)[1] for repeat in range(6)]
    assert sorted(np.concatenate(test_indices[:3])) == expected.tolist()
    assert sorted(np.concatenate(test_indices[3:])) == expected.tolist()
    assert test_indices[0].tolist() != test_indices[3].tolist()


@pytest.mark.slow
@pytest.mark.parametrize("protocol", ["paper", "strict"])
def test_training_rows_are_in_sample_and_disjoint_from_test_rows(study, protocol):
    units = study.task_indices if protocol == "paper" else study.data.groups
    for repeat in range(6):
        train_indices, test_indices = study.make_split(protocol, repeat)
        assert np.isin(train_indices, study.sample_indices).all()
        assert not np.isin(units[train_indices], units[test_indices]).any()


@pytest.mark.slow
def test_all_rows_has_strict_training_rows_and_tests_on_sample(study, noise_result):
    for nested, leaky in zip(noise_result.trials["strict"], noise_result.trials["all_rows"], strict=True):
        assert leaky.train_indices.tolist() == nested.train_indices.tolist()
        assert leaky.test_indices.tolist() == np.intersect1d(nested.test_indices, study.sample_indices).tolist()


def test_evaluate_seeds_aligns_rows_with_first_cross_validation():
    labels = np.arange(96) // 4 % 2
    study = make_study(make_dataset(labels), features=np.tile(labels[:, None], 4) + np.arange(96)[:, None] / 1000)
    study = replace(study, evaluation_budget=5)
    models = {"mine": ("random_search", KNeighborsClassifier(1))}
    evaluations = evaluate_seeds(study, {"random_search": run_random_search}, models, seed_count=3)
    first_indices = np.concatenate([trial.test_indices for trial in study.make_trials("strict")])
    assert [list(evaluation.models) for evaluation in evaluations] == [["mine_seed1"], ["mine_seed2"]]
    assert evaluations[0].fold.tolist() != evaluations[1].fold.tolist()
    for evaluation in evaluations:
        (prediction,) = evaluation.models.values()
        assert prediction.predicted.tolist() == evaluation.label.tolist() == labels[first_indices].tolist()


@pytest.mark.slow
def test_run_study_adds_baselines_controls_and_wrapper_classifier(noise_result):
    actual = {evaluation.protocol: list(evaluation.models) for evaluation in noise_result.evaluations.values()}
    assert list(actual) == PROTOCOLS
    assert actual == {
        "paper": ["proposed"],
        "strict": ["proposed", "genetic_5nn", "all_features_5nn", "random_search", *CONTROLS],
        "all_rows": ["genetic_5nn", "proposed"],
    }


@pytest.mark.slow
def test_controls_match_proposed_mask_size_in_any_optimizer_order(noise_result):
    sizes = noise_result.tables["sizes"].set_index("selector")["kept"]
    assert sizes["random_mask"] == sizes["pca"] == sizes["genetic"] != sizes["random_search"]


@pytest.mark.slow
def test_search_accuracy_on_noise_is_optimistic(noise_result):
    searches = noise_result.tables["searches"].query("protocol == 'strict' and selector == 'genetic'")
    assert (searches["in_search"] - searches["held_out"]).mean() > 0.1


@pytest.mark.slow
def test_only_search_on_all_rows_beats_chance_on_noise(noise_result):
    gap = noise_result.tables["gaps"].set_index(["model", "metric"]).loc["proposed", "auc"]
    assert abs(gap["nested"] - 0.5) < 0.1
    assert gap["value"] == pytest.approx(gap["all_rows"] - gap["nested"])
    assert gap["value"] > 0.05


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"optimizers": {"random_search": run_random_search}}, "reference_model='proposed' needs 'genetic'"),
        ({"optimizers": OPTIMIZERS | {"pca": run_random_search}}, r"control's name, but has \['pca'\]"),
        ({"repeat_count": 2}, "repeat_count=2 must be at least fold_count=3"),
    ],
)
def test_run_study_rejects_invalid_arguments(arguments, message):
    with pytest.raises(DermError, match=message):
        run_proposed_study(make_study(data=None, features=np.zeros((8, 2))), **arguments)


def test_round_scores_preserves_order_of_saturated_probabilities():
    scores = np.array([-1.234567, 0, 1.2345e-20, 3.4567e-7, 0.123456, 0.9999812345, 0.999997, 1, 6.54321])
    expected = [-1.2346, 0, 1.23e-20, 3.46e-7, 0.1235, 0.9999812, 0.999997, 1, 6.5432]
    assert round_scores(scores).tolist() == np.float32(expected).tolist()
