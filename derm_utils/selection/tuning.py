"""Hyperparameter optimisation at a fixed budget: the objective, baseline tuners, and a comparison across seeds."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, Protocol

import numpy as np
import pandas as pd
from sklearn.model_selection import ParameterGrid
lazy import optuna

from derm_utils.core.cache import compute_cached_arrays
from derm_utils.core.progress import track_progress
from derm_utils.selection.optimizers import BudgetExhaustedError, minimize_with_mealpy

type Keys = Sequence[float] | np.ndarray
type LearningCurve = Callable[..., np.ndarray]  # hyperparameters other than `epochs` to validation AUCs [epochs]
type Tuner = Callable[[BudgetedObjective, np.random.Generator], None]

MAX_STUDY_TRIALS = 200  # Optuna's time per trial grows with the size of the study
_CONVERGENCE_POINT_COUNT = 60
_MEALPY_OPTIMIZERS = {
    "Particle swarm": "PSO.OriginalPSO",
    "Differential evolution": "DE.OriginalDE",
    "Firefly": "FFA.OriginalFFA",
    "Bat": "BA.OriginalBA",
    "Cuckoo search": "CSA.OriginalCSA",
    "Salp": "SSO.OriginalSSO",
    "Arithmetic": "AOA.OriginalAOA",
}


class KeySpace(Protocol):
    """A search space as a unit cube: a key per continuous or ordered hyperparameter, then one per categorical option.

    `continuous` maps each name to its bounds, and `ordered` and `categorical` to its values. `ordered` has `epochs`.
    """

    continuous: Mapping[str, tuple[float, float]]
    ordered: Mapping[str, Sequence[Any]]
    categorical: Mapping[str, Sequence[Any]]
    dimension: int

    def decode(self, keys: Keys) -> dict[str, Any]:
        """The hyperparameters that `keys` [dimension] encode."""


class BudgetedObjective:
    """Maps keys of `space` to the validation AUC from `get_learning_curve`, for at most `budget` candidates.

    A repeated candidate is charged again. A pruned one is charged for the fraction of its epochs that it used.
    `trials` has a row for each candidate that completed its epochs.
    """

    def __init__(self, get_learning_curve: LearningCurve, space: KeySpace, budget: int) -> None:
        self.get_learning_curve = get_learning_curve
        self.space = space
        self.budget = budget
        self.used_budget = 0.0
        self.trials: list[dict[str, Any]] = []

    def iterate_epochs(self, keys: Keys) -> Iterator[float]:
        """Yield the validation AUC after each epoch of the candidate `keys`, or raise `BudgetExhaustedError`."""
        if self.used_budget > self.budget - 1 + 1e-6:
            raise BudgetExhaustedError
        candidate = self.space.decode(keys)
        epoch_count = candidate["epochs"]
        curve = self.get_learning_curve(**{name: value for name, value in candidate.items() if name != "epochs"})
        for epoch, auc in enumerate(curve[:epoch_count], 1):
            self.used_budget += 1 / epoch_count
            if epoch == epoch_count:
                self.trials.append(candidate | {"spent": round(self.used_budget, 6), "auc": auc})
            yield float(auc)

    def __call__(self, keys: Keys) -> float:
        """The validation AUC after the last epoch of the candidate `keys`."""
        return list(self.iterate_epochs(keys))[-1]


def run_tuner(
    tuner: Tuner, get_learning_curve: LearningCurve, space: KeySpace, budget: int, seed: int
) -> dict[str, np.ndarray]:
    """Run `tuner` with `seed` on `BudgetedObjective(get_learning_curve, space, budget)` until the budget is exhausted.

    Returns one array [completed trials] for each hyperparameter, for `spent` (the budget used so far) and for `auc`.
    """
    objective = BudgetedObjective(get_learning_curve, space, budget)
    with suppress(BudgetExhaustedError):
        tuner(objective, np.random.default_rng(seed))
    return {name: np.array([trial[name] for trial in objective.trials]) for name in objective.trials[0]}


def select_best_trial(trials: pd.DataFrame) -> dict[str, Any]:
    """The hyperparameters of the first row of `trials` with the highest `auc`. Integers stay integers."""
    return dict(trials.drop(columns=["spent", "auc"]).astype(object).loc[trials["auc"].idxmax()])


def _run_optuna(
    sampler_class: type,
    objective: BudgetedObjective,
    rng: np.random.Generator,
    *,
    study_name: str,
    use_hyperband: bool = False,
) -> None:
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    hyperband = optuna.pruners.HyperbandPruner(1, objective.space.ordered["epochs"][-1], reduction_factor=2)
    distribution = optuna.distributions.FloatDistribution(0, 1)
    distributions: dict[str, optuna.distributions.BaseDistribution] = {
        f"key {index}": distribution for index in range(objective.space.dimension)
    }
    while True:
        study = optuna.create_study(
            study_name=study_name,
            direction="maximize",
            sampler=sampler_class(seed=int(rng.integers(2**31))),
            pruner=hyperband if use_hyperband else None,
        )
        for _ in range(MAX_STUDY_TRIALS):
            trial = study.ask(distributions)
            for epoch, auc in enumerate(objective.iterate_epochs(list(trial.params.values())), 1):
                if use_hyperband:
                    trial.report(auc, epoch)
                    if trial.should_prune():
                        study.tell(trial, state=optuna.trial.TrialState.PRUNED)
                        break
            else:
                study.tell(trial, auc)


def _run_random_search(objective: BudgetedObjective, rng: np.random.Generator) -> None:
    while True:
        objective(rng.random(objective.space.dimension))


def _run_mealpy(name: str, population_size: int, objective: BudgetedObjective, rng: np.random.Generator) -> None:
    generation_count = math.ceil(objective.budget / population_size)
    dimension = objective.space.dimension
    while True:  # restart if the generations end before the budget
        minimize_with_mealpy(name, lambda keys: 1 - objective(keys), dimension, generation_count, population_size, rng)


def _run_grid_search(objective: BudgetedObjective, rng: np.random.Generator) -> None:
    """Evaluate uniform grids of increasing resolution, each in random order."""
    for level_count in itertools.count(2):
        levels = (np.arange(level_count)[:, None] + 0.5) / level_count
        axes = [levels] * (len(objective.space.continuous) + len(objective.space.ordered))
        axes += [np.eye(len(options)) for options in objective.space.categorical.values()]
        grid = ParameterGrid({axis: list(values) for axis, values in enumerate(axes)})
        for index in rng.permutation(len(grid)):
            objective(np.concatenate([keys for _, keys in sorted(grid[index].items())]))


def build_baseline_tuners(population_size: int, study_name: str) -> dict[str, Tuner]:
    """Random search, and tuners from Optuna, scikit-learn and mealpy with their default settings, by title.

    Each mealpy optimiser has `population_size` members. An Optuna study restarts after `MAX_STUDY_TRIALS`. Its
    Hyperband assigns trials to brackets by a hash of `study_name`, so that name is part of its seed.
    """
    run_optuna = partial(_run_optuna, study_name=study_name)
    return {
        "Random": _run_random_search,
        "Grid": _run_grid_search,
        "Bayesian": partial(run_optuna, optuna.samplers.TPESampler),
        "Hyperband": partial(run_optuna, optuna.samplers.RandomSampler, use_hyperband=True),
        "CMA-ES": partial(run_optuna, optuna.samplers.CmaEsSampler),
        **{title: partial(_run_mealpy, name, population_size) for title, name in _MEALPY_OPTIMIZERS.items()},
    }


def _summarize_trials(trials: pd.DataFrame, budget: int, compute_test_auc: Callable[..., float]) -> dict[str, float]:
    within_budget = trials[trials["spent"] <= budget]
    distinct = trials.drop_duplicates(trials.columns.drop(["spent", "auc"]))
    return {
        "at_end": trials["auc"].max(),
        "validation": within_budget["auc"].max(),
        "test": compute_test_auc(**select_best_trial(within_budget)),
        "different": (distinct["spent"] <= budget).sum(),
        "without_repeats": distinct["auc"].head(budget // 2 + 1).max(),
    }


def _compute_running_best(trials: pd.DataFrame, budgets: np.ndarray) -> np.ndarray:
    """The highest `auc` of `trials` within each of `budgets`, or NaN before the first trial completes."""
    return np.append(np.nan, trials["auc"].cummax())[np.searchsorted(trials["spent"], budgets, side="right")]


def compare_tuners(
    tuners: Mapping[str, Tuner],
    get_learning_curve: LearningCurve,
    compute_test_auc: Callable[..., float],
    space: KeySpace,
    *,
    budget: int,
    extended_budget: int,
    seed_count: int,
) -> dict[str, pd.DataFrame]:
    """Run each of `tuners` on `get_learning_curve` over `space`, once for each of `seed_count` seeds.

    Each run continues to the larger of `budget` and `extended_budget`. Its best trial within `budget` is passed to
    `compute_test_auc` as keyword arguments. Returns two tables:

    - `winners`, a row per tuner and seed: the best validation AUC within `budget` (`validation`), its `test` AUC, the
      best of the whole run (`at_end`), the number of distinct candidates within `budget` (`different`), and the best
      of the first `budget // 2 + 1` distinct candidates (`without_repeats`).
    - `convergence`: the mean and quartiles over seeds of the best validation AUC, by tuner and `evaluations`.
    """
    run_budget = max(budget, extended_budget)
    runs = {
        (title, seed): pd.DataFrame(
            compute_cached_arrays(run_tuner, tuner, get_learning_curve, space, run_budget, seed)
        )
        for title, tuner in track_progress(tuners.items(), "tuners")
        for seed in range(seed_count)
    }
    summaries = [
        {"tuner": title, "seed": seed} | _summarize_trials(trials, budget, compute_test_auc)
        for (title, seed), trials in track_progress(runs.items(), "best trials")
    ]
    counts = np.unique(np.geomspace(1, run_budget, _CONVERGENCE_POINT_COUNT).round().astype(int))
    running_best = pd.DataFrame(
        {"tuner": title, "evaluations": count, "auc": auc}
        for (title, _), trials in runs.items()
        for count, auc in zip(counts, _compute_running_best(trials, counts), strict=True)
    )
    aucs = running_best.groupby(["tuner", "evaluations"], sort=False)["auc"]
    convergence = pd.DataFrame({"mean": aucs.mean(), "25%": aucs.quantile(0.25), "75%": aucs.quantile(0.75)})
    return {"winners": pd.DataFrame(summaries), "convergence": convergence.round(5).reset_index()}
