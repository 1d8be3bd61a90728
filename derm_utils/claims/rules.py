"""The rules that turn an estimate and its interval into a verdict."""

from collections.abc import Collection

import pandas as pd

from derm_utils.records.conditions import get_validity_checks
from derm_utils.records.record import Record
from derm_utils.stats.bootstrap import Interval

AUC_TOLERANCE = 0.02
RATE_TOLERANCE = 0.03
MAX_HALF_WIDTH = 0.05
TOLERANCES = (
    f"A value is reproduced when the paper protocol is within {AUC_TOLERANCE} of a published AUC or {RATE_TOLERANCE} "
    f"of another rate, or better, and its interval's half-width is at most {MAX_HALF_WIDTH}."
)
_LOWER_IS_BETTER = ("brier", "ece", "fdr", "fnr")


def get_tolerance(metric: str) -> float:
    """How much worse than a published value of `metric` an estimate may be, and still reproduce it."""
    return AUC_TOLERANCE if metric == "auc" else RATE_TOLERANCE


def get_direction(metric: str) -> int:
    """1 if a higher value of `metric` is better, otherwise -1."""
    return -1 if metric in _LOWER_IS_BETTER else 1


def is_within_tolerance(metric: str, published: float, value: float) -> bool:
    """Whether `value` is within the tolerance of `published`, or better. False for NaN."""
    return bool(round(get_direction(metric) * (published - value), 9) <= get_tolerance(metric))


def is_reproduced(metric: str, published: float, estimate: Interval) -> bool:
    """Whether `estimate` is within the tolerance of `published`, or better, and precise enough to show it."""
    half_width = (estimate.ci_high - estimate.ci_low) / 2
    return is_within_tolerance(metric, published, estimate.value) and round(half_width, 9) <= MAX_HALF_WIDTH


def is_missed(metric: str, published: float, estimate: Interval) -> bool:
    """Whether the whole interval of `estimate` is worse than the tolerance of `published` allows."""
    best_bound = estimate.ci_high if get_direction(metric) > 0 else estimate.ci_low
    return bool(pd.notna(best_bound)) and not is_within_tolerance(metric, published, best_bound)


def classify_gain(claimed: float, estimate: Interval) -> str:
    """The verdict that the interval of `estimate` alone gives a `claimed` positive gain."""
    if estimate.ci_low > 0:
        return "supported" if estimate.ci_high >= claimed else "smaller than claimed"
    return "ruled out" if estimate.ci_high < claimed / 2 else "inconclusive"


def list_validity_problems(record: Record, models: Collection[str]) -> list[str]:
    """Why `record` supports no verdict against a claim about `models`. Empty if it does."""
    checks = [check for check in get_validity_checks(record) if not check.models or set(check.models) & set(models)]
    if not checks:
        return ["the run has no validity check"]
    failures = [check for check in checks if not (check.passed or check.follows_from_equations)]
    return [f'our implementation failed the validity check "{check.name}"' for check in failures]


def format_record_command(chapter: str, dataset: str, profile: str) -> str:
    """The command that records `chapter` on `dataset` with `profile`."""
    return f"derm run {chapter} --dataset {dataset} --profile {profile} --record"
