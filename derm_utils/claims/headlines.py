"""Each paper's headline scores and claimed gains beside the recorded runs, and their verdicts."""

from collections.abc import Hashable, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from derm_utils.claims.gains import judge_gain
from derm_utils.claims.papers import ClaimedGain, list_described_papers, load_paper
from derm_utils.claims.rules import format_record_command
from derm_utils.claims.verdicts import compare_with_published, get_training_dataset, load_published_claims
from derm_utils.core.formatting import format_estimate
from derm_utils.core.paths import get_results_directory
from derm_utils.core.settings import PROFILES
from derm_utils.data.catalog import DATASET_TITLES
from derm_utils.records.record import Record
from derm_utils.records.storage import load_recorded_runs

_CLAIM_KEY = ["dataset", "task", "metric", "where"]
_RESULT_COLUMNS = ["record_metric", "value", "ci_low", "ci_high", "verdict", "reason", "command", "profile"]
_GAIN_COLUMNS = ["paper", *_CLAIM_KEY, "published", "headline", "description", *_RESULT_COLUMNS]
_GAIN_COLUMNS += ["replicates", "paper_estimate", "paper_verdict"]


def list_papers() -> list[str]:
    """The chapters that have a headline score in claims.csv, or a paper.toml."""
    claims = pd.read_csv(get_results_directory() / "claims.csv").dropna(subset="headline")
    return list(dict.fromkeys([*claims["paper"], *list_described_papers()]))


def _load_headline_claims(paper: str) -> pd.DataFrame:
    claims = load_published_claims(paper).rename(columns={"value": "published"}).dropna(subset="headline")
    return claims.drop(columns="model").assign(paper=paper)[["paper", *_CLAIM_KEY, "published", "headline"]]


def _load_runs(paper: str) -> list[Record]:
    """The recorded runs of `paper`, the largest profile first."""
    return sorted(load_recorded_runs(paper), key=lambda run: -PROFILES.index(run.profile))


def _describe_unattempted(paper: str, dataset: str) -> dict[str, str]:
    return {
        "verdict": "not attempted",
        "reason": f"no recorded run measures it on {DATASET_TITLES.get(dataset, dataset)}",
        "command": format_record_command(paper, get_training_dataset(paper, dataset), "paper"),
    }


def compute_headline_verdicts(papers: Sequence[str] | None = None) -> pd.DataFrame:
    """Every headline score of `papers` (default: all), with our estimate under `paper`, its verdict and the reason.

    Of the runs that were trained on a claim's training dataset, the one with the largest profile is used.
    """
    rows = []
    for paper in papers or list_papers():
        results: dict[tuple[str, ...], dict[str, object]] = {}
        for run in _load_runs(paper):
            verdicts = compare_with_published(run).dropna(subset="headline").assign(profile=run.profile)
            for _, verdict in verdicts.iterrows():
                results.setdefault(tuple(verdict[_CLAIM_KEY]), dict(verdict[_RESULT_COLUMNS]))
        for _, claim in _load_headline_claims(paper).iterrows():
            result = results.get(tuple(claim[_CLAIM_KEY])) or _describe_unattempted(paper, claim["dataset"])
            rows.append(dict(claim) | {"record_metric": claim["metric"]} | result)
    return pd.DataFrame(rows, columns=["paper", *_CLAIM_KEY, "published", "headline", *_RESULT_COLUMNS])


def _judge_claimed_gain(paper: str, gain: ClaimedGain, runs: Sequence[Record]) -> dict[str, object]:
    for run in runs:
        if run.dataset == get_training_dataset(paper, gain.dataset) and (result := judge_gain(run, gain)):
            paper_result = judge_gain(run, gain, "paper")
            is_inconclusive = result.verdict == "inconclusive"
            return result.estimate._asdict() | {
                "verdict": result.verdict,
                "reason": result.reason,
                "command": format_record_command(paper, run.dataset, "paper") if is_inconclusive else "",
                "profile": run.profile,
                "replicates": result.replicates,
                "paper_estimate": format_estimate(*paper_result.estimate) if paper_result else np.nan,
                "paper_verdict": paper_result.verdict if paper_result else np.nan,
            }
    return dict(_describe_unattempted(paper, gain.dataset))


def compute_gain_verdicts(papers: Sequence[str] | None = None) -> pd.DataFrame:
    """Every claimed gain of `papers` (default: all), with our estimate under `strict`, its verdict and the reason.

    The columns `paper_estimate` and `paper_verdict` give the same under the `paper` protocol.
    """
    rows = []
    for paper in papers or list_papers():
        runs = _load_runs(paper)
        for gain in load_paper(paper).gains:
            claim = {"paper": paper, "published": gain.value, "headline": "lead" if gain.lead else "yes"}
            rows.append(gain.model_dump(exclude={"value"}) | claim | _judge_claimed_gain(paper, gain, runs))
    return pd.DataFrame(rows, columns=_GAIN_COLUMNS).assign(record_metric=lambda table: table["metric"])


def _explain_claim(claim: pd.Series) -> str:
    """The sentences that go with a verdict: what was compared, the reason, and the next run to make."""
    sentences = []
    if claim["kind"] == "gain":
        replicates = f", under strict, over {claim['replicates']}" if pd.notna(claim["replicates"]) else ""
        sentences.append(claim["description"] + replicates)
    elif reading := load_paper(claim["paper"]).get_reading(claim["dataset"], claim["metric"]):
        sentences.append(reading.why)
    sentences.append(claim["reason"])
    if pd.notna(claim["paper_verdict"]):
        sentences.append(f"Under the paper protocol it is {claim['paper_estimate']}: {claim['paper_verdict']}")
    if claim["command"]:
        sentences.append(f"The next run to make is `{claim['command']}`, on the publisher's files")
    # A reason can begin with a parameter's name, which keeps its case.
    sentences = [text if "_" in text.partition(" ")[0] else text[:1].upper() + text[1:] for text in sentences]
    return " ".join(f"{text.removesuffix('.')}." for text in sentences if text)


@lru_cache(16)
def _list_claim_rows(paper: str, file_versions: frozenset[tuple[Path, int, int]]) -> list[dict[Hashable, Any]]:
    """Cached until a file changes, because a page shows its claims several times."""
    tables = {"score": compute_headline_verdicts([paper]), "gain": compute_gain_verdicts([paper])}
    return [row for kind, table in tables.items() for row in table.assign(kind=kind).to_dict("records")]


def compute_claims(papers: Sequence[str] | None = None) -> pd.DataFrame:
    """The rows of `compute_headline_verdicts` and `compute_gain_verdicts`, with their `kind` and an `explanation`."""
    statuses = {path: path.stat() for path in get_results_directory().rglob("[!.]*")}
    file_versions = frozenset((path, status.st_mtime_ns, status.st_size) for path, status in statuses.items())
    rows = [row for paper in papers or list_papers() for row in _list_claim_rows(paper, file_versions)]
    claims = pd.DataFrame(rows, columns=[*_GAIN_COLUMNS, "kind"])
    return claims.assign(explanation=[_explain_claim(claim) for _, claim in claims.iterrows()])


def get_lead_claims() -> pd.DataFrame:
    """The one score that leads each paper, with a row for our value under each protocol."""
    tables = []
    for paper in list_papers():
        claim = _load_headline_claims(paper).query("headline == 'lead'")
        for run in _load_runs(paper):
            if run.dataset in claim["dataset"].to_numpy() and (run.metrics["protocol"] == "paper").any():
                estimates = run.metrics.query("model == 'proposed' and protocol in ['paper', 'strict']")
                tables.append(claim.merge(estimates, on=["dataset", "task", "metric"]))
                break
    return pd.concat(tables, ignore_index=True) if tables else pd.DataFrame()
