"""A validity check that applies to any binary classifier."""

import numpy as np

from derm_utils.core.formatting import format_estimate
from derm_utils.data.dataset import Dataset
from derm_utils.records.conditions import ValidityCheck
from derm_utils.stats.bootstrap import metric_intervals


def check_above_chance(data: Dataset, indices: np.ndarray, scores: np.ndarray) -> ValidityCheck:
    """Whether the AUC's whole interval is above 0.5 on the validation `indices`. `scores` [n] covers all of `data`."""
    labels = data.labels[indices]
    value, low, high = metric_intervals(labels, scores[indices], labels, data.groups[indices], metrics=["auc"]).iloc[0]
    return ValidityCheck("the method beats chance", low > 0.5, f"validation AUC {format_estimate(value, low, high)}")
