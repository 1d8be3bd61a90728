import tracemalloc

import numpy as np
import pytest
from scipy.special import expit
from scipy.stats import binomtest, norm
from sklearn.metrics import f1_score, roc_auc_score

from derm_utils.core.errors import DermError
from derm_utils.stats.bootstrap import (
    difference_interval,
    generate_resample_weights,
    metric_intervals,
    resample_metrics,
)
from derm_utils.stats.metrics import Scorer
from derm_utils.stats.significance import delong_interval

SEPARATION = 1.2


def compute_samples(label, score, predicted, group=None, *, metrics=None, resamples, seed=0):
    scorer = Scorer(label, score, predicted)
    return resample_metrics(scorer, group, metrics or scorer.names, resamples, seed)


def simulate_repeated_images(rng, groups=120, mixed=False):
    """One to six views a group, whose scores are almost alike. The true AUC is Phi(SEPARATION / sqrt 2)."""
    group = np.repeat(np.arange(groups), rng.integers(1, 7, groups))
    label = (rng.random(groups) < 0.4)[group]
    if mixed:
        label &= rng.random(len(group)) < 0.7
    score = SEPARATION * label + 0.9**0.5 * rng.normal(size=groups)[group] + 0.1**0.5 * rng.normal(size=len(group))
    return label.astype(int), score, score >= SEPARATION / 2, group


def get_weights(label, group, resamples):
    return np.vstack(list(generate_resample_weights(np.asarray(label), group, resamples, seed=0)))


def test_resampled_metrics_match_scikit_learn():
    label, score, predicted, group = simulate_repeated_images(np.random.default_rng(0), mixed=True)
    samples = compute_samples(label, score, predicted, group, metrics=["auc", "f1"], resamples=200)
    for row, weights in list(enumerate(get_weights(label, group, 200)))[::10]:
        indices = np.arange(len(label)).repeat(weights)
        assert samples["auc"][row] == pytest.approx(roc_auc_score(label[indices], score[indices]))
        assert samples["f1"][row] == pytest.approx(f1_score(label[indices], predicted[indices]))


@pytest.mark.slow
def test_metric_intervals_match_a_loop_over_groups():
    rng = np.random.default_rng(1)
    label, score, predicted, group = simulate_repeated_images(rng)
    members = [np.flatnonzero(group == g) for g in range(120)]
    classes = [np.unique(group[label == c]) for c in (0, 1)]
    aucs = []
    for _ in range(800):
        indices = np.concatenate([members[g] for groups in classes for g in rng.choice(groups, len(groups))])
        aucs.append(roc_auc_score(label[indices], score[indices]))
    expected = [roc_auc_score(label, score), *np.quantile(aucs, [0.025, 0.975])]
    assert metric_intervals(label, score, predicted, group).loc["auc"].tolist() == pytest.approx(expected, abs=0.012)


def test_resampling_draws_whole_groups_within_their_rarest_class():
    label, group = [0, 1, 0, 0, 1, 0, 0, 0], [9, 9, 9, -3, 5, 7, 7, 100]
    weights = get_weights(label, group, 500)
    assert (weights[:, [0, 0, 5]] == weights[:, [1, 2, 6]]).all()
    assert (weights[:, [0, 4]].sum(1) == 2).all()
    assert (weights[:, [3, 5, 7]].sum(1) == 3).all()
    assert weights.mean(0) == pytest.approx(1, abs=0.15)


@pytest.mark.slow
@pytest.mark.parametrize("mixed", [False, True])
def test_intervals_reach_nominal_coverage_only_with_groups(mixed):
    rng = np.random.default_rng(2)
    truth = {"auc": norm.cdf(SEPARATION / 2**0.5), "sensitivity": norm.cdf(SEPARATION / 2)}
    covered = []
    for seed in range(200):
        label, score, predicted, group = simulate_repeated_images(rng, mixed=mixed)
        for groups in (group, None):
            table = metric_intervals(label, score, predicted, groups, metrics=list(truth), resamples=300, seed=seed)
            bounds = [*table[["ci_low", "ci_high"]].to_numpy(), delong_interval(label, score, groups)[1:]]
            targets = [*truth.values(), truth["auc"]]
            covered.append([low <= target <= high for (low, high), target in zip(bounds, targets, strict=True)])
    grouped, ungrouped = np.mean(covered[::2], axis=0), np.mean(covered[1::2], axis=0)
    assert ((grouped >= 0.9) & (grouped <= 0.99)).all(), grouped
    assert (ungrouped < 0.87).all(), ungrouped


def test_difference_interval_is_paired():
    rng = np.random.default_rng(3)
    label, score, predicted, group = simulate_repeated_images(rng)
    assert difference_interval(label, (score, predicted), (score, predicted), "f1", group) == (0, 0, 0)
    worse = score - 0.1 * label
    value, low, high = difference_interval(label, (score, predicted), (worse, predicted), "auc", group)
    assert value == pytest.approx(roc_auc_score(label, score) - roc_auc_score(label, worse))
    assert 0 < low < value < high < 0.04


def test_resampling_depends_only_on_seed():
    cases = simulate_repeated_images(np.random.default_rng(4))
    auc_only = compute_samples(*cases, metrics=["auc"], resamples=50)["auc"]
    assert (auc_only == compute_samples(*cases, resamples=50)["auc"]).all()
    assert (auc_only != compute_samples(*cases, resamples=50, seed=1)["auc"]).any()


def test_perfect_rate_gets_clopper_pearson_interval_on_groups():
    label = np.repeat([0, 1], [40, 16])
    table = metric_intervals(label, label, label, np.arange(56) // 2)
    exact = binomtest(8, 8).proportion_ci()
    assert table.loc["sensitivity"].tolist() == pytest.approx([1, exact.low, 1])
    assert table.loc["fnr"].tolist() == pytest.approx([0, 0, 1 - exact.low])
    assert table.loc["accuracy", "ci_low"] == pytest.approx(binomtest(28, 28).proportion_ci().low)


@pytest.mark.parametrize("sign", [1, -1])
def test_extreme_auc_gets_exact_interval_on_the_smaller_class(sign):
    label = np.repeat([0, 1], [40, 16])
    group = np.arange(56) // 2
    bound = binomtest(8, 8).proportion_ci().low
    expected = [1, bound, 1] if sign == 1 else [0, 0, 1 - bound]
    assert metric_intervals(label, sign * label, label, group).loc["auc"].tolist() == pytest.approx(expected)
    assert list(delong_interval(label, sign * label, group)) == pytest.approx(expected)


@pytest.mark.parametrize("class_count", [2, 3])
def test_perfect_classifier_has_no_zero_width_interval(class_count):
    label = np.arange(10 * class_count) % class_count
    table = metric_intervals(label, np.eye(class_count)[label], label, resamples=20).drop(["brier", "ece"])
    assert (table.ci_low < table.ci_high).all()
    assert table.loc["balanced_accuracy", "ci_low"] == pytest.approx(binomtest(10, 10).proportion_ci().low)


def test_difference_between_perfect_aucs_has_width():
    label = np.arange(20) % 2
    margin = 1 - binomtest(10, 10).proportion_ci().low
    assert difference_interval(label, (label, label), (label, label), "auc") == pytest.approx((0, -margin, margin))
    assert difference_interval(label, (label, label), (-label, label), "auc") == pytest.approx((1, 1 - 2 * margin, 1))


def test_interval_includes_value_of_biased_metric():
    score = np.repeat([0.15, 0.35, 0.55, 0.75], 100)
    label = np.tile(np.arange(100), 4) < (100 * score).round()
    value, low, high = metric_intervals(label, score, score > 0.5).loc["ece"]
    assert low == value == pytest.approx(0)
    assert high > 0.02


@pytest.mark.filterwarnings("error")
class TestUndefinedIntervals:
    label = np.repeat([0, 1], [30, 10])
    score = np.linspace(0, 1, 40)

    def test_interval_is_undefined_when_many_resamples_are(self):
        precision = metric_intervals(self.label, self.score, self.score == 1).loc["precision"]
        assert precision.value == 1
        assert precision[["ci_low", "ci_high"]].isna().all()
        assert metric_intervals(self.label, self.score, self.score > 0.9).loc["precision"].notna().all()

    def test_interval_is_undefined_for_class_with_one_group(self):
        table = metric_intervals(self.label, self.score, self.score > 0.5, np.minimum(np.arange(40), 30))
        assert table.loc[["auc", "sensitivity"], "ci_low"].isna().all()
        assert table.loc["specificity"].notna().all()

    def test_intervals_are_undefined_for_single_group(self):
        table = metric_intervals(self.label, self.score, self.score > 0.5, np.zeros(40, int))
        assert table.value.notna().all()
        assert table.ci_low.isna().all()


def test_multiclass_resamples_keep_rare_class():
    rng = np.random.default_rng(5)
    label = np.repeat([0, 1, 2], [200, 50, 3])
    score = expit(np.eye(3)[label] + rng.normal(size=(253, 3)))
    table = metric_intervals(label, score, score.argmax(1), resamples=200)
    assert "recall_2" in table.index
    assert (table.ci_low < table.ci_high).all()


@pytest.mark.slow
def test_memory_is_independent_of_resample_count():
    label = np.arange(100_000) % 2
    score = np.random.default_rng(6).random(100_000)
    tracemalloc.start()
    metric_intervals(label, score, score > 0.5, resamples=200)  # all 200 rows of weights would take 160 MB
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 40e6


@pytest.mark.parametrize(
    ("options", "message"),
    [({"metrics": ["auroc"]}, "no metric named 'auroc'"), ({"resamples": 0}, "at least 1"), ({"group": [1]}, "group")],
)
def test_metric_intervals_rejects_invalid_options(options, message):
    with pytest.raises(DermError, match=message):
        metric_intervals([0, 1], [0.1, 0.9], [0, 1], **options)


def test_reused_counts_give_independent_resamples_with_the_exact_variance():
    label = np.repeat([0, 1, 2], [4000, 990, 10])
    values = np.linspace(0, 1, len(label)) ** 8  # ordered and skewed, so that a poor shuffle would show
    weights = np.vstack(list(generate_resample_weights(label, None, 2000, seed=0)))
    assert all((weights[:, label == index].sum(1) == (label == index).sum()).all() for index in range(3))
    totals = weights @ values
    expected_variance = sum((label == index).sum() * values[label == index].var() for index in range(3))
    assert totals.var() == pytest.approx(expected_variance, rel=0.1)
    centered = totals - totals.mean()
    autocorrelation = np.correlate(centered, centered, "full")[len(totals) :] / (centered @ centered)
    assert np.abs(autocorrelation).max() < 0.1
