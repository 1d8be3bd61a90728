"""The contents of a run record: predictions, evaluations, metrics, tables and provenance."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from derm_utils.core.errors import DermError
from derm_utils.stats.bootstrap import Interval, difference_interval
from derm_utils.stats.significance import DeLongTest, delong_test

METRIC_COLUMNS = ["dataset", "task", "protocol", "model", "metric", "value", "ci_low", "ci_high"]


@dataclass(frozen=True)
class Prediction:
    """One model's `score` and `predicted` class for each test case."""

    score: np.ndarray  # float32: [n] for the positive class, or [n, classes]
    predicted: np.ndarray  # [n] class indices
    threshold: float | None = None  # set if one threshold produced every prediction


@dataclass(frozen=True)
class Evaluation:
    """Several models' predictions for one set of test cases.

    In a cross-validation each fold has its own fitted model, and an offset between their scores would lower a pooled
    AUC. AUCs, ROC curves and AUC comparisons therefore use each score's percentile rank within its fold.
    """

    dataset: str
    task: str
    protocol: str
    classes: list[str]
    label: np.ndarray  # [n] indices into `classes`
    group: np.ndarray  # [n] anonymous ids of the groups that the bootstrap resamples
    fold: np.ndarray  # [n] all 0 for a single test set
    models: dict[str, Prediction]
    pools_raw_scores: bool = False  # set by `load_record` for a record whose stored AUCs were computed without ranks
    case_hash: str | None = None  # identifies the test images and their order; stored in the record's provenance

    def get_scores(self, titles: Mapping[str, str]) -> dict[str, np.ndarray]:
        """The stored scores of the models in `titles`, keyed by title."""
        return {title: self.models[model].score for model, title in titles.items()}

    def get_ranking_scores(self, titles: Mapping[str, str]) -> dict[str, np.ndarray]:
        """The scores that AUCs and ROC curves use for the models in `titles`, keyed by title."""
        return {title: self.get_ranking_score(model) for model, title in titles.items()}

    def get_ranking_score(self, model: str) -> np.ndarray:
        """The scores that AUCs and ROC curves use for `model`."""
        score = self.models[model].score
        return score if self.pools_raw_scores or len(np.unique(self.fold)) == 1 else self._rank_within_folds(score)

    def ranked_within_folds(self) -> Evaluation:
        """A copy in which each score is replaced by its percentile rank within its fold."""
        models = {
            name: replace(model, score=self._rank_within_folds(model.score)) for name, model in self.models.items()
        }
        return replace(self, models=models)

    def compute_auc_gain(self, model: str, baseline: str) -> Interval:
        """The AUC of `model` minus that of `baseline`, with a paired bootstrap interval."""
        outputs = [(self.get_ranking_score(name), self.models[name].predicted) for name in (model, baseline)]
        return difference_interval(self.label, outputs[0], outputs[1], "auc", self.group)

    def compute_delong_test(self, model: str, baseline: str) -> DeLongTest:
        """DeLong's paired test between the AUCs of `model` and `baseline`."""
        return delong_test(self.label, self.get_ranking_score(model), self.get_ranking_score(baseline), self.group)

    def _rank_within_folds(self, score: np.ndarray) -> np.ndarray:
        return pd.DataFrame(score).groupby(self.fold).rank(pct=True).to_numpy().reshape(score.shape)


def find_auc_rows(metrics: pd.DataFrame, evaluation: Evaluation) -> pd.Series:
    """A boolean mask of the rows of `metrics` that hold the AUCs of the models in `evaluation`."""
    keys = metrics[["dataset", "task", "protocol", "metric"]]
    expected_keys = [evaluation.dataset, evaluation.task, evaluation.protocol, "auc"]
    return (keys == expected_keys).all(axis=1) & metrics["model"].isin(evaluation.models)


@dataclass(frozen=True)
class Record:
    """One run of a chapter: everything that its tables, plots and verdicts are computed from."""

    chapter: str
    dataset: str
    profile: str
    drawn: bool  # True if any dataset is synthetic
    departures: list[str]  # deviations of the run's data, backbones or scale from the paper's
    provenance: dict[str, Any]
    evaluations: list[Evaluation]
    metrics: pd.DataFrame  # METRIC_COLUMNS
    tables: dict[str, pd.DataFrame]

    def evaluation(self, protocol: str, dataset: str | None = None, *, model: str | None = None) -> Evaluation:
        """The first evaluation under `protocol` on `dataset` (default: the record's) that includes `model`."""
        dataset = dataset or self.dataset
        for evaluation in self.evaluations:
            if (evaluation.protocol, evaluation.dataset) == (protocol, dataset) and model in (None, *evaluation.models):
                return evaluation
        raise DermError(f"The {self.chapter} record has no evaluation with {protocol=}, {dataset=} and {model=}.")
