"""Run a whole feature-selection experiment: every protocol, baseline optimiser and control."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from sklearn.neighbors import KNeighborsClassifier

from derm_utils.core.errors import DermError
from derm_utils.records.conditions import Deviation, ValidityCheck
from derm_utils.records.evaluation import build_evaluation, get_seed_name
from derm_utils.records.record import Evaluation, Prediction
from derm_utils.selection.controls import CONTROLS
from derm_utils.selection.scorer import NEIGHBOR_COUNT
from derm_utils.selection.search import Optimizer, run_random_search
from derm_utils.selection.study import ModelSpec, Study, Trial
from derm_utils.selection.summaries import compute_gains, compute_leakage_gaps, summarize_searches
from derm_utils.selection.validity import check_search


@dataclass(frozen=True)
class StudyResult:
    """What `run_study` gives a run's record.

    Attributes:
        evaluations: The predictions under `paper`, `strict` and `all_rows`, by protocol.
        tables: `searches`, `curves`, `stability`, `sizes`, `gains`, `wrapper_gains` and `gaps`, each with a `task`
            column.
        trials: The splits and their searches, by protocol.
        check: Whether the proposed optimiser beats random search on the `paper` and `strict` training rows.
        deviations: The subsampling, if the `paper` searches did not see all training rows.
    """

    evaluations: dict[str, Evaluation]
    tables: dict[str, pd.DataFrame]
    trials: dict[str, list[Trial]]
    check: ValidityCheck
    deviations: list[Deviation]


def concat_study_tables(results: Iterable[Mapping[str, pd.DataFrame]]) -> dict[str, pd.DataFrame]:
    """Concatenate the tables of several tasks' `results` by name."""
    tables = defaultdict(list)
    for result in results:
        for name, table in result.items():
            tables[name].append(table)
    return {name: pd.concat(parts) for name, parts in tables.items()}


def run_study(
    study: Study,
    optimizers: Mapping[str, Optimizer],
    *,
    repeat_count: int,
    paper_models: Mapping[str, ModelSpec],
    strict_models: Mapping[str, ModelSpec],
    reference_model: str,
) -> StudyResult:
    """Run the searches of `study` under the three protocols, then fit and compare the classifiers.

    Under `strict`, the classifier of `reference_model` is also fitted after every other optimiser, random search
    and every control. `all_rows` has the folds and features of `strict`, but its search also sees the test rows.
    Both evaluate `reference_model` and the search's k-NN classifier, to measure that data leakage.

    Args:
        study: The data and search settings.
        optimizers: The optimisers by selector name. Only the selector of `reference_model` runs under every protocol.
        repeat_count: The number of splits searched under `strict`, at least `study.fold_count`.
        paper_models: The models to evaluate under `paper`, by name.
        strict_models: The models to evaluate under `strict`, by name.
        reference_model: The key in `strict_models` of the proposed selector and the classifier for the comparisons.
    """
    selector, classifier = strict_models[reference_model]
    if selector not in optimizers:
        raise DermError(f"optimizers has {list(optimizers)}, but {reference_model=} needs {selector!r}.")
    if reserved_names := [name for name in optimizers if name in CONTROLS]:
        raise DermError(f"optimizers must not use a control's name, but has {reserved_names}.")
    if repeat_count < study.fold_count:
        raise DermError(f"{repeat_count=} must be at least fold_count={study.fold_count}.")

    proposed_optimizer = {selector: optimizers[selector]}
    random_search = {"random_search": run_random_search}
    # The proposed optimiser goes first, because the controls take the size of the first mask.
    strict_optimizers = proposed_optimizer | dict(optimizers) | random_search
    strict_trials = study.run_searches(study.make_trials("strict", repeat_count), strict_optimizers)
    strict_folds = strict_trials[: study.fold_count]
    trials = {
        "paper": study.run_searches(study.make_trials("paper"), proposed_optimizer),
        "strict": strict_trials,
        "all_rows": study.run_searches(strict_folds, proposed_optimizer, sees_test_rows=True),
    }

    model_by_selector = {spec[0]: name for name, spec in strict_models.items() if spec[1] is classifier}
    model_by_selector[selector] = reference_model
    model_by_selector |= {name: name for name in [*strict_optimizers, *CONTROLS] if name not in model_by_selector}
    compared_models = {model: (name, classifier) for name, model in model_by_selector.items()}
    wrapper_model, wrapper_control = (
        {f"{name}_{NEIGHBOR_COUNT}nn": (name, KNeighborsClassifier(NEIGHBOR_COUNT))}
        for name in (selector, "all_features")
    )
    models = {
        "paper": paper_models,
        "strict": {**strict_models, **wrapper_model, **wrapper_control, **compared_models},
        "all_rows": {**wrapper_model, reference_model: (selector, classifier)},
    }
    evaluations = {
        protocol: replace(study.evaluate_models(trials[protocol], models[protocol]), protocol=protocol)
        for protocol in trials
    }

    sizes = []
    for name, model in model_by_selector.items():
        feature_counts = [study.predict_test_rows(trial, name, classifier)["feature_count"] for trial in strict_folds]
        sizes.append({"selector": name, "model": model, "kept": np.mean(feature_counts)})
    baselines = {name: model for name, model in model_by_selector.items() if model != reference_model}
    is_in_sample = np.isin(np.concatenate([trial.test_indices for trial in strict_folds]), study.sample_indices)
    tables = summarize_searches(study, trials) | {
        "sizes": pd.DataFrame(sizes),
        "gains": compute_gains(evaluations["strict"], reference_model, baselines),
        "wrapper_gains": compute_gains(
            evaluations["strict"], next(iter(wrapper_model)), {"all_features": next(iter(wrapper_control))}
        ),
        "gaps": compute_leakage_gaps(evaluations["strict"], evaluations["all_rows"], is_in_sample),
    }
    checked_paper_trials = study.run_searches(trials["paper"], proposed_optimizer | random_search)
    subsampling = Deviation("reduced", f"each search sees {study.max_search_rows:,} training images")
    is_subsampled = any(len(trial.train_indices) > study.max_search_rows for trial in trials["paper"])
    return StudyResult(
        evaluations=evaluations,
        tables={name: table.assign(task=study.data.task) for name, table in tables.items()},
        trials=trials,
        check=check_search([*checked_paper_trials, *strict_trials], selector, len(study.data.classes)),
        deviations=[subsampling] if is_subsampled else [],
    )


def evaluate_seeds(
    study: Study, optimizers: Mapping[str, Optimizer], models: Mapping[str, ModelSpec], seed_count: int
) -> list[Evaluation]:
    """Repeat the `strict` cross-validation of `models` with new splits and searches by `optimizers`.

    Returns:
        An evaluation for each seed from 1 to `seed_count - 1`, whose models are named `NAME_seedK`. Its rows are in
        the order of the first cross-validation, so that a bootstrap can resample the same cases in all of them.
    """
    fold_count = study.fold_count
    trials = study.make_trials("strict", seed_count * fold_count)
    expected_indices = np.concatenate([trial.test_indices for trial in trials[:fold_count]])
    evaluations = []
    for seed in range(1, seed_count):
        folds = study.run_searches(trials[seed * fold_count : (seed + 1) * fold_count], optimizers)
        evaluation = study.evaluate_models(folds, models)
        order = pd.Index(np.concatenate([trial.test_indices for trial in folds])).get_indexer(expected_indices)
        predictions = {
            get_seed_name(name, seed): Prediction(prediction.score[order], prediction.predicted[order])
            for name, prediction in evaluation.models.items()
        }
        fold = evaluation.fold[order] % fold_count
        evaluations.append(build_evaluation(study.data, expected_indices, "strict", predictions, fold))
    return evaluations
