"""Verdicts on gains. The toy paper claims 0.1 of accuracy."""

import csv
import io

import numpy as np
import pytest
from scipy import stats

from derm_utils.claims.gains import estimate_gain, judge_gain
from derm_utils.claims.papers import ClaimedGain, load_paper
from derm_utils.claims.rules import classify_gain
from derm_utils.cli.app import main
from derm_utils.core.errors import DermError
from derm_utils.records.conditions import Deviation
from derm_utils.records.publishing import publish_record
from derm_utils.stats.bootstrap import Interval
from derm_utils.stats.replicates import add_seed_variance
from tests.claims.conftest import PAPER, make_evaluation, make_record

GAIN = ClaimedGain(description="selection", dataset="ph2", metric="accuracy", value=0.1, where="Table 2")


def make_seeded_evaluation(error_counts, **options):
    """The control has 200 errors, and each seed of the method makes the first `error_counts[seed]` of them."""
    names = ["proposed", *(f"proposed_seed{seed}" for seed in range(1, len(error_counts)))]
    errors = {name: range(count) for name, count in zip(names, error_counts, strict=True)}
    return make_evaluation(errors | {"control": range(200)}, **options)


@pytest.mark.parametrize(
    ("low", "high", "expected"),
    [
        (0.01, 0.1, "supported"),
        (0.2, 0.3, "supported"),
        (0.01, 0.099, "smaller than claimed"),
        (0.0, 0.049, "ruled out"),
        (-0.2, -0.1, "ruled out"),
        (0.0, 0.05, "inconclusive"),
        (np.nan, np.nan, "inconclusive"),
    ],
)
def test_classify_gain_on_worked_cases(low, high, expected):
    assert classify_gain(0.1, Interval((low + high) / 2, low, high)) == expected


def test_seed_variance_alone_gives_the_t_interval():
    values = np.array([0.01, 0.04, 0.02, 0.05])
    actual = add_seed_variance(Interval(0.03, 0.03, 0.03), values)
    assert actual[1:] == pytest.approx(stats.ttest_1samp(values, 0).confidence_interval())


def test_paired_interval_matches_the_binomial_standard_error():
    estimate, *_ = estimate_gain(make_record(evaluations=[make_seeded_evaluation([100] * 3)]), GAIN, "strict")
    half_width = 1.96 * np.sqrt(0.1 * 0.9 / 1000)
    assert estimate == pytest.approx((0.1, 0.1 - half_width, 0.1 + half_width), abs=0.002)


def test_unpaired_interval_adds_both_variances():
    evaluations = [make_evaluation({"proposed": range(200)}, case_count=2000), make_evaluation({"control": range(200)})]
    estimate, *_ = estimate_gain(make_record(evaluations=evaluations), GAIN, "strict")
    half_width = 1.96 * np.sqrt(0.1 * 0.9 / 2000 + 0.2 * 0.8 / 1000)
    assert estimate == pytest.approx((0.1, 0.1 - half_width, 0.1 + half_width), abs=0.003)


@pytest.mark.parametrize(
    ("error_counts", "expected"),
    [
        ([95, 100, 105], "supported"),
        ([165, 170, 175], "smaller than claimed"),
        ([198, 200, 202], "ruled out"),
        ([0, 100, 200], "inconclusive"),
        ([100], "inconclusive"),
    ],
)
def test_verdict_covers_seed_variance(error_counts, expected):
    assert judge_gain(make_record(evaluations=[make_seeded_evaluation(error_counts)]), GAIN).verdict == expected


@pytest.mark.parametrize(("errors", "expected"), [(range(0, 1000, 10), "supported"), (range(100), "inconclusive")])
def test_verdict_covers_fold_variance(errors, expected):
    evaluation = make_evaluation({"proposed": [], "control": errors}, fold_count=5)
    result = judge_gain(make_record(evaluations=[evaluation]), GAIN)
    assert (result.verdict, result.replicates) == (expected, "5 folds")


@pytest.mark.parametrize(
    ("error_count", "expected"), [(100, "supported"), (170, "inconclusive"), (200, "inconclusive")]
)
def test_unchecked_method_supports_no_verdict_against_the_paper(error_count, expected):
    record = make_record(evaluations=[make_seeded_evaluation([error_count] * 3)], checks=[])
    assert judge_gain(record, GAIN).verdict == expected


def test_gain_verdict_names_the_scope_of_a_reduced_run():
    deviations = [Deviation("reduced", "epochs is 2, not 20"), Deviation("assumed", "the widths are ours")]
    result = judge_gain(make_record(evaluations=[make_seeded_evaluation([200] * 3)], deviations=deviations), GAIN)
    assert (result.verdict, result.reason) == ("ruled out", "this holds for our run, in which epochs is 2, not 20")


@pytest.mark.parametrize(("text", "message"), [("title = ", "not valid TOML"), (PAPER + "modle = 'a'", "gain.0.modle")])
def test_load_paper_names_the_fault(results_directory, text, message):
    (results_directory / "toy" / "paper.toml").write_text(text)
    with pytest.raises(DermError, match=message):
        load_paper("toy")


def read_claims(capsys):
    assert main(["claims", "--csv"]) == 0
    return list(csv.DictReader(io.StringIO(capsys.readouterr().out)))


def test_claims_command_lists_scores_and_gains_under_both_protocols(results_directory, capsys):
    evaluations = [make_seeded_evaluation([200] * 3), make_seeded_evaluation([100] * 3, protocol="paper")]
    publish_record(make_record([("proposed", "auc", 0.95, 0.94, 0.96)], evaluations))
    score, gain = read_claims(capsys)
    assert ",".join(score) == "paper,dataset,kind,metric,published,value,ci_low,ci_high,verdict,reason"
    assert (score["kind"], score["published"], score["verdict"]) == ("score", "0.95", "reproduced")
    assert (gain["kind"], gain["published"], gain["value"], gain["verdict"]) == ("gain", "0.1", "0.0", "ruled out")
    assert gain["reason"].endswith("supported.")


def test_claims_command_names_the_run_for_an_unattempted_claim(results_directory, capsys):
    rows = read_claims(capsys)
    assert [(row["value"], row["verdict"]) for row in rows] == [("", "not attempted")] * 2
    assert all("derm run toy --dataset ph2" in row["reason"] for row in rows)
