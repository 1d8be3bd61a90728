"""Random keys, the bee colonies, and the baseline tuners on the chapter's search space."""

from contextlib import suppress

import numpy as np
import pandas as pd
import pytest

from derm_utils.core.cells import load_definitions
from derm_utils.selection import tuning
from derm_utils.selection.optimizers import BudgetExhaustedError
from derm_utils.selection.surrogate import fit_surrogate, sample_candidates, tune_hyperparameters
from derm_utils.selection.tuning import BudgetedObjective, compare_tuners, run_tuner, select_best_trial
from tests.helpers import StubRng

chapter = load_definitions("ssgan")
SPACE = chapter.RandomKeySpace({"a": (1, 2), "b": (1, 2)}, {"epochs": range(1, 5)}, {"c": [1, 2, 3]})


def get_learning_curve(a, b, c):
    return np.exp(-4 * (a - 1.3) ** 2 - 4 * (b - 1.8) ** 2 - 0.2 * (c != 2)) * np.array([0.7, 0.9, 1, 0.95])


def collect_trials(name, budget, seed=0):
    return pd.DataFrame(run_tuner(chapter.TUNERS[name], get_learning_curve, SPACE, budget, seed))


class RecordingObjective:
    """Records each key vector, and returns `get_fitness(call_index)` for at most `budget` calls."""

    space = SPACE

    def __init__(self, get_fitness, budget):
        self.get_fitness = get_fitness
        self.budget = budget
        self.calls = []

    def __call__(self, keys):
        if len(self.calls) == self.budget:
            raise BudgetExhaustedError
        self.calls.append(keys.copy())
        return self.get_fitness(len(self.calls) - 1)


def record_colony_calls(get_fitness, budget, propose_move=chapter.propose_abc_move):
    objective = RecordingObjective(get_fitness, budget)
    with suppress(BudgetExhaustedError):
        chapter.run_bee_colony(propose_move, objective, np.random.default_rng(0))
    return np.array(objective.calls)


def count_changed_keys(a, b):
    return (a != b).sum(-1).tolist()


def test_random_key_space_decodes_published_example():
    space = chapter.RandomKeySpace({}, {"batch_size": [16, 32, 64, 128]}, {"depth": [2, 3, 4, 5, 6]})
    keys = [0.62, 0.89, 0.75, 0.68, 0.93]
    assert space.dimension == 6
    assert [space.decode([key, *keys])["batch_size"] for key in (-1, 0.24, 0.26, 0.74, 1)] == [16, 16, 32, 64, 128]
    assert space.decode([0, *keys])["depth"] == 6


def test_random_key_space_decodes_continuous_key_logarithmically():
    space = chapter.RandomKeySpace({"rate": (1e-4, 1e-2)}, {}, {})
    assert [space.decode([key])["rate"] for key in (-1, 0.5, 0.75, 2)] == pytest.approx([1e-4, 1e-3, 10**-2.5, 1e-2])


def test_authors_colony_has_twenty_sources_and_interpolates_halfway():
    objective = RecordingObjective(lambda index: 1, budget=21)
    with suppress(BudgetExhaustedError):
        chapter.TUNERS["ML-ABC, authors' constants"](objective, np.random.default_rng(0))
    (propose_move,) = chapter.TUNERS["ML-ABC, authors' constants"].args
    assert count_changed_keys(np.array(objective.calls[19:]), objective.calls[0]) == [SPACE.dimension, 1]
    assert propose_move(0.2, 0.6, True, StubRng(1)) == pytest.approx(0.4)


def test_moves_match_hand_worked_values():
    assert chapter.propose_abc_move(0.2, 0.6, True, StubRng(0.75)) == pytest.approx(0.2 + 0.5 * -0.4)
    assert chapter.propose_ml_abc_move(0.2, 0.6, True, StubRng(0.75)) == pytest.approx(0.2 + 1.5 * 0.4)
    assert chapter.propose_ml_abc_move(0.2, 0.6, False, StubRng(0.125)) == pytest.approx(0.6 + 0.25 * -0.4)


def test_bee_colony_runs_employed_onlooker_and_scout_phases():
    calls = record_colony_calls(lambda index: float(index == 3), 41)  # only source 3 has a positive fitness
    sources = calls[:10]
    assert count_changed_keys(calls[10:20], sources) == [1] * 10
    assert count_changed_keys(calls[20:30], sources[3]) == [1] * 10
    assert count_changed_keys(calls[30], sources) == [SPACE.dimension] * 10  # only source 3 reached FAILURE_LIMIT
    assert count_changed_keys(calls[31:], [*sources[:3], calls[30], *sources[4:]]) == [1] * 10


def test_bee_colony_accepts_clipped_improvement():
    partner_flags = []

    def propose_move(x_ij, x_kj, partner_is_fitter, rng):
        partner_flags.append(partner_is_fitter)
        return 7

    calls = record_colony_calls(lambda index: {9: 1, 19: 2}.get(index, 0), 21, propose_move)
    assert calls[10:].max(1).tolist() == [1] * 11
    assert count_changed_keys(calls[20], calls[19]) <= 1
    assert calls[20][calls[19].argmax()] == 1
    assert partner_flags[9:11] == [False, False]


@pytest.mark.parametrize("name", ["ML-ABC", "ABC"])
def test_bee_colony_beats_random_search_on_smooth_objective(name):
    space = chapter.RandomKeySpace({}, {key: np.linspace(0, 1, 1001) for key in "abcdefgh"} | {"epochs": [1]}, {})

    def evaluate_gaussian(**position):
        return np.exp([-sum((value - 0.3) ** 2 for value in position.values())])

    maxima = [run_tuner(chapter.TUNERS[name], evaluate_gaussian, space, 1500, seed)["auc"].max() for seed in range(3)]
    random_maxima = np.exp(-np.square(np.random.default_rng(0).random((50, 1500, 8)) - 0.3).sum(2)).max(1)
    assert np.mean(maxima) > random_maxima.mean() + 0.03


@pytest.mark.parametrize("name", chapter.TUNERS)
def test_tuner_uses_exactly_its_budget(name):
    trials = collect_trials(name, 33)
    assert trials["spent"].max() <= 33
    assert trials["spent"].diff().max() > 1 if name == "Hyperband" else len(trials) == 33
    expected = [get_learning_curve(row.a, row.b, row.c)[row.epochs - 1] for row in trials.itertuples()]
    assert trials["auc"].tolist() == expected


@pytest.mark.parametrize("name", chapter.TUNERS)
def test_tuner_is_determined_by_seed(name):
    expected = collect_trials(name, 22)
    assert collect_trials(name, 22).equals(expected)
    assert not collect_trials(name, 22, seed=1).equals(expected)


@pytest.mark.parametrize(
    "name", [pytest.param("Bayesian", marks=pytest.mark.slow), "CMA-ES", "Particle swarm", "Differential evolution"]
)
def test_baseline_tuner_improves_on_initial_trials(name):
    aucs = collect_trials(name, 150)["auc"]
    assert aucs[-50:].mean() > aucs[:10].mean() + 0.1


def test_objective_charges_pruned_candidate_without_recording_it():
    objective = BudgetedObjective(get_learning_curve, SPACE, budget=5)
    next(objective.iterate_epochs([0, 0, 1, 0, 0, 0]))
    assert objective.used_budget == 0.25
    assert objective.trials == []


def test_select_best_trial_preserves_integers():
    trials = pd.DataFrame({"depth": [2, 5], "learning_rate": [0.1, 0.2], "spent": [1.0, 2.0], "auc": [0.6, 0.7]})
    actual = select_best_trial(trials)
    assert actual == {"depth": 5, "learning_rate": 0.2}
    assert type(actual["depth"]) is int


def test_compare_tuners_selects_within_budget():
    def evaluate_fixed_keys(objective, rng):
        for key in (0.1, 0.1, 0.5, 0.9):
            objective([key, 0])

    space = chapter.RandomKeySpace({}, {"a": [0.6, 0.7, 0.8], "epochs": [1]}, {})
    tables = compare_tuners(
        {"Random": evaluate_fixed_keys},
        lambda a: np.array([a]),
        lambda a, epochs: a / 2,
        space,
        budget=3,
        extended_budget=4,
        seed_count=1,
    )
    expected = {"at_end": 0.8, "validation": 0.7, "test": 0.35, "different": 2, "without_repeats": 0.7}
    assert tables["winners"].to_dict("records") == [{"tuner": "Random", "seed": 0} | expected]
    assert tables["convergence"]["mean"].tolist() == [0.6, 0.6, 0.7, 0.8]


def test_optuna_tuner_restarts_after_trial_limit(monkeypatch):
    monkeypatch.setattr(tuning, "MAX_STUDY_TRIALS", 3)
    trials = collect_trials("Bayesian", 7)
    assert len(trials.drop_duplicates("a")) == 7


def train_candidates(candidates):
    return np.array([get_learning_curve(**candidate) for candidate in candidates])


def test_surrogate_predicts_unseen_candidates():
    sample = sample_candidates(SPACE, 60, seed=0)
    unseen = [
        candidate for candidate in sample_candidates(SPACE, 60, seed=1) if get_learning_curve(**candidate)[2] > 0.5
    ]
    surrogate = fit_surrogate(sample, train_candidates(sample))
    actual = np.array([surrogate(**candidate) for candidate in unseen])
    assert np.abs(actual - train_candidates(unseen)).mean() < 0.04


def test_surrogate_is_unmoved_by_size_of_divergence():
    sample = sample_candidates(SPACE, 20, seed=0)
    curves = train_candidates(sample)
    expected = fit_surrogate(sample, curves)(**sample[0])
    curves[curves[:, 0].argmin()] = 0
    np.testing.assert_allclose(fit_surrogate(sample, curves)(**sample[0]), expected)


def test_surrogate_of_constant_curves_is_constant():
    sample = sample_candidates(SPACE, 4, seed=0)
    assert fit_surrogate(sample, np.full((4, 2), 0.5))(a=1, b=1, c=1).tolist() == [0.5, 0.5]


@pytest.mark.parametrize(("use_surrogate", "expected_count"), [(True, 30), (False, 330)])
def test_tune_hyperparameters_finds_peak(use_surrogate, expected_count):
    trained = []

    def train_and_count(candidates):
        trained.extend(candidates)
        return train_candidates(candidates)

    actual = tune_hyperparameters(
        chapter.TUNERS["ML-ABC"],
        train_and_count,
        SPACE,
        sample_count=30,
        use_surrogate=use_surrogate,
        budget=300,
        seed=0,
    )
    assert len(trained) == expected_count
    assert actual.best == pytest.approx({"a": 1.3, "b": 1.8, "c": 2, "epochs": 3}, abs=0.15)
