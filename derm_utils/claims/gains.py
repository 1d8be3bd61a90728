"""The gain of a paper's idea over its control in a recorded run, and the verdict on the claimed gain."""

import re
import zlib
from typing import NamedTuple

import numpy as np

from derm_utils.claims.papers import ClaimedGain, Comparison
from derm_utils.claims.rules import classify_gain, get_direction, list_validity_problems
from derm_utils.core.errors import DermError
from derm_utils.records.conditions import get_deviations
from derm_utils.records.record import Evaluation, Record
from derm_utils.stats.bootstrap import Interval, compute_interval, resample_metrics
from derm_utils.stats.metrics import Scorer
from derm_utils.stats.replicates import add_seed_variance, cover_fold_variance

_MIN_FOLD_COUNT = 3  # two folds give a t interval that is too wide to mean anything


class GainResult(NamedTuple):
    """Our estimate of a claimed gain under one protocol, what it was replicated over, and the verdict."""

    estimate: Interval
    replicates: str  # such as "3 seeds", "5 folds" or "one seed"
    verdict: str
    reason: str


def _build_scorer(evaluation: Evaluation, model: str, metric: str, rows: np.ndarray | slice) -> Scorer:
    prediction = evaluation.models[model]
    score = evaluation.get_ranking_score(model) if metric == "auc" else prediction.score
    return Scorer(evaluation.label[rows], score[rows], prediction.predicted[rows])


def _resample_metric(evaluation: Evaluation, model: str, metric: str) -> np.ndarray:
    """The estimate of `metric`, followed by its resamples. Evaluations of the same cases share their resamples."""
    scorer = _build_scorer(evaluation, model, metric, slice(None))
    cases = np.stack([evaluation.label, evaluation.group]).astype("<i8").tobytes()
    seed = zlib.crc32(cases + (evaluation.case_hash or "").encode())
    samples = resample_metrics(scorer, evaluation.group, [metric], resamples=2000, seed=seed)[metric]
    return np.append(scorer.compute([metric])[metric], samples)


def _compute_fold_values(evaluation: Evaluation, model: str, metric: str) -> np.ndarray:
    scorers = [_build_scorer(evaluation, model, metric, evaluation.fold == fold) for fold in np.unique(evaluation.fold)]
    return np.array([scorer.compute([metric])[metric] for scorer in scorers])


def estimate_gain(record: Record, gain: Comparison, protocol: str) -> tuple[Interval, int, int] | None:
    """The improvement of `gain.model` on `gain.control` under `protocol`, and its counts of seeds and folds.

    Models named `NAME_seed1`, `NAME_seed2`, ... repeat `NAME` with other seeds. A control without them is reused. The
    interval covers cases and seeds, or cases and folds if there is one seed. None if `record` lacks either model.
    """
    evaluations = {
        model: evaluation
        for evaluation in record.evaluations
        if (evaluation.dataset, evaluation.task, evaluation.protocol) == (gain.dataset, gain.task, protocol)
        for model in evaluation.models
    }
    if not {gain.model, gain.control} <= evaluations.keys():
        return None
    pairs = []
    for name in evaluations:
        if match := re.fullmatch(rf"{re.escape(gain.model)}(_seed\d+|)", name):
            control = gain.control + match[1]
            pairs.append((name, control if control in evaluations else gain.control))
    samples = {name: _resample_metric(evaluations[name], name, gain.metric) for pair in pairs for name in pair}
    differences = get_direction(gain.metric) * np.stack([samples[model] - samples[control] for model, control in pairs])
    mean_difference = differences.mean(axis=0)
    interval = compute_interval(float(mean_difference[0]), mean_difference[1:])
    if len(pairs) > 1:
        return add_seed_variance(interval, differences[:, 0]), len(pairs), 1
    model_values, control_values = (_compute_fold_values(evaluations[name], name, gain.metric) for name in pairs[0])
    if len(model_values) == len(control_values) >= _MIN_FOLD_COUNT:
        return cover_fold_variance(interval, model_values - control_values), 1, len(model_values)
    return interval, 1, 1


def judge_gain(record: Record, gain: ClaimedGain, protocol: str = "strict") -> GainResult | None:
    """The verdict that `record` gives `gain` under `protocol`. None if it lacks the model or its control."""
    if record.drawn:
        raise DermError("A run on synthetic lesions cannot give a verdict.")
    if (measurement := estimate_gain(record, gain, protocol)) is None:
        return None
    estimate, seed_count, fold_count = measurement
    replicates = f"{seed_count} seeds" if seed_count > 1 else f"{fold_count} folds" if fold_count > 1 else "one seed"
    verdict = classify_gain(gain.value, estimate)
    problems = []
    if verdict == "inconclusive":
        problems.append("our interval holds both zero and half the claimed gain")
    if seed_count == fold_count == 1:
        problems.append("the run has too few seeds or folds to measure seed variance")
    if verdict != "supported":
        problems += list_validity_problems(record, [gain.model, gain.control])
    if problems:
        return GainResult(estimate, replicates, "inconclusive", "; ".join(problems))
    limits = [
        deviation.description
        for deviation in get_deviations(record)
        if deviation.kind != "assumed" and (not deviation.models or {gain.model, gain.control} & set(deviation.models))
    ]
    return GainResult(
        estimate, replicates, verdict, f"this holds for our run, in which {'; '.join(limits)}" if limits else ""
    )


def estimate_auc_gain(record: Record, model: str, control: str, protocol: str = "strict") -> Interval:
    """The AUC of `model` minus that of `control` on the binary task of `record`, as `estimate_gain` computes it."""
    comparison = Comparison(dataset=record.dataset, metric="auc", model=model, control=control)
    if (measurement := estimate_gain(record, comparison, protocol)) is None:
        raise DermError(f"The {record.chapter} record lacks {model=} or {control=} under {protocol=}.")
    return measurement[0]
