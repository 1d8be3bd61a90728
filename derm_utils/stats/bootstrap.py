"""95% percentile intervals from a bootstrap that draws whole groups within each class."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from derm_utils.core.errors import DermError
from derm_utils.stats.boundary import TAIL_PROBABILITY, compute_boundary_margin
from derm_utils.stats.cases import check_groups
from derm_utils.stats.metrics import Scorer

MAX_UNDEFINED_FRACTION = 0.05  # with more undefined resamples, those that remain are a biased sample
BLOCK_SIZE = 2**16  # weights are made a block at a time, small enough to stay in the CPU cache
_POOL_SIZE = 2**20  # counts that are drawn before any is reused
_MIN_POOL_ROWS = 64
_MIN_POOLED_STRATUM = 512  # groups; a pool would hold too few of a smaller stratum's possible count patterns


class Interval(NamedTuple):
    """An estimate and the bounds of its 95% confidence interval."""

    value: float
    ci_low: float
    ci_high: float


def metric_intervals(
    label: ArrayLike,
    score: ArrayLike,
    predicted: ArrayLike,
    group: ArrayLike | None = None,
    *,
    metrics: Sequence[str] | None = None,
    resamples: int = 2000,
    seed: int = 0,
) -> pd.DataFrame:
    """A row for each metric (all of them by default), with the columns value, ci_low and ci_high."""
    scorer = Scorer(label, score, predicted)
    groups = check_groups(group, len(scorer.label))
    names = scorer.names if metrics is None else metrics
    values = scorer.compute(names)
    samples = resample_metrics(scorer, groups, names, resamples, seed)
    rows = [
        _widen_degenerate_interval(compute_interval(values[name], samples[name]), name, scorer, groups)
        for name in values
    ]
    return pd.DataFrame(rows, index=pd.Index(list(values), name="metric"), columns=list(Interval._fields))


def difference_interval(
    label: ArrayLike,
    a: tuple[ArrayLike, ArrayLike],
    b: tuple[ArrayLike, ArrayLike],
    metric: str,
    group: ArrayLike | None = None,
    *,
    resamples: int = 2000,
    seed: int = 0,
) -> Interval:
    """Model a's metric minus model b's, on shared resamples. Each model is a pair (score, predicted)."""
    scorers = Scorer(label, *a), Scorer(label, *b)
    value_a, value_b = (scorer.compute([metric])[metric] for scorer in scorers)
    samples_a, samples_b = (resample_metrics(scorer, group, [metric], resamples, seed)[metric] for scorer in scorers)
    interval = compute_interval(value_a - value_b, samples_a - samples_b)
    if interval.ci_low != interval.ci_high or not {value_a, value_b} <= {0, 1}:
        return interval
    groups = check_groups(group, len(scorers[0].label))
    margin_a, margin_b = (compute_boundary_margin(metric, scorer, groups) for scorer in scorers)
    # Each model's true value may lie that far inside [0, 1].
    shifts = [(1 - 2 * value_a) * margin_a, (2 * value_b - 1) * margin_b]
    low = interval.value + sum(shift for shift in shifts if shift < 0)
    return Interval(interval.value, low, interval.value + sum(shift for shift in shifts if shift > 0))


def generate_resample_weights(
    label: np.ndarray, group: ArrayLike | None, resamples: int, seed: int
) -> Iterator[np.ndarray]:
    """Blocks of rows [resamples, cases] that count how often each case's group was drawn.

    With fewer than two groups there is nothing to resample: all weights are 0, which leaves every metric undefined.

    Drawing is the slowest step, so a large stratum reuses a pool of count vectors, assigned to its groups in a new
    random order each time. Counts are exchangeable, so every row is still an exact multinomial draw.
    """
    if resamples < 1:
        raise DermError(f"`resamples` must be at least 1, not {resamples}.")
    groups = check_groups(group, len(label))
    rows_per_block = max(1, BLOCK_SIZE // max(1, len(label)))
    blocks = [min(rows_per_block, resamples - start) for start in range(0, resamples, rows_per_block)]
    if not groups.any():
        yield from (np.zeros((rows, len(label)), dtype=np.int64) for rows in blocks)
        return
    stratum = _assign_strata(label, groups)
    sizes = np.unique(stratum, return_counts=True)[1].tolist()
    rng = np.random.default_rng(seed)
    pool_length = max(_MIN_POOL_ROWS, _POOL_SIZE // len(label)) // rows_per_block + 1  # in blocks
    pool: list[list[np.ndarray]] = []
    column = np.argsort(np.argsort(stratum, kind="stable"))[groups]  # groups laid out stratum by stratum
    for block_index, rows in enumerate(blocks):
        if block_index < pool_length:
            counts = [_draw_counts(rng, rows, size) for size in sizes]
            pool.append(counts)
        else:
            if block_index % pool_length == 0:
                starts = np.cumsum([0, *sizes[:-1]])
                shuffled = [start + rng.permutation(size) for start, size in zip(starts, sizes, strict=True)]
                column = np.concatenate(shuffled)[column]
            counts = [
                pooled[:rows] if size >= _MIN_POOLED_STRATUM else _draw_counts(rng, rows, size)
                for size, pooled in zip(sizes, pool[block_index % pool_length], strict=True)
            ]
        yield np.hstack(counts).take(column, 1).astype(np.int64)


def compute_percentile_bounds(samples: np.ndarray) -> np.ndarray:
    """Low and high bounds along the first axis; NaN where too many resamples are undefined."""
    undefined = np.isnan(samples)
    if not undefined.any():
        return np.quantile(samples, [TAIL_PROBABILITY, 1 - TAIL_PROBABILITY], axis=0)
    usable = undefined.mean(0) <= MAX_UNDEFINED_FRACTION
    return np.where(
        usable, np.nanquantile(np.where(usable, samples, 0), [TAIL_PROBABILITY, 1 - TAIL_PROBABILITY], axis=0), np.nan
    )


def _assign_strata(label: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """A group's stratum is the rarest class in it, so that a patient with one melanoma counts among the melanomas."""
    rarity = np.argsort(np.argsort(np.bincount(label), kind="stable"))
    stratum = np.full(groups.max() + 1, len(rarity))
    np.minimum.at(stratum, groups, rarity[label])
    # A group alone in its stratum would be drawn exactly once every time, and so add no variance.
    sizes = np.bincount(stratum)
    return np.where(sizes[stratum] == 1, sizes.argmax(), stratum)


def _draw_counts(rng: np.random.Generator, rows: int, size: int) -> np.ndarray:
    """In each row, how often each of `size` indices occurs in `size` draws."""
    draws = rng.integers(size, size=(rows, size))
    draws += np.arange(0, rows * size, size)[:, None]
    return np.bincount(draws.ravel(), minlength=rows * size).reshape(rows, size).astype(np.uint8)  # 1 on average


def resample_metrics(
    scorer: Scorer, group: ArrayLike | None, names: Sequence[str], resamples: int, seed: int
) -> dict[str, np.ndarray]:
    """Each metric in `names` on each bootstrap resample of the cases of `scorer`, as an array [resamples]."""
    blocks = [
        scorer.compute_weighted(weights, names)
        for weights in generate_resample_weights(scorer.label, group, resamples, seed)
    ]
    return {name: np.concatenate([block[name] for block in blocks]) for name in names}


def compute_interval(value: float, samples: np.ndarray) -> Interval:
    """The percentile interval of `samples` [resamples], extended to `value`, which resampling noise can exclude."""
    low, high = compute_percentile_bounds(samples)
    return Interval(value, float(np.minimum(low, value)), float(np.maximum(high, value)))


def _widen_degenerate_interval(interval: Interval, name: str, scorer: Scorer, groups: np.ndarray) -> Interval:
    if interval.value not in (0, 1) or interval.ci_low != interval.ci_high:
        return interval
    margin = compute_boundary_margin(name, scorer, groups)
    return Interval(1.0, 1 - margin, 1.0) if interval.value == 1 else Interval(0.0, 0.0, margin)
