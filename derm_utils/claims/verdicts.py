"""Published scores, and the verdict that a recorded run gives each."""

import re
from collections.abc import Mapping
from functools import cache
from pathlib import Path

import pandas as pd

from derm_utils.claims.audit.findings import INCONSISTENT
from derm_utils.claims.audit.published import AuditResult, audit_claims
from derm_utils.claims.papers import Paper, load_paper
from derm_utils.claims.rules import (
    MAX_HALF_WIDTH,
    RATE_TOLERANCE,
    format_record_command,
    is_missed,
    is_reproduced,
    is_within_tolerance,
    list_validity_problems,
)
from derm_utils.core.errors import DermError
from derm_utils.core.paths import get_results_directory
from derm_utils.records.conditions import Deviation, get_deviations
from derm_utils.records.record import Record
from derm_utils.stats.bootstrap import Interval

_DEPEND_ON_PREVALENCE = ("accuracy", "precision", "f1")


def load_published_claims(paper: str) -> pd.DataFrame:
    """Columns dataset, task, model, metric, value, where the paper prints it, and whether it is a headline."""
    claims = pd.read_csv(get_results_directory() / "claims.csv")
    return claims[claims["paper"] == paper].drop(columns="paper").reset_index(drop=True)


def get_training_dataset(paper: str, dataset: str) -> str:
    """The dataset that `paper` trains on before it tests on `dataset`, from the optional external_tests.csv."""
    path = get_results_directory() / "external_tests.csv"
    if not path.exists():
        return dataset
    rows = pd.read_csv(path).query("paper == @paper and dataset == @dataset")
    return next(iter(rows["training_dataset"]), dataset)


@cache
def _audit_headline_results(paper: str, results_directory: Path) -> list[AuditResult]:
    models = load_published_claims(paper).dropna(subset="headline")["model"].unique()
    return [result for model in models for result in audit_claims(paper, model)]


def _find_audit(paper: str, claim: pd.Series) -> AuditResult | None:
    """The audit of the result that a headline claim is part of."""
    if pd.notna(claim["headline"]) and claim["task"] == "binary":
        for result in _audit_headline_results(paper, get_results_directory()):
            is_same_model = (result.dataset, result.model) == (claim["dataset"], claim["published_model"])
            if is_same_model and claim["where"] in result.where.split("; "):
                return result
    return None


def _find_estimate(record: Record, claim: pd.Series, model: str) -> Interval | None:
    """The estimate of the claim's metric for another `model` of `record`, under the paper protocol."""
    keys = record.metrics[["dataset", "task", "protocol", "model", "metric"]]
    is_match = (keys == [claim["dataset"], claim["task"], "paper", model, claim["record_metric"]]).all(axis=1)
    rows = record.metrics.loc[is_match, list(Interval._fields)]
    return Interval(*rows.iloc[0]) if len(rows) else None


def _describe_prevalence_shift(record: Record, claim: pd.Series, audit: AuditResult | None) -> str:
    """Why our test cases cannot judge a metric that depends on prevalence. Empty if they can.

    Either protocol may match: `paper` can test a balanced sample, or add synthetic images, where the paper does.
    """
    evaluations = [item for item in record.evaluations if (item.dataset, item.task) == (claim["dataset"], "binary")]
    if not audit or claim["metric"] not in _DEPEND_ON_PREVALENCE:
        return ""
    expected = audit.cases.positives / (audit.cases.positives + audit.cases.negatives)
    actual = min((evaluation.label.mean() for evaluation in evaluations), key=lambda value: abs(value - expected))
    if abs(actual - expected) <= RATE_TOLERANCE:
        return ""
    return (
        f"the metric depends on prevalence, which is {actual:.0%} in our test cases and {expected:.0%} in the paper's"
    )


def _describe_open_deviation(record: Record, claim: pd.Series, deviation: Deviation) -> str:
    """Why `deviation` may explain a miss. Empty if it concerns other models, or if its alternative misses too."""
    if deviation.models and claim["model"] not in deviation.models:
        return ""
    estimate = deviation.alternative and _find_estimate(record, claim, f"{claim['model']}_{deviation.alternative}")
    if not estimate:
        return deviation.description
    if is_missed(claim["metric"], claim["published"], estimate):
        return ""
    return f"{deviation.description}, and the alternative gives {estimate.value:.3f}"


def _describe_controls(record: Record, claim: pd.Series, paper: Paper) -> str:
    """A remark if the paper's own control reproduces the claim as well."""
    for gain in paper.gains:
        is_same_model = (gain.dataset, gain.task, gain.model) == (claim["dataset"], claim["task"], claim["model"])
        estimate = _find_estimate(record, claim, gain.control) if is_same_model else None
        if estimate and is_reproduced(claim["metric"], claim["published"], estimate):
            return f"a control without the paper's idea reproduces it too, with {estimate.value:.3f}"
    return ""


def _judge_score(record: Record, claim: pd.Series, paper: Paper) -> tuple[str, str, str]:
    """The verdict on `claim`, the reason, and for an inconclusive one the command that would settle it."""
    audit = _find_audit(record.chapter, claim)
    if audit and claim["metric"] in audit.finding.conflicting:
        return INCONSISTENT, audit.finding.explanation, ""
    comparison = claim["metric"], claim["published"], Interval(*claim[list(Interval._fields)])
    command = format_record_command(record.chapter, record.dataset, "paper")
    if prevalence_shift := _describe_prevalence_shift(record, claim, audit):
        return "inconclusive", prevalence_shift, command
    seed_names = record.metrics["model"].str.fullmatch(rf"{re.escape(claim['model'])}_seed\d+")
    repeats = filter(
        None, (_find_estimate(record, claim, name) for name in record.metrics["model"][seed_names].unique())
    )
    if any(is_reproduced(*comparison[:2], repeat) != is_reproduced(*comparison) for repeat in repeats):
        return "inconclusive", "some of our seeds reproduce it, and others do not", command
    if is_reproduced(*comparison):
        return "reproduced", _describe_controls(record, claim, paper), ""

    problems = []
    if pd.isna(claim["ci_low"]):
        problems.append("our estimate has no interval")
    elif is_within_tolerance(claim["metric"], claim["published"], claim["value"]):
        reason = f"our estimate is within the tolerance, but its interval's half-width exceeds {MAX_HALF_WIDTH}"
        return "inconclusive", reason, command
    elif not is_missed(*comparison):
        problems.append("our estimate misses, but its interval reaches the tolerance")
    problems += list_validity_problems(record, [claim["model"]])
    problems += [
        item.why for item in paper.unverified if (item.dataset, item.task) == (claim["dataset"], claim["task"])
    ]
    commands = []
    for deviation in get_deviations(record):
        if description := _describe_open_deviation(record, claim, deviation):
            problems.append(description)
            commands.append(deviation.command)
    if problems:
        return "inconclusive", "; ".join(problems), next(filter(None, commands), command)
    return "not reproduced", "each deviation's more favourable alternative misses too" if record.departures else "", ""


def compare_with_published(record: Record, name_aliases: Mapping[str, str] | None = None) -> pd.DataFrame:
    """Each claim that the record's `paper` protocol measured: published, value, ci_low, ci_high and verdict.

    The column `reason` explains a verdict, and `command` would settle an inconclusive one. `record_metric` judges the
    claim, and differs from `metric` where paper.toml has a reading. Only claims about a model trained on
    `record.dataset` are compared. `name_aliases` maps the name of a published model or metric to its name in the
    record. A headline value that contradicts others of its result is inconsistent as published, whatever our run gave.
    """
    if record.drawn:
        raise DermError("A run on synthetic lesions cannot give a verdict.")
    paper = load_paper(record.chapter)
    claims = load_published_claims(record.chapter).rename(columns={"value": "published"})
    datasets = claims["dataset"].unique()
    datasets = [dataset for dataset in datasets if get_training_dataset(record.chapter, dataset) == record.dataset]
    claims = claims[claims["dataset"].isin(datasets)]
    claims["published_model"] = claims["model"]
    claims[["model", "metric"]] = claims[["model", "metric"]].replace(dict(name_aliases or {}))
    claims.loc[claims["headline"].notna(), "model"] = "proposed"
    claims["record_metric"] = claims["metric"]
    for index, claim in claims.iterrows():
        if reading := paper.get_reading(claim["dataset"], claim["metric"]):
            claims.loc[index, "record_metric"] = reading.record_metric
    estimates = record.metrics[record.metrics["protocol"] == "paper"].rename(columns={"metric": "record_metric"})
    table = claims.merge(estimates, on=["dataset", "task", "model", "record_metric"])
    verdicts = [_judge_score(record, claim, paper) for _, claim in table.iterrows()]
    return table.join(pd.DataFrame(verdicts, columns=["verdict", "reason", "command"]))
