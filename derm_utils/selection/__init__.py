"""Wrapper feature selection: mask scoring, search and controls."""

lazy from derm_utils.selection.alternatives import (
    convert_to_binary,
    drop_missing_alternatives,
    evaluate_alternative,
    select_best_fold,
    select_best_model,
)
lazy from derm_utils.selection.experiment import StudyResult, concat_study_tables, evaluate_seeds, run_study
lazy from derm_utils.selection.fine_tuning import FineTuner
lazy from derm_utils.selection.planted import compare_optimizers, planted_problem, search_planted_problem
lazy from derm_utils.selection.scoreboard import build_scoreboard_method
lazy from derm_utils.selection.scorer import NEIGHBOR_COUNT, MaskScorer
lazy from derm_utils.selection.search import (
    BASELINE_OPTIMIZERS,
    CostFunction,
    Objective,
    Optimizer,
    minimize_mask_cost,
    search_mask,
)
lazy from derm_utils.selection.study import ModelSpec, Study
lazy from derm_utils.selection.surrogate import TuningResult, sample_candidates, tune_hyperparameters
lazy from derm_utils.selection.timing import time_stages
lazy from derm_utils.selection.tuning import build_baseline_tuners, compare_tuners, run_tuner
lazy from derm_utils.selection.validity import check_convergence, check_fine_tuning, compare_readings

__all__ = [
    "BASELINE_OPTIMIZERS",
    "CostFunction",
    "FineTuner",
    "MaskScorer",
    "ModelSpec",
    "NEIGHBOR_COUNT",
    "Objective",
    "Optimizer",
    "Study",
    "StudyResult",
    "TuningResult",
    "build_baseline_tuners",
    "build_scoreboard_method",
    "check_convergence",
    "check_fine_tuning",
    "compare_optimizers",
    "compare_readings",
    "compare_tuners",
    "concat_study_tables",
    "convert_to_binary",
    "drop_missing_alternatives",
    "evaluate_alternative",
    "evaluate_seeds",
    "minimize_mask_cost",
    "planted_problem",
    "run_study",
    "run_tuner",
    "sample_candidates",
    "search_mask",
    "search_planted_problem",
    "select_best_fold",
    "select_best_model",
    "time_stages",
    "tune_hyperparameters",
]
