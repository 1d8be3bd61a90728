"""Checks, on training and validation rows only, that a search optimises and that a fine-tuned network learns."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.stats import ttest_1samp
from sklearn.base import BaseEstimator

from derm_utils.records.conditions import ValidityCheck
from derm_utils.selection.search import Objective, Optimizer, run_random_search
from derm_utils.selection.study import Study, Trial

Reading = tuple[Optimizer, Objective]  # one interpretation of a paper's search

_SIGNIFICANCE_LEVEL = 0.05


def _is_significantly_positive(values: np.ndarray) -> bool:
    """Whether the mean of `values` [n] exceeds 0, by a one-sided t-test at the 5% level."""
    if np.allclose(values, values[0]):
        return bool(len(values) > 1 and values[0] > 0)
    return bool(ttest_1samp(values, 0, alternative="greater").pvalue < _SIGNIFICANCE_LEVEL)


def _get_final_costs(trials: Sequence[Trial], selector: str) -> np.ndarray:
    return np.array([trial.search_results[selector]["curve"][-1] for trial in trials])


def check_search(trials: Sequence[Trial], selector: str, class_count: int) -> ValidityCheck:
    """Check that `selector` ends at a significantly lower cost than `random_search` over `trials`.

    `class_count` identifies the task in the check's name.
    """
    costs = _get_final_costs(trials, selector)
    random_costs = _get_final_costs(trials, "random_search")
    return ValidityCheck(
        name=f"the search beats random search on its own objective, with {class_count} classes",
        passed=_is_significantly_positive(random_costs - costs),
        detail=f"mean cost {costs.mean():.4f} against {random_costs.mean():.4f}, and lower on "
        f"{(costs < random_costs).sum()} of {len(trials)} training sets",
    )


def check_fine_tuning(trials: Sequence[Trial], class_count: int) -> ValidityCheck:
    """Check that in `trials` the training loss falls, and the last epoch's mean validation AUC exceeds chance.

    `class_count` identifies the task in the check's name.
    """
    histories = [trial.fine_tuning.history for trial in trials if trial.fine_tuning]
    first_losses = np.array([history["train_loss"].iloc[0] for history in histories])
    last_losses = np.array([history["train_loss"].iloc[-1] for history in histories])
    aucs = np.array([history["validation_auc"].iloc[-1] for history in histories])
    return ValidityCheck(
        name=f"the network learns, with {class_count} classes",
        passed=bool((last_losses < first_losses).all()) and _is_significantly_positive(aucs - 0.5),
        detail=f"mean training loss from {first_losses.mean():.3f} to {last_losses.mean():.3f}, and final validation "
        f"AUC {aucs.mean():.3f}, over {len(histories)} training sets",
    )


def check_convergence(study: Study, trials: Sequence[Trial], selector: str, classifier: BaseEstimator) -> ValidityCheck:
    """Check that `classifier` converges on the features of `selector` in each of `trials` of `study`."""
    converged_count = sum(int(study.predict_test_rows(trial, selector, classifier)["is_converged"]) for trial in trials)
    return ValidityCheck(
        name=f"the classifier converges, with {len(study.data.classes)} classes",
        passed=converged_count == len(trials),
        detail=f"on {converged_count} of {len(trials)} training sets",
    )


def compare_readings(study: Study, trials: Sequence[Trial], readings: Mapping[str, Reading]) -> pd.DataFrame:
    """Run each of `readings`, and random search with its objective, on the training rows of `trials` of `study`.

    Returns:
        A row for each `reading` and `repeat`, with the final `cost`, the `random_cost`, the accuracy `in_search`, the
        `reduction` (the fraction of features removed) and the `task`.
    """
    rows = []
    for name, (optimizer, objective) in readings.items():
        optimizers = {"reading": optimizer, "random_search": run_random_search}
        for trial in replace(study, objective=objective).run_searches(trials, optimizers):
            result = trial.search_results["reading"]
            row = {
                "reading": name,
                "repeat": trial.repeat,
                "cost": result["curve"][-1],
                "random_cost": trial.search_results["random_search"]["curve"][-1],
                "in_search": float(result["accuracy"]),
                "reduction": 1 - result["mask"].mean(),
            }
            rows.append(row)
    return pd.DataFrame(rows).assign(task=study.data.task)
