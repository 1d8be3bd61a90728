"""Audit the values in the book's table of claims."""

from collections.abc import Iterator
from dataclasses import dataclass

import pandas as pd
from pydantic import TypeAdapter

from derm_utils.claims.audit.findings import Finding, audit_metrics
from derm_utils.claims.audit.matrices import ClassCounts
from derm_utils.claims.audit.reported import AUDITED_METRICS, ReportedMetric, parse_reported_metric
from derm_utils.core.cache import get_cached_path
from derm_utils.core.hashing import compute_hash
from derm_utils.core.paths import get_results_directory


@dataclass(frozen=True)
class AuditResult:
    """One published result, the test set that it is checked against, and the finding."""

    paper: str
    dataset: str
    model: str
    where: str
    figures: list[str]
    cases: ClassCounts
    basis: str  # why we take these to be the test cases
    finding: Finding


def _audit_with_cache(figures: list[ReportedMetric], cases: ClassCounts, folds: int | None) -> Finding:
    """Ruling out every interpretation takes seconds, and several chapters audit the same values."""
    adapter = TypeAdapter(Finding)
    key = compute_hash(audit_metrics, figures, cases, folds)
    file = get_cached_path(
        "audits", key, lambda path: path.write_bytes(adapter.dump_json(audit_metrics(figures, cases, folds)))
    )
    return adapter.validate_json(file.read_bytes())


def audit_claims(paper: str | None = None, only_model: str | None = None) -> Iterator[AuditResult]:
    """One finding for each binary result whose test set is known, optionally of one `paper` and `only_model`."""
    claims = pd.read_csv(get_results_directory() / "claims.csv", dtype=str)
    claims = claims[(claims["task"] == "binary") & claims["metric"].isin(AUDITED_METRICS)]
    claims = claims.merge(pd.read_csv(get_results_directory() / "test_sets.csv"), on=["paper", "dataset"])
    # A paper also quotes other papers' results, which come from other test sets.
    is_own_model = [pd.isna(row.only_models) or row.model in row.only_models.split() for row in claims.itertuples()]
    claims = claims.loc[is_own_model]
    claims = claims[claims["paper"] == paper] if paper else claims
    claims = claims[claims["model"] == only_model] if only_model else claims
    # Where a paper gives a model two values of one metric, each table or section is a result of its own.
    model = ["paper", "dataset", "model"]
    is_repeated = claims.assign(again=claims.duplicated([*model, "metric"])).groupby(model)["again"].transform("any")
    for _, rows in claims.groupby([*model, claims["where"].where(is_repeated, "")], sort=False):
        first = rows.iloc[0]
        figures = [parse_reported_metric(name, text) for name, text in zip(rows["metric"], rows["value"], strict=True)]
        cases = ClassCounts(int(first["positives"]), int(first["negatives"]))
        finding = _audit_with_cache(figures, cases, None if pd.isna(first["folds"]) else int(first["folds"]))
        where = "; ".join(rows["where"].unique())
        printed = [reported.printed for reported in figures]
        yield AuditResult(
            paper=first["paper"],
            dataset=first["dataset"],
            model=first["model"],
            where=where,
            figures=printed,
            cases=cases,
            basis=first["basis"],
            finding=finding,
        )
