"""Run an optimiser over feature masks with a fixed evaluation budget, and the baseline optimisers."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial

import numpy as np

from derm_utils.core.errors import DermError
from derm_utils.selection.optimizers import BudgetExhaustedError, minimize_with_mealpy
from derm_utils.selection.scorer import MaskScorer

Objective = Callable[[float, float], float]  # (accuracy, fraction of features selected) to a cost; lower is better
CostFunction = Callable[[np.ndarray], float]  # a boolean mask to its cost
Optimizer = Callable[[CostFunction, int, int, np.random.Generator], object]  # (cost, dimension, evaluations, rng)
SearchResult = dict[str, np.ndarray]

_BASELINE_POPULATION_SIZE = 20


def search_mask(
    optimizer: Optimizer,
    objective: Objective,
    features: np.ndarray,
    labels: np.ndarray,
    fold: np.ndarray,
    evaluations: int,
    seed: int,
) -> SearchResult:
    """Run `optimizer` until it has evaluated `evaluations` masks, and return the mask with the lowest cost.

    A repeated or empty mask counts against the budget like any other. An empty mask has infinite cost.

    Args:
        optimizer: Called as `optimizer(cost, dimension, evaluations, rng)`. Its return value is ignored.
        objective: Maps a mask's `MaskScorer` accuracy and its fraction of selected features to its cost.
        features: Finite values [rows, features].
        labels: The class of each row [rows].
        fold: The inner cross-validation fold of each row [rows].
        evaluations: The evaluation budget.
        seed: The seed of `rng`.

    Returns:
        The best `mask` [features], its `accuracy`, and the `curve` [evaluations] of the lowest cost so far.
    """
    scorer = MaskScorer(features, labels, fold)

    def compute_mask_cost(mask: np.ndarray) -> float:
        return objective(scorer(mask), np.count_nonzero(mask) / len(mask))

    result = minimize_mask_cost(optimizer, compute_mask_cost, scorer.dimension, evaluations, seed)
    return result | {"accuracy": np.array(scorer(result["mask"]))}


def minimize_mask_cost(
    optimizer: Optimizer, mask_cost: CostFunction, dimension: int, evaluations: int, seed: int
) -> SearchResult:
    """`search_mask` for any `mask_cost` of masks [dimension]. The result has no `accuracy`."""
    if evaluations < 1:
        raise DermError(f"evaluations={evaluations} must be at least 1.")
    curve: list[float] = []
    best_mask = None
    best_cost = np.inf

    def compute_cost(mask: np.ndarray) -> float:
        nonlocal best_mask, best_cost
        if len(curve) >= evaluations:
            raise BudgetExhaustedError
        mask = np.asarray(mask)
        cost = mask_cost(mask) if mask.any() else np.inf
        if cost < best_cost:
            best_mask = mask.copy()
            best_cost = cost
        curve.append(best_cost)
        return cost

    with suppress(BudgetExhaustedError):
        optimizer(compute_cost, dimension, evaluations, np.random.default_rng(seed))
    if best_mask is None:
        raise DermError(
            f"optimizer evaluated {len(curve)} masks, and none had a finite cost. It must call cost(mask) with a "
            "mask that selects at least one feature."
        )
    curve += [best_cost] * (evaluations - len(curve))
    return {"mask": best_mask, "curve": np.array(curve)}


def run_random_search(cost: CostFunction, dimension: int, evaluations: int, rng: np.random.Generator) -> None:
    """Evaluate `cost` on `evaluations` random masks [dimension], each with a uniformly random density."""
    for _ in range(evaluations):
        cost(rng.random(dimension) < rng.random())


def run_mealpy_search(
    name: str, cost: CostFunction, dimension: int, evaluations: int, rng: np.random.Generator
) -> None:
    """Run mealpy's optimiser `name` on masks [dimension]: a coordinate above 0.5 selects its feature."""
    minimize_with_mealpy(
        name,
        cost=lambda position: cost(position > 0.5),
        dimension=dimension,
        generations=max(1, (evaluations - 1) // _BASELINE_POPULATION_SIZE),
        population=_BASELINE_POPULATION_SIZE,
        rng=rng,
    )


BASELINE_OPTIMIZERS: dict[str, Optimizer] = {
    "genetic": partial(run_mealpy_search, "GA.BaseGA"),
    "particle_swarm": partial(run_mealpy_search, "PSO.OriginalPSO"),
    "grey_wolf": partial(run_mealpy_search, "GWO.OriginalGWO"),
    "random_search": run_random_search,
}
