"""Metrics, confidence intervals, significance tests, thresholds and calibration."""

lazy from derm_utils.stats.bootstrap import (
    Interval,
    compute_interval,
    compute_percentile_bounds,
    difference_interval,
    generate_resample_weights,
    metric_intervals,
    resample_metrics,
)
lazy from derm_utils.stats.calibration import (
    MIN_GROUPS_PER_CLASS,
    TemperatureScaling,
    compute_log_odds,
    fit_calibrator,
    fit_temperature_scaling,
)
lazy from derm_utils.stats.cases import check_scores, count_groups_per_class
lazy from derm_utils.stats.curves import compute_curve_points, compute_roc_curve
lazy from derm_utils.stats.folds import PairedTest, compare_folds, paired_t
lazy from derm_utils.stats.image_quality import (
    compute_detection_auc,
    compute_fid,
    compute_inception_score,
    compute_kid,
    compute_power_spectrum,
)
lazy from derm_utils.stats.metrics import (
    AVERAGED_METRICS,
    COUNT_METRICS,
    Scorer,
    all_metrics,
    are_probabilities,
    compute_auc,
    compute_confusion_matrix,
    divide_or_nan,
)
lazy from derm_utils.stats.recalibration import (
    RECALIBRATION_METRICS,
    Recalibration,
    compute_threshold_metrics,
    count_required_positives,
    fit_recalibration,
    simulate_recalibration,
    summarize_recalibration,
)
lazy from derm_utils.stats.replicates import add_seed_variance, cover_fold_variance
lazy from derm_utils.stats.sample_distances import compute_sample_distances
lazy from derm_utils.stats.significance import (
    DeLongTest,
    delong_difference_interval,
    delong_interval,
    delong_pairs,
    delong_test,
    holm,
)
lazy from derm_utils.stats.subsets import compute_exclusion_gain
lazy from derm_utils.stats.thresholds import sensitivity_threshold, youden_threshold

__all__ = [
    "AVERAGED_METRICS",
    "COUNT_METRICS",
    "DeLongTest",
    "Interval",
    "MIN_GROUPS_PER_CLASS",
    "PairedTest",
    "RECALIBRATION_METRICS",
    "Recalibration",
    "Scorer",
    "TemperatureScaling",
    "add_seed_variance",
    "all_metrics",
    "are_probabilities",
    "check_scores",
    "compare_folds",
    "compute_auc",
    "compute_confusion_matrix",
    "compute_curve_points",
    "compute_detection_auc",
    "compute_exclusion_gain",
    "compute_fid",
    "compute_inception_score",
    "compute_interval",
    "compute_kid",
    "compute_log_odds",
    "compute_percentile_bounds",
    "compute_power_spectrum",
    "compute_roc_curve",
    "compute_sample_distances",
    "compute_threshold_metrics",
    "count_groups_per_class",
    "count_required_positives",
    "cover_fold_variance",
    "delong_difference_interval",
    "delong_interval",
    "delong_pairs",
    "delong_test",
    "difference_interval",
    "divide_or_nan",
    "fit_calibrator",
    "fit_recalibration",
    "fit_temperature_scaling",
    "generate_resample_weights",
    "holm",
    "metric_intervals",
    "paired_t",
    "resample_metrics",
    "sensitivity_threshold",
    "simulate_recalibration",
    "summarize_recalibration",
    "youden_threshold",
]
