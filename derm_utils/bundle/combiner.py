"""Fitted meta-learners and calibrators as JSON data, so that a bundle stores them without pickle."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import special
lazy import xgboost
lazy from sklearn.linear_model import LogisticRegression
lazy from sklearn.pipeline import Pipeline
lazy from sklearn.preprocessing import FunctionTransformer, StandardScaler

from derm_utils.core.errors import DermError
from derm_utils.stats.calibration import TemperatureScaling, compute_log_odds

Step = dict[str, Any]


def serialize_estimators(*estimators: object) -> list[Step]:
    """Convert the fitted `estimators`, applied in order, to steps. A classifier outputs its positive probability."""
    steps: list[Step] = []
    for estimator in estimators:
        if isinstance(estimator, Pipeline):
            steps += serialize_estimators(*(step for _, step in estimator.steps))
        elif isinstance(estimator, StandardScaler):
            mean = estimator.mean_.tolist() if estimator.with_mean else 0.0
            scale = estimator.scale_.tolist() if estimator.with_std else 1.0
            steps.append({"kind": "standardise", "mean": mean, "scale": scale})
        elif isinstance(estimator, FunctionTransformer) and estimator.func is compute_log_odds:
            steps.append({"kind": "log_odds"})
        elif isinstance(estimator, LogisticRegression):
            steps.append(
                {"kind": "logistic", "weights": estimator.coef_[0].tolist(), "bias": estimator.intercept_.item()}
            )
        elif isinstance(estimator, TemperatureScaling):
            steps.append({"kind": "temperature", "temperature": estimator.temperature, "bias": estimator.bias.tolist()})
        elif isinstance(estimator, xgboost.XGBClassifier):
            booster = estimator.get_booster()
            if estimator.early_stopping_rounds:
                booster = booster[: estimator.best_iteration + 1]
            steps.append({"kind": "xgboost", "model": json.loads(booster.save_raw("json"))})
        else:
            raise DermError(
                f"A bundle cannot store a {type(estimator).__name__}. It supports StandardScaler, LogisticRegression, "
                "XGBClassifier, TemperatureScaling and FunctionTransformer(compute_log_odds)."
            )
    return steps


def apply_steps(steps: Sequence[Step], columns: np.ndarray) -> np.ndarray:
    """Apply `steps` to the members' probabilities `columns`: from [n, members] to [n], or [n, members, k] to [n, k]."""
    for step in steps:
        if step["kind"] == "standardise":
            columns = (columns - step["mean"]) / step["scale"]
        elif step["kind"] == "mean":
            columns = columns.mean(1, keepdims=True)
        elif step["kind"] == "log_odds":
            columns = compute_log_odds(columns)
        elif step["kind"] == "logistic":
            columns = special.expit(columns @ step["weights"] + step["bias"])[:, None]
        elif step["kind"] == "temperature":
            columns = TemperatureScaling(step["temperature"], np.array(step["bias"])).apply(columns)
        elif step["kind"] == "xgboost":
            booster = xgboost.Booster(model_file=bytearray(json.dumps(step["model"]).encode()))
            columns = booster.inplace_predict(columns)[:, None]
        else:
            raise DermError(f"The bundle has a step of unknown kind={step['kind']!r}.")
    return columns.squeeze(1).astype(np.float64)
