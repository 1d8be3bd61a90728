import math
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest

from derm_utils.core.cells import load_definitions
from derm_utils.data.load import load_dataset
from derm_utils.selection.planted import compare_optimizers
from tests.helpers import StubRng, corrupt_test_rows, shuffle_labels
from tests.selection.helpers import (
    check_search_at_row_limit,
    compute_strict_auc,
    fit_on_planted_problem,
    hash_fitted_models,
    hash_leaky_search,
    make_dataset,
    uses_global_rng,
)

chapter = load_definitions("aquila", image_size=32, evaluations=60, epochs=2)
X_BEST = np.array([0.5, -0.2])
X_OTHER = np.array([0.1, 0.4])
LEVY_STEP = 0.007
UNIT_BOX = chapter.AquilaConfig(lower=-1, upper=1)


def run_on_sphere():
    """The positions [31, agents, 2] and costs [31, agents] of 30 iterations."""
    history = chapter.iterate_aquila(lambda x: np.sum((x - 0.4) ** 2), 2, 30, UNIT_BOX, np.random.default_rng(0))
    return map(np.array, zip(*history, strict=True))


def build_study(data, sample_indices=None):
    if sample_indices is None:
        sample_indices = chapter.select_sample(data, chapter.settings.per_class, chapter.settings.seed)
    fine_tuner = chapter.make_fine_tuner(chapter.settings.backbones[0], chapter.settings)
    return chapter.build_study(data, fine_tuner, sample_indices, chapter.settings)


@pytest.fixture(scope="module")
def data():
    return load_dataset("drawn", size=32)


@pytest.fixture(scope="module")
def study(data):
    return build_study(data)


@pytest.fixture(scope="module")
def corrupted_study(data, study):
    # The sample is stratified by label, so it is part of the split and must not be selected again.
    _, test_indices = study.make_split("strict", 0)
    return build_study(corrupt_test_rows(data, test_indices), study.sample_indices)


def test_objective_on_worked_case():
    assert chapter.compute_objective(0.9, 0.25) == pytest.approx(0.099 + 0.0025)


def test_levy_sigma_matches_mantegna():
    assert chapter.compute_levy_sigma(1.5) == pytest.approx(0.6966, abs=5e-5)
    assert chapter.compute_levy_sigma(1) == pytest.approx(1)


def test_levy_step_is_cauchy_at_beta_one():
    steps = chapter.sample_levy_step(200_000, 1, np.random.default_rng(0), beta=1, scale=1)
    assert np.quantile(steps, [0.25, 0.75]) == pytest.approx([-1, 1], abs=0.02)


def test_levy_step_has_power_law_tail():
    steps = np.abs(chapter.sample_levy_step(2_000_000, 0.6966, np.random.default_rng(0)))
    assert (steps > 0.1).mean() / (steps > 0.4).mean() == pytest.approx(4**1.5, rel=0.1)


def test_levy_step_on_worked_case():
    class StubNormalRng:
        def standard_normal(self, shape):
            return np.array([[2.0], [-8.0]])

    assert chapter.sample_levy_step(1, 0.7, StubNormalRng()) == pytest.approx([0.01 * 2 * 0.7 / 4])


def test_spiral_offset_on_worked_case():
    # At an angle of 3π/2 - a, y - x is ρ (cos a - sin a).
    expected = [rho * (math.cos(a) - math.sin(a)) for rho, a in ((10.00565, 0.005), (11.13, 1))]
    assert chapter.compute_spiral_offset(200)[[0, -1]] == pytest.approx(expected)


def test_high_soar_on_worked_case():
    assert chapter.propose_high_soar(X_BEST, X_OTHER, 0.25, StubRng(0.5).random) == pytest.approx([0.225, 0.35])


def test_contour_flight_on_worked_case():
    expected = [0.5 * LEVY_STEP + 0.1 + 0.99555, -0.2 * LEVY_STEP + 0.4 + 0.99107]
    assert chapter.propose_contour_flight(X_BEST, X_OTHER, LEVY_STEP, StubRng(0.1).random) == pytest.approx(
        expected, abs=1e-5
    )


def test_low_flight_on_worked_case():
    assert chapter.propose_low_flight(X_BEST, X_OTHER, -1, 1, StubRng(0.3, 0.75).random) == pytest.approx(
        [-0.21, -0.31]
    )


def test_walk_and_grab_on_worked_case():
    qf = 4 ** (1 / 16)  # t = 4 and T = 5, so G2 = 0.4; G1 = 0.5
    expected = [0.5 * qf - 0.01 - 0.4 * LEVY_STEP + 0.3, -0.2 * qf - 0.04 - 0.4 * LEVY_STEP + 0.3]
    actual = chapter.propose_walk_and_grab(X_BEST, X_OTHER, LEVY_STEP, 4, 5, StubRng(1, 0.75, 0.2, 0.6).random)
    assert actual == pytest.approx(expected, abs=1e-6)


def test_aquila_explores_for_two_thirds_of_iterations():
    names = ["propose_high_soar", "propose_contour_flight", "propose_low_flight", "propose_walk_and_grab"]
    spies = {name: mock.Mock(wraps=getattr(chapter, name)) for name in names}
    with mock.patch.dict(chapter.iterate_aquila.__globals__, spies):
        run_on_sphere()
    call_counts = [spy.call_count for spy in spies.values()]
    assert (sum(call_counts[:2]), sum(call_counts[2:])) == (400, 200)
    assert call_counts == pytest.approx([200, 200, 100, 100], abs=30)


def test_aquila_converges_monotonically_within_bounds():
    positions, costs = run_on_sphere()
    assert np.abs(positions).max() <= 1
    assert (np.diff(costs, axis=0) <= 0).all()
    assert costs[-1].min() < 1e-3


def test_aquila_spends_default_budget_on_boolean_masks():
    cost = mock.Mock(side_effect=lambda mask: float(mask.mean()))
    chapter.run_aquila(cost, 8, 2020, np.random.default_rng(0))
    assert cost.call_count == 2020
    assert cost.call_args.args[0].dtype == bool


@pytest.mark.parametrize(
    ("reading", "position", "expected"),
    [
        ({}, [-3, 0, 2], [False, False, True]),
        ({"lower": 0, "upper": 1}, [0.2, 0.7], [False, True]),
        ({"encoding": "binary"}, [0, 1], [True, False]),
    ],
)
def test_decode_mask_on_worked_cases(reading, position, expected):
    assert chapter.decode_mask(np.array(position), chapter.AquilaConfig(**reading), rng=None).tolist() == expected


def test_sigmoid_encoding_selects_with_logistic_probability():
    config = chapter.AquilaConfig(encoding="sigmoid")
    mask = chapter.decode_mask(np.full(20_000, math.log(3)), config, np.random.default_rng(0))
    assert mask.mean() == pytest.approx(0.75, abs=0.01)


def test_binary_encoding_keeps_positions_binary():
    config = chapter.AquilaConfig(**chapter.BITS)
    history = chapter.iterate_aquila(np.sum, 8, 3, config, np.random.default_rng(0))
    assert set(np.ravel([positions for positions, _ in history])) == {0, 1}


@pytest.mark.parametrize(("has_elementwise_r", "expected"), [(True, 5), (False, 1)])
def test_low_flight_from_equal_agents_varies_by_dimension_only_with_elementwise_r(has_elementwise_r, expected):
    config = chapter.AquilaConfig(has_elementwise_r=has_elementwise_r)
    rng = np.random.default_rng(0)
    proposals = [chapter.propose_position(np.zeros((3, 5)), 0, 1, 10, 10, config, rng) for _ in range(20)]
    assert {len(set(proposal)) for proposal in proposals} == {expected}  # G2 is 0 at t = T, so no Lévy step is added


def test_printed_objective_charges_one_41st_for_each_feature():
    assert chapter.compute_printed_objective(0.9, 82 / 1024) == pytest.approx(2.1)


def test_normalize_images_removes_color_cast_and_stretches_contrast():
    ramp = np.linspace(60, 160, 400).reshape(1, 20, 20, 1)
    actual = chapter.normalize_images((ramp * [1.3, 1, 0.8]).astype(np.uint8)).astype(int)
    assert np.ptp(actual, axis=3).max() <= 6
    assert (actual.min(), actual.max()) == (0, 255)


@pytest.mark.parametrize(("melanoma_count", "expected"), [(250, [200, 200]), (173, [173, 173])])
def test_sample_has_papers_size_or_largest_balanced_size(melanoma_count, expected):
    data = make_dataset((np.arange(900) < melanoma_count).astype(int))
    data = replace(data, name="isic2016", cases=data.cases.assign(diagnosis=""))
    assert np.bincount(data.labels[chapter.select_sample(data, None, seed=0)]).tolist() == expected


def test_ph2_sample_has_papers_three_class_sizes():
    data = make_dataset(np.repeat([0, 1, 2], [80, 80, 40]))
    diagnoses = np.array(["common nevus", "atypical nevus", "melanoma"])[data.labels]
    data = replace(data, name="ph2", cases=data.cases.assign(diagnosis=diagnoses))
    assert np.bincount(data.labels[chapter.select_sample(data, None, seed=0)]).tolist() == [35, 25, 30]


@pytest.mark.slow
def test_aquila_beats_random_search_on_planted_problem():
    optimizers = {name: chapter.OPTIMISERS[name] for name in ("aquila", "random_search")}
    costs = compare_optimizers(optimizers, chapter.compute_objective, 1000, seed_count=3).groupby("selector")["cost"]
    assert costs.mean()["aquila"] < costs.mean()["random_search"]


def test_svm_does_not_use_global_rng():
    assert not uses_global_rng(lambda: fit_on_planted_problem(chapter.CALIBRATED_SVM))


@pytest.mark.slow
def test_task_excludes_other_cancers(data):
    assert set(data.cases["diagnosis"]) - set(chapter.get_task_cases(data)["diagnosis"]) == {"bcc", "akiec"}


@pytest.mark.slow
@pytest.mark.parametrize("per_class", [50, None])
def test_sample_is_balanced_subset_of_task(data, per_class):
    sample_indices = chapter.select_sample(data, per_class, seed=0)
    assert np.bincount(data.labels[sample_indices]).tolist() == [per_class or data.labels.sum()] * 2
    assert np.isin(sample_indices, chapter.get_task_cases(data).index).all()


@pytest.mark.slow
def test_strict_masks_and_classifiers_ignore_test_rows(study, corrupted_study):
    arguments = chapter.OPTIMISERS, [chapter.CALIBRATED_SVM], *study.make_split("strict", 0)
    assert hash_fitted_models(corrupted_study, *arguments) == hash_fitted_models(study, *arguments)


@pytest.mark.slow
def test_search_on_all_rows_depends_on_test_rows(study, corrupted_study):
    arguments = chapter.run_aquila, *study.make_split("strict", 0)
    assert hash_leaky_search(corrupted_study, *arguments) != hash_leaky_search(study, *arguments)


@pytest.mark.slow
def test_strict_auc_is_chance_on_shuffled_labels(data):
    auc = compute_strict_auc(build_study(shuffle_labels(data)), chapter.run_aquila, chapter.CALIBRATED_SVM)
    assert abs(auc - 0.5) < 0.1


@pytest.mark.slow
def test_strict_auc_beats_chance_on_true_labels(study):
    assert compute_strict_auc(study, chapter.run_aquila, chapter.CALIBRATED_SVM) > 0.65


@pytest.mark.slow
@pytest.mark.full_size
def test_paper_profile_searches_at_row_limit():
    settings = load_definitions("aquila", profile="paper").settings
    check_search_at_row_limit(
        chapter.run_aquila,
        chapter.compute_objective,
        settings.backbones[0],
        settings,
        expected_width=512,
        expected_density=0.5,
    )
