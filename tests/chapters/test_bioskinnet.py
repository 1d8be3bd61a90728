import math
from functools import partial

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.svm import SVC

from derm_utils.core.cells import load_definitions
from derm_utils.data.load import load_dataset
from derm_utils.models.features import extract_features
from derm_utils.selection.planted import compare_optimizers, planted_problem
from tests.helpers import corrupt_test_rows, shuffle_labels
from tests.selection.helpers import (
    check_search_at_row_limit,
    compute_strict_auc,
    fit_on_planted_problem,
    hash_fitted_models,
    hash_leaky_search,
    uses_global_rng,
)

chapter = load_definitions("bioskinnet", image_size=64, evaluations=40, search_rows=100)
CLASSIFIERS = chapter.make_classifiers(seed=0)
SAMPLE_COUNT = 40_000  # a short mask is tiled this many times, to estimate the flip probability of each bit


def parse_masks(*rows):
    return np.array([[bit == "1" for bit in row] for row in rows])


def make_colony(masks, failure_counts, cost=lambda mask: float(mask.sum())):
    return chapter.Colony(cost, masks, np.array([cost(mask) for mask in masks]), np.array(failure_counts))


def build_study(data):
    features = extract_features(chapter.settings.backbone, data.pixels)
    return chapter.build_study(data, features, np.arange(len(data)), chapter.settings)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="module")
def study():
    return build_study(load_dataset("drawn", size=64))


@pytest.fixture(scope="module")
def corrupted_study(study):
    _, test_indices = study.make_split("strict", 0)
    return build_study(corrupt_test_rows(study.data, test_indices))


def test_objective_on_worked_case():
    assert chapter.compute_objective(0.9, 0.25) == pytest.approx(1 - 0.8975)


def test_binarize_on_worked_cases():
    actual = chapter.binarize(np.array([0.4, 0.6, 1.4, 1.6, 2.6, -0.4, -0.6, -1.6]))
    assert actual.tolist() == [0, 1, 1, 0, 1, 0, 1, 0]


def test_colony_counts_equal_cost_as_failure():
    colony = make_colony(parse_masks("110"), failure_counts=[3])
    colony.accept_if_better(0, parse_masks("011")[0])
    assert colony.masks.tolist() == parse_masks("110").tolist()
    assert colony.failure_counts[0] == 4


def test_colony_accepts_lower_cost():
    colony = make_colony(parse_masks("110"), failure_counts=[3])
    colony.accept_if_better(0, parse_masks("001")[0])
    assert colony.masks.tolist() == parse_masks("001").tolist()
    assert (colony.costs[0], colony.failure_counts[0]) == (1, 0)


@pytest.mark.parametrize("move_fraction", [1, 0.1])
def test_neighbor_flips_half_of_moved_bits_where_parents_differ(move_fraction, rng):
    masks = np.tile(parse_masks("0011", "0101"), SAMPLE_COUNT)
    neighbor = chapter.propose_neighbor(masks, 0, move_fraction, mean_mutations=0, rng=rng)
    flip_rates = (neighbor != masks[0]).reshape(-1, 4).mean(axis=0)
    assert flip_rates[[0, 3]].tolist() == [0, 0]
    assert flip_rates[[1, 2]] == pytest.approx([move_fraction / 2] * 2, abs=0.01)


def test_one_dimension_move_flips_at_most_one_bit(rng):
    masks = parse_masks("0" * 50, "1" * 50)
    neighbors = [chapter.propose_neighbor(masks, 0, move_fraction=None, mean_mutations=0, rng=rng) for _ in range(100)]
    assert {neighbor.sum() for neighbor in neighbors} == {0, 1}


def test_mutation_flips_one_bit_on_average_in_converged_colony(rng):
    masks = np.zeros((3, 200), bool)
    neighbors = [chapter.propose_neighbor(masks, 1, move_fraction=0.1, mean_mutations=1, rng=rng) for _ in range(3000)]
    assert np.sum(neighbors, axis=1).mean() == pytest.approx(1, abs=0.07)


def test_onlooker_probabilities_are_proportional_to_fitness():
    actual = chapter.compute_onlooker_probabilities(np.array([0.1, 0.7, np.inf]), rank_power=0)
    assert actual == pytest.approx([0.75, 0.25, 0], abs=1e-8)


def test_onlooker_weights_favor_low_ranks():
    actual = chapter.compute_onlooker_probabilities(np.array([0.7, 0.1]), rank_power=1)
    assert actual == pytest.approx([1 / 7, 6 / 7])


@pytest.mark.parametrize(("upper_bound", "expected"), [(1, 1 / 2), (0.6, 1 / 6)])
def test_sample_mask_density_follows_upper_bound(upper_bound, expected, rng):
    assert chapter.sample_mask(SAMPLE_COUNT, upper_bound, rng).mean() == pytest.approx(expected, abs=0.01)


def test_best_scout_copies_best_source_without_evaluating(rng):
    colony = make_colony(parse_masks("110", "100", "111"), failure_counts=[20, 0, 21])
    colony.cost = None
    chapter.replace_stalled_sources(colony, 20, "best", upper_bound=1, rng=rng)
    assert colony.masks.tolist() == parse_masks("110", "100", "100").tolist()
    assert (colony.costs.tolist(), colony.failure_counts.tolist()) == ([2, 1, 1], [20, 0, 0])


def test_literal_reading_cannot_reach_published_reduction():
    assert chapter.measure_reduction(partial(chapter.run_mbabc, **chapter.LITERAL), 1056, evaluations=4000) < 0.7


@pytest.mark.parametrize(("accuracy", "expected"), [(1, 0), (0.75, 0.811278), (0.5, 1), (0.1, 1)])
def test_entropy_objective_on_worked_cases(accuracy, expected):
    assert chapter.compute_entropy_objective(accuracy, selected_fraction=0.3) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("name", ["medium_nn", "trilayer_nn"])
def test_neural_classifier_fits_its_training_set(name):
    features, labels, _ = planted_problem(0)
    assert clone(CLASSIFIERS[name]).fit(features, labels).score(features, labels) == 1


def test_scouts_reinitialize_sources_over_limit_regardless_of_cost(rng):
    colony = make_colony(np.zeros((2, 100), bool), failure_counts=[20, 21])
    chapter.replace_stalled_sources(colony, 20, "random", upper_bound=1, rng=rng)
    assert colony.failure_counts.tolist() == [20, 0]
    assert not colony.masks[0].any()
    assert 35 < colony.costs[1] == colony.masks[1].sum()


@pytest.mark.parametrize(("progress", "expected"), [(0.1, [0, 0.5, 0.5, 0.5]), (0.5, [0.25] * 4)])
def test_far_guide_includes_closer_sources_over_time(progress, expected, rng):
    masks = np.tile(parse_masks("0000", "1000", "0111"), SAMPLE_COUNT)  # at distances 1 and 3 from the first
    actual = chapter.compute_far_guide(masks, 0, progress, rng).reshape(-1, 4).mean(axis=0)
    assert actual == pytest.approx(expected, abs=0.01)


def test_near_guide_is_fittest_source_within_mean_distance():
    masks = parse_masks("0000", "1000", "0100", "1111")
    assert chapter.find_near_guide(masks, np.array([0.0, 0.5, 0.3, 0.1]), 0).tolist() == masks[2].tolist()


@pytest.mark.parametrize(("stagnation", "base_rate"), [(0, 0), (math.log(1.25), 0.2)])
def test_flip_probabilities_on_worked_cases(stagnation, base_rate, rng):
    mask, guide = np.tile(parse_masks("0011", "0101"), SAMPLE_COUNT)
    guided_rate = base_rate + math.log(math.cosh(1))  # the mean of tanh(u) is ln cosh 1
    flip_rates = (chapter.flip_bits(mask, guide, stagnation, rng) != mask).reshape(-1, 4).mean(axis=0)
    assert flip_rates == pytest.approx([base_rate, guided_rate, guided_rate, base_rate], abs=0.01)


@pytest.mark.parametrize(
    ("failure_counts", "has_improved", "expected"),
    [([20, 0, 0], True, {"10000"}), ([22, 0, 21], True, {"11100"}), ([21, 0, 0], False, {"11100", "11110"})],
    ids=["within_limit", "union_with_best", "union_with_best_and_random"],
)
def test_merge_stalled_source_on_worked_cases(failure_counts, has_improved, expected):
    actual = set()
    for seed in range(10):
        colony = make_colony(parse_masks("10000", "01100", "00010"), failure_counts, lambda mask: -float(mask.sum()))
        chapter.merge_stalled_source(colony, 20, has_improved, np.random.default_rng(seed))
        actual.add("".join(map(str, colony.masks[0].astype(int))))
    assert actual == expected


def test_entropy_fitness_on_worked_case():
    assert chapter.compute_entropy_fitness(np.array([0.5, 0.25])) == pytest.approx(1)


def test_entropy_fitness_is_zero_for_every_mask(rng):
    assert {chapter.compute_entropy_fitness(mask) for mask in rng.random((20, 50)) < 0.5} == {0}


def test_entropy_fitness_maximum_binarizes_to_zero():
    maximizer = max(np.linspace(0, 1, 1001), key=lambda value: chapter.compute_entropy_fitness(np.array([value])))
    assert maximizer == pytest.approx(1 / math.e, abs=0.001)
    assert not chapter.binarize(maximizer)


def test_quadratic_svm_matches_libsvm_kernel(rng):
    features = rng.normal(size=(80, 6))
    labels = np.arange(80) % 2
    actual = chapter.make_classifiers(seed=0)["qsvm"].fit(features, labels).decision_function(features)
    expected = SVC(kernel="poly", degree=2, gamma="auto", coef0=1).fit(features, labels).decision_function(features)
    np.testing.assert_allclose(actual, expected, atol=1e-3)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("name", CLASSIFIERS)
def test_classifier_does_not_use_global_rng(name):
    assert not uses_global_rng(lambda: fit_on_planted_problem(CLASSIFIERS[name]))


@pytest.mark.slow
def test_colonies_beat_random_search_on_planted_problem():
    optimizers = {name: chapter.OPTIMISERS[name] for name in ("mbabc", "bmnabc", "random_search")}
    comparison = compare_optimizers(optimizers, chapter.compute_objective, evaluations=1000, seed_count=3)
    costs = comparison.groupby("selector")["cost"].mean()
    assert max(costs["mbabc"], costs["bmnabc"]) < costs["random_search"]


@pytest.mark.slow
def test_strict_masks_and_classifiers_ignore_test_rows(study, corrupted_study):
    arguments = chapter.OPTIMISERS, list(CLASSIFIERS.values()), *study.make_split("strict", 0)
    assert hash_fitted_models(corrupted_study, *arguments) == hash_fitted_models(study, *arguments)


@pytest.mark.slow
def test_search_on_all_rows_depends_on_test_rows(study, corrupted_study):
    arguments = chapter.run_mbabc, *study.make_split("strict", 0)
    assert hash_leaky_search(corrupted_study, *arguments) != hash_leaky_search(study, *arguments)


@pytest.mark.slow
def test_strict_auc_is_chance_on_shuffled_labels(study):
    auc = compute_strict_auc(build_study(shuffle_labels(study.data)), chapter.run_mbabc, CLASSIFIERS["qsvm"])
    assert abs(auc - 0.5) < 0.1


@pytest.mark.slow
def test_strict_auc_beats_chance_on_true_labels(study):
    assert compute_strict_auc(study, chapter.run_mbabc, CLASSIFIERS["qsvm"]) > 0.65


@pytest.mark.slow
@pytest.mark.full_size
def test_paper_profile_searches_at_row_limit():
    settings = load_definitions("bioskinnet", profile="paper").settings
    check_search_at_row_limit(
        chapter.run_mbabc,
        chapter.compute_objective,
        settings.backbone,
        settings,
        expected_width=1280,
        expected_density=1 / 6,
    )
