"""Verdicts on scores. The toy paper publishes an AUC of 0.95, so the tolerance ends at 0.93."""

from dataclasses import replace

import numpy as np
import pytest

from derm_utils.claims.rules import is_missed, is_reproduced
from derm_utils.claims.verdicts import compare_with_published
from derm_utils.records.conditions import Deviation, ValidityCheck
from derm_utils.stats.bootstrap import Interval
from tests.claims.conftest import CLAIMS, PAPER, make_evaluation, make_record

pytestmark = pytest.mark.usefixtures("results_directory")
MISS = ("proposed", "auc", 0.8, 0.75, 0.85)
FAILED = ValidityCheck("beats random search", False, "0.8 against 0.8")


def judge_claim(*estimates, **fields):
    (claim,) = compare_with_published(make_record(estimates, **fields)).itertuples()
    return claim


@pytest.mark.parametrize(
    ("estimate", "expected"),
    [
        ((0.93, 0.88, 0.98), "reproduced"),
        ((0.995, 0.99, 1.0), "reproduced"),
        ((0.95, 0.89, 1.0), "inconclusive"),
        ((0.929, 0.92, 0.94), "inconclusive"),
        ((0.9, 0.87, 0.93), "inconclusive"),
        ((0.9, 0.87, 0.929), "not reproduced"),
        ((0.5, np.nan, np.nan), "inconclusive"),
        ((np.nan, np.nan, np.nan), "inconclusive"),
    ],
)
def test_verdict_follows_estimate_and_interval(estimate, expected):
    assert judge_claim(("proposed", "auc", *estimate)).verdict == expected


@pytest.mark.parametrize(("repeat", "expected"), [(0.94, "reproduced"), (0.9, "inconclusive")])
def test_every_seed_must_agree(repeat, expected):
    estimates = [("proposed", "auc", 0.95, 0.94, 0.96), ("proposed_seed1", "auc", repeat, repeat - 0.01, repeat + 0.01)]
    assert judge_claim(*estimates).verdict == expected


def test_lower_brier_score_is_better():
    assert is_reproduced("brier", 0.1, Interval(0.02, 0.01, 0.03))
    assert is_missed("brier", 0.1, Interval(0.2, 0.14, 0.26))
    assert not is_missed("brier", 0.1, Interval(0.2, 0.13, 0.26))


@pytest.mark.parametrize(
    ("checks", "expected"),
    [
        ([], "inconclusive"),
        ([FAILED], "inconclusive"),
        ([replace(FAILED, follows_from_equations=True)], "not reproduced"),
        ([replace(FAILED, passed=True), replace(FAILED, models=["tuned"])], "not reproduced"),
    ],
)
def test_miss_counts_only_for_a_valid_method(checks, expected):
    assert judge_claim(MISS, checks=checks).verdict == expected


def test_open_deviation_is_named_with_its_command():
    claim = judge_claim(
        MISS, deviations=[Deviation("reduced", "epochs is 2, not 20", command="derm run toy -p epochs 20")]
    )
    assert (claim.verdict, claim.reason) == ("inconclusive", "epochs is 2, not 20")
    assert claim.command == "derm run toy -p epochs 20"


@pytest.mark.parametrize(
    ("alternative", "expected"),
    [
        (("proposed_longer", "auc", 0.85, 0.8, 0.9), "not reproduced"),
        (("proposed_longer", "auc", 0.9, 0.86, 0.94), "inconclusive"),
        (("proposed_other", "auc", 0.85, 0.8, 0.9), "inconclusive"),
    ],
)
def test_deviation_is_bounded_only_if_its_alternative_misses(alternative, expected):
    assert judge_claim(MISS, alternative, deviations=[Deviation("assumed", "ten epochs", "longer")]).verdict == expected


def test_deviation_of_another_model_is_ignored():
    deviation = Deviation("substituted", "the baseline is frozen", models=["baseline"])
    assert judge_claim(MISS, deviations=[deviation]).verdict == "not reproduced"


def test_miss_of_an_unverified_claim_is_inconclusive(results_directory):
    (results_directory / "toy" / "paper.toml").write_text('[[unverified]]\ndataset = "ph2"\nwhy = "abstract only"')
    claim = judge_claim(MISS)
    assert (claim.verdict, claim.reason) == ("inconclusive", "abstract only")


def test_deviation_stored_only_as_text_stays_open():
    record = replace(make_record([MISS]), departures=["fewer images"])
    assert compare_with_published(record)["reason"].tolist() == ["fewer images"]


def test_reason_says_that_the_control_reproduces_too():
    claim = judge_claim(("proposed", "auc", 0.95, 0.94, 0.96), ("control", "auc", 0.94, 0.93, 0.95))
    assert claim.reason.endswith("reproduces it too, with 0.940")


def test_reading_selects_the_metric_that_judges_a_claim(results_directory):
    (results_directory / "claims.csv").write_text(CLAIMS.replace("auc", "f1"))
    reading = '[[reading]]\nmetric = "f1"\nrecord_metric = "weighted_f1"\nwhy = "It is too high"\n'
    (results_directory / "toy" / "paper.toml").write_text(PAPER + reading)
    claim = judge_claim(("proposed", "f1", 0.3, 0.29, 0.31), ("proposed", "weighted_f1", 0.94, 0.93, 0.95))
    assert (claim.metric, claim.value, claim.verdict) == ("f1", 0.94, "reproduced")


@pytest.mark.parametrize(("strict_prevalence", "expected"), [(0.2, "reproduced"), (0.5, "inconclusive")])
def test_prevalence_may_match_under_either_protocol(results_directory, strict_prevalence, expected):
    (results_directory / "claims.csv").write_text(CLAIMS.replace("auc", "accuracy"))
    with (results_directory / "test_sets.csv").open("a") as file:
        file.write("toy,ph2,40,160,1,,the whole dataset\n")
    evaluations = [make_evaluation({}, protocol="paper"), make_evaluation({}, prevalence=strict_prevalence)]
    assert judge_claim(("proposed", "accuracy", 0.95, 0.94, 0.96), evaluations=evaluations).verdict == expected
