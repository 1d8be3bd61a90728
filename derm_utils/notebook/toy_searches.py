"""Report sections that show optimisers on toy problems with known solutions."""

from collections.abc import Callable, Mapping, Sequence

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

from derm_utils import plots
from derm_utils.notebook.display import show_table
from derm_utils.notebook.sources import TOY
from derm_utils.notebook.widgets import show_figure_selector
from derm_utils.selection.planted import search_planted_problem
from derm_utils.selection.search import CostFunction, Objective, Optimizer


def show_planted_comparison(comparison: pd.DataFrame) -> None:
    """Show the means of a `compare_optimizers` table, and each optimiser's wins over any `random_search`."""
    titles = {"cost": "Final cost", "signal": "Informative features selected", "noise": "Noise features selected"}
    table = comparison.groupby("selector", sort=False)[list(titles)].mean().rename(columns=titles)
    costs = comparison.pivot(index="seed", columns="selector", values="cost")
    if "random_search" in costs:
        win_counts = costs.lt(costs["random_search"], axis=0).sum().drop("random_search")
        wins = win_counts.map(lambda count: f"{count} of {len(costs)}")
        table["Beats random search"] = wins.reindex(table.index, fill_value="")
    caption = f"Means over {len(costs)} synthetic problems. A lower cost is better."
    show_table(table.rename_axis("Optimiser"), caption, source=TOY)


def show_planted_search(
    optimizers: Mapping[str, Optimizer], objective: Objective, evaluation_counts: Sequence[int], seed: int
) -> None:
    """Show a slider through one search on `planted_problem(0)`: the best mask beside the convergence curve.

    Args:
        optimizers: The optimisers to choose from, by title.
        objective: The cost that they minimise.
        evaluation_counts: The slider's positions. The largest is the budget of the search.
        seed: The seed of the search.
    """
    budget = max(evaluation_counts)

    def plot_search(evaluation_count: int, optimizer: Optimizer) -> str:
        def run_with_full_budget(cost: CostFunction, dimension: int, _: int, rng: np.random.Generator) -> None:
            optimizer(cost, dimension, budget, rng)  # its schedule must not depend on where it is stopped

        result, is_informative = search_planted_problem(
            run_with_full_budget, objective, evaluation_count, problem_seed=0, search_seed=seed
        )
        mask_grid = result["mask"][np.argsort(~is_informative, kind="stable")].reshape(-1, is_informative.sum())
        figure, (mask_ax, curve_ax) = plt.subplots(1, 2, figsize=(7, 3), width_ratios=[2, 3])
        mask_ax.pcolormesh(mask_grid[::-1], cmap="Blues", vmin=0, vmax=1.4, edgecolor="0.8")
        mask_ax.set(xticks=[], aspect="equal")
        mask_ax.set_yticks([len(mask_grid) - 0.5, len(mask_grid) / 2 - 0.5], ["informative", "noise"])
        curve_ax.plot(result["curve"])
        curve_ax.set(xlabel="Masks evaluated", ylabel="Best cost so far", xlim=(0, budget), ylim=(0, 0.5))
        summary = f"The best mask selects {mask_grid[0].sum()} informative and {mask_grid[1:].sum()} noise features"
        figure.suptitle(summary)
        return f"A grid of the selected features, beside the convergence curve. {summary}."

    show_figure_selector(
        "A search on the synthetic problem. Blue features are selected, and only the top row is informative.",
        plot_search,
        {"Masks evaluated": {str(count): count for count in evaluation_counts}, "Optimiser": optimizers},
        source=TOY,
    )


def show_population_history(
    history: Sequence[tuple[np.ndarray, np.ndarray]],
    cost: Callable[[np.ndarray], np.ndarray],
    minimum: Sequence[float],
    phases: Mapping[int, str],
    caption: str,
) -> None:
    """Show a slider through a population's positions on a contour plot of `cost` over [-1, 1]².

    Args:
        history: The positions [agents, 2] and costs [agents] at each iteration.
        cost: Maps coordinates [2, ...] to costs [...].
        minimum: The coordinates of the global minimum, which is marked with a star.
        phases: The name of the search phase at each iteration that the slider offers.
        caption: The text under the figure.
    """
    grid = np.stack(np.meshgrid(np.linspace(-1, 1, 100), np.linspace(-1, 1, 100)))

    def plot_population(iteration: int) -> str:
        positions, costs = history[iteration]
        _, ax = plt.subplots(figsize=(4, 4))
        ax.contourf(*grid, cost(grid), 12, cmap="Blues")
        ax.plot(*minimum, "*", color="black", markersize=14)
        ax.scatter(positions[:, 0], positions[:, 1], color=plots.COLORS[1], edgecolor="black", zorder=3, clip_on=False)
        summary = f"{phases[iteration]}: best cost {costs.min():.3f}"
        ax.set(xticks=[-1, 0, 1], yticks=[-1, 0, 1], title=summary)
        return f"{len(positions)} positions on a contour plot of the cost, at iteration {iteration}. {summary}."

    controls = {"Iteration": {str(iteration): iteration for iteration in phases}}
    show_figure_selector(caption, plot_population, controls, source=TOY)
