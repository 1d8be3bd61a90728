"""Validity checks of an adversarial training and of a hyperparameter tuner. They read no test score."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from derm_utils.records.conditions import ValidityCheck

_AUC_TOLERANCE = 0.01
_MIN_AUC = 0.7
_MAX_RECONSTRUCTION_ERROR = 1.25  # an untrained generator gives about 1


def check_adversarial_training(
    histories: Sequence[pd.DataFrame], generator_models: Sequence[str] = ()
) -> list[ValidityCheck]:
    """Whether, as a mean over the folds' `histories`, training learns, does not diverge, and does not get worse.

    A history has a row per epoch, with `validation_auc` and a `reconstruction_error` that is scaled so that predicting
    zeros for standardised features gives about 1. A single epoch cannot show the last property, and fails.
    The check of the generator applies to claims that involve `generator_models` (default: all).
    """
    error = np.mean([history["reconstruction_error"].iloc[-1] for history in histories])
    start, end = np.mean([history["validation_auc"].iloc[[0, -1]] for history in histories], axis=0)
    epoch_count = min(map(len, histories))
    return [
        ValidityCheck(
            "Training does not diverge",
            bool(error < _MAX_RECONSTRUCTION_ERROR),
            f"reconstruction error {error:.2f}, with a limit of {_MAX_RECONSTRUCTION_ERROR}",
        ),
        ValidityCheck(
            "Training does not end below its start",
            epoch_count > 1 and bool(end >= start - _AUC_TOLERANCE),
            f"validation AUC {start:.3f} after the first epoch and {end:.3f} after the last of {epoch_count} or more, "
            f"with a tolerance of {_AUC_TOLERANCE}",
        ),
        ValidityCheck(
            "The classifier learns", bool(end >= _MIN_AUC), f"validation AUC {end:.3f}, of at least {_MIN_AUC}"
        ),
        ValidityCheck(
            "The generator reconstructs better than a vector of zeros",
            bool(error < 1),
            f"reconstruction error {error:.2f}, with a limit of 1",
            models=generator_models,
        ),
    ]


def check_tuner(
    tuner: str, winners: pd.DataFrame, chosen_auc: float, random_auc: float, models: Sequence[str]
) -> list[ValidityCheck]:
    """Whether `tuner` beats "Random" in `winners`, from `compare_tuners`, and whether its choice holds up in training.

    `chosen_auc` and `random_auc` are the validation AUCs of that choice and of the median random candidate, both
    trained. The checks apply to claims that involve `models`.
    """
    best_aucs = winners.groupby("tuner")["validation"].mean()
    comparisons = {
        f"The tuner ({tuner}) beats random search on its objective": (best_aucs[tuner], best_aucs["Random"]),
        "The tuner's choice, once trained, beats the median random candidate": (chosen_auc, random_auc),
    }
    return [
        ValidityCheck(name, bool(auc > baseline), f"validation AUC {auc:.4f} against {baseline:.4f}", models=models)
        for name, (auc, baseline) in comparisons.items()
    ]
